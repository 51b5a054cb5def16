"""Batch moments, over all devices and without the padding."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from densenet_jax.ops.batch import Batch, sum_over_devices


class Moments(NamedTuple):
    """Per channel. The variance is the biased one."""

    mean: Array
    var: Array


def batch_moments(x: Array, batch: Batch) -> Moments:
    """The moments [channels] of `x` [examples, *spatial, channels]."""

    def average(values: Array) -> Array:
        per_example = values.mean(tuple(range(1, x.ndim - 1)))
        total = (per_example * batch.mask[:, None]).sum(0)
        return sum_over_devices(total, batch.axis_name) / batch.size

    x = x.astype(jnp.float32)
    mean = average(x)
    return Moments(mean, average(jnp.square(x - mean)))
