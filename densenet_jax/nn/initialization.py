"""The distributions that new weights are drawn from."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from densenet_jax.nn.computing import Scheme

Shape = tuple[int, ...]
Sampler = Callable[[Shape], Any]


def draw(scheme: Scheme, name: str, shape: Shape, normal: Sampler, uniform: Sampler) -> Any:
    """A new value for the variable `name`; kernels are [*window, inputs, outputs].

    `normal` samples N(0, 1), untruncated, and `uniform` samples [0, 1), from NumPy or from JAX.
    """
    if name == "scale" and scheme == "wrn":
        return uniform(shape)
    if name != "kernel":
        return np.full(shape, name in ("scale", "var"), np.float32)
    *window, inputs, outputs = shape
    if window or scheme == "wrn":
        fan = math.prod(window) * (outputs if scheme == "fan-out" else inputs)
        return normal(shape) * math.sqrt(2 / fan)
    unit = 2 * uniform(shape) - 1 if scheme == "fan-out" else normal(shape)
    return unit / math.sqrt(inputs)
