"""Dropout whose mask is a pure function of (key, example, pixel, layer, channel).

A mask is hashed rather than drawn, so that any device, tile or backward pass can make its own
part of it again, at a small fraction of the cost of `jax.random`.
"""

import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def example_seeds(key: Array, places: Array) -> Array:
    """Seeds [examples] for the examples at `places` [examples] in the global batch."""
    first, second = jax.random.key_data(key)[-2:]
    return _mix(_mix(places.astype(jnp.uint32) + first) ^ second)


def pixel_seeds(seeds: Array, spatial: tuple[int, ...]) -> Array:
    """Seeds [examples, *spatial, 1] for every pixel of the examples that have `seeds`."""
    pixels = _mix(jnp.arange(math.prod(spatial), dtype=jnp.uint32))
    return _mix(seeds[:, None] + pixels).reshape(-1, *spatial, 1)


def layer_seed(name: str) -> np.uint32:
    return np.uint32(zlib.crc32(name.encode()))


def drop(
    x: Array, rate: float, pixels: Array, layer: Array | np.uint32, channel_axis: int
) -> Array:
    """Inverted, element-wise dropout. The seeds `pixels` are laid out like one channel of `x`."""
    channels = lax.broadcasted_iota(jnp.uint32, x.shape, channel_axis % x.ndim)
    draws = _mix(pixels + (layer + channels * np.uint32(0x9E3779B9)))
    return jnp.where(draws >= np.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)


def _mix(x: Array) -> Array:
    """MurmurHash3's finaliser: each input bit flips each output bit half the time."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
