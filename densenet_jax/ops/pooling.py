"""Pooling of channels-last arrays [examples, *spatial, channels]."""

import flax.linen as nn
from jax import Array


def average_pool(x: Array) -> Array:
    """Halve every spatial axis by averaging pairs; an odd last row is dropped."""
    window = (2,) * (x.ndim - 2)
    pooled: Array = nn.avg_pool(x, window, strides=window)
    return pooled


def max_pool(x: Array) -> Array:
    """The ImageNet stem's pool: a window of 3 at stride 2, padded by 1."""
    rank = x.ndim - 2
    pooled: Array = nn.max_pool(x, (3,) * rank, strides=(2,) * rank, padding=((1, 1),) * rank)
    return pooled


def global_pool(x: Array, kind: str) -> Array:
    """One vector [examples, features] per example, by "avg", "max" or "flatten"."""
    spatial = tuple(range(1, x.ndim - 1))
    if kind == "flatten":
        return x.reshape(len(x), -1)
    return x.max(spatial) if kind == "max" else x.mean(spatial)
