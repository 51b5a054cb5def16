"""Dropout whose mask is a pure function of (key, example, layer, channel, pixel).

A mask is hashed rather than drawn, so that any device, tile or backward pass can make its own
part of it again, at a small fraction of the cost of `jax.random`.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def example_seeds(key: Array, places: Array) -> Array:
    """Seeds [examples, 2] for the examples at `places` [examples] in the global batch."""
    words = jax.random.key_data(key)
    return _mix(_mix(places.astype(jnp.uint32)[:, None] + words[-2:]) ^ words[:2][::-1])


def dropout_factor(
    seeds: Array, layer: int | Array, rate: float, shape: tuple[int, ...], channel_axis: int
) -> Array:
    """0 or 1 / (1 - rate) for every element of an array of `shape`.

    Beside the channel axis, the first axis holds the examples and the others are spatial.
    """
    channel_axis %= len(shape)
    example_axis, *spatial_axes = (axis for axis in range(len(shape)) if axis != channel_axis)
    element = lax.broadcasted_iota(jnp.uint32, shape, channel_axis)
    for axis in spatial_axes:
        element = element * shape[axis] + lax.broadcasted_iota(jnp.uint32, shape, axis)
    seeds = _mix(seeds + jnp.asarray(layer, jnp.uint32) * np.uint32(0x9E3779B9))
    offset, stride = (lax.broadcast_in_dim(word, shape, (example_axis,)) for word in seeds.T)
    keep = _mix(offset + element * (stride | 1)) >= np.uint32(math.floor(rate * 2**32))
    return jnp.where(keep, np.float32(1 / (1 - rate)), 0)


def _mix(x: Array) -> Array:
    """MurmurHash3's finaliser: each input bit flips each output bit half the time."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
