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
    """Give each example a seed that does not depend on the device that holds it.

    Args:
        key: The step's random key.
        places: The examples' positions [examples] in the batch of all devices.

    Returns:
        Seeds [examples] of type uint32.
    """
    first, second = jax.random.key_data(key)[-2:]
    return _mix(_mix(places.astype(jnp.uint32) + first) ^ second)


def pixel_seeds(seeds: Array, spatial: tuple[int, ...]) -> Array:
    """Give each pixel of some examples a seed of its own.

    Args:
        seeds: The result [examples] of `example_seeds`.
        spatial: The sides of an example.

    Returns:
        Seeds [examples, *spatial, 1] of type uint32.
    """
    pixels = _mix(jnp.arange(math.prod(spatial), dtype=jnp.uint32))
    return _mix(seeds[:, None] + pixels).reshape(-1, *spatial, 1)


def layer_seed(name: str) -> np.uint32:
    """Give a layer a seed that is the same in every process and in both formulations.

    Args:
        name: The layer's name.

    Returns:
        The seed.
    """
    return np.uint32(zlib.crc32(name.encode()))


def drop(
    x: Array, rate: float, pixels: Array, layer: Array | np.uint32, channel_axis: int
) -> Array:
    """Set a share of the values to zero, and scale up the others to keep the mean.

    Args:
        x: Maps in any layout.
        rate: The share to drop.
        pixels: The result of `pixel_seeds`, laid out like one channel of `x`.
        layer: The result of `layer_seed`.
        channel_axis: The axis of `x` that holds the channels.

    Returns:
        An array like `x`.
    """
    channels = lax.broadcasted_iota(jnp.uint32, x.shape, channel_axis % x.ndim)
    draws = _mix(pixels + (layer + channels * np.uint32(0x9E3779B9)))
    return jnp.where(draws >= np.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)


def _mix(x: Array) -> Array:
    """Hash with MurmurHash3's finaliser. Each input bit flips each output bit half the time."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
