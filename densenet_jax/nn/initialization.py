"""The distributions that new weights are drawn from."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from densenet_jax.nn.computing import Scheme

Shape = tuple[int, ...]
Sampler = Callable[[Shape], Any]


def draw(scheme: Scheme, name: str, shape: Shape, normal: Sampler, uniform: Sampler) -> Any:
    """Draw the first value of a variable, with either NumPy's or JAX's random numbers.

    Args:
        scheme: Whose distributions to follow.
        name: "kernel", "bias", "scale", "shift", "mean" or "var".
        shape: The variable's shape. A kernel's is [*window, inputs, outputs].
        normal: A function from a shape to samples of N(0, 1), which must not be truncated.
        uniform: A function from a shape to uniform samples of [0, 1).

    Returns:
        An array of that shape.
    """
    if name == "scale" and scheme == "wrn":
        return uniform(shape)
    if name != "kernel":
        return np.full(shape, name in ("scale", "var"), np.float32)
    *window, inputs, outputs = shape
    if window or scheme == "wrn":  # He's initialisation, by the fan-in or the fan-out.
        fan = math.prod(window) * (outputs if scheme == "fan-out" else inputs)
        return normal(shape) * math.sqrt(2 / fan)
    # A fully connected layer. DenseNet's authors left it at Torch's default, which is uniform.
    unit = 2 * uniform(shape) - 1 if scheme == "fan-out" else normal(shape)
    return unit / math.sqrt(inputs)
