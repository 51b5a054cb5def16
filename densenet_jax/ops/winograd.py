"""Winograd's method for a kernel of 3, along the rows of a tile.

A group of m rows and a column of the kernel are each the coefficients of a polynomial, and their
convolution is the product of the two. The product is known once it is known at m + 2 points, which
takes m + 2 multiplications in place of 3m. Its m inner coefficients are the group's own rows; the
outer two are added to the neighbouring groups.

Rows are [phase, channel, pixel] and values are [point, channel, pixel]. Every transform is a
small matrix product, which XLA runs faster than the same sums written out.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from densenet_jax.ops.dense.tiling import Tiling
from densenet_jax.ops.storage import stored

POINTS = (0, 1, -1, 0.5, -2)  # And infinity.


def evaluate_kernels(kernels: Array, phases: int) -> Array:
    """[layer, 3, ...] to [layer, point, ...]. Reversed, since networks correlate."""
    layers, rows, *others = kernels.shape
    matrices = np.tile(evaluation(phases, rows)[:, ::-1].astype(np.float32), (layers, 1, 1))
    return jnp.matmul(matrices, kernels.reshape(layers, rows, -1)).reshape(layers, -1, *others)


def evaluate(rows: Array) -> Array:
    return mix(evaluation(len(rows), len(rows)), rows)


def evaluate_transposed(values: Array) -> Array:
    return mix(evaluation(len(values) - 2, len(values) - 2).T, values)


def interpolate(tiling: Tiling, values: Array) -> Array:
    # The outer coefficients are simply the values at 0 and at infinity.
    inner, own = interpolation(tiling.phases)[1:-1], np.eye(tiling.phases)
    return mix(np.hstack([own[:, :1], inner, own[:, -1:]]), _with_neighbours(tiling, values))


def interpolate_transposed(tiling: Tiling, rows: Array) -> Array:
    rows = stored(rows.reshape(len(rows), -1), -2).reshape(rows.shape)
    return mix(interpolation(tiling.phases).T, _with_neighbours(tiling, rows))


def evaluation(phases: int, coefficients: int) -> np.ndarray:
    """The matrix from a polynomial's coefficients to its values at `phases` + 2 points."""
    finite = np.vander(POINTS[: phases + 1], coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


def interpolation(phases: int) -> np.ndarray:
    """The matrix from those values back to as many coefficients."""
    return np.linalg.inv(evaluation(phases, phases + 2))


def mix(matrix: np.ndarray, x: Array) -> Array:
    """`matrix` applied along the first axis of `x`."""
    return jnp.matmul(matrix.astype(np.float32), x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


def _with_neighbours(tiling: Tiling, x: Array) -> Array:
    """`x` between the previous group's last entry and the next group's first, or zeros."""
    before, after = ((*[0] * (len(tiling.grid) - 2), step, 0) for step in (-1, 1))
    return jnp.concatenate([tiling.shift(x[-1:], before), x, tiling.shift(x[:1], after)])
