"""Winograd's method along the rows of a tile.

A group is as many consecutive rows as the tile has phases. Its convolution with a column of the
kernel has two rows more than the group. The inner ones belong to the group itself, and the outer
two are added to the neighbouring groups. `ops.winograd` explains the method.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from densenet_jax.ops.dense.storage import materialize
from densenet_jax.ops.dense.tiling import Tiling
from densenet_jax.ops.winograd import evaluation_matrix, interpolation_matrix, transform


def evaluate_kernels(kernels: Array, phases: int) -> Array:
    """Evaluate kernels at Winograd's points. They are reversed first, since networks correlate.

    Args:
        kernels: [layers, 3, ...], where the second axis runs along the rows.
        phases: The number of rows in a group.

    Returns:
        [layers, phases + 2, ...].
    """
    layers, rows, *others = kernels.shape
    matrices = np.tile(evaluation_matrix(phases, rows)[:, ::-1].astype(np.float32), (layers, 1, 1))
    return jnp.matmul(matrices, kernels.reshape(layers, rows, -1)).reshape(layers, -1, *others)


def evaluate(rows: Array) -> Array:
    """Evaluate each group of rows at Winograd's points.

    Args:
        rows: [phases, channels, pixels].

    Returns:
        [phases + 2, channels, pixels].
    """
    return transform(evaluation_matrix(len(rows), len(rows)), rows)


def pull_back_evaluation(d_values: Array) -> Array:
    """Take the gradient of the result of `evaluate` to that of its argument.

    Args:
        d_values: [phases + 2, channels, pixels].

    Returns:
        [phases, channels, pixels].
    """
    phases = len(d_values) - 2
    return transform(evaluation_matrix(phases, phases).T, d_values)


def interpolate(tiling: Tiling, values: Array) -> Array:
    """Turn the products at Winograd's points into the rows of the convolution.

    Args:
        tiling: The layout of the pixels.
        values: [phases + 2, channels, pixels].

    Returns:
        [phases, channels, pixels], with what the neighbouring groups add to each group.
    """
    # What a neighbour adds is an outer coefficient, which is simply its value at 0 or at infinity.
    inner, own = interpolation_matrix(tiling.phases)[1:-1], np.eye(tiling.phases)
    return transform(np.hstack([own[:, :1], inner, own[:, -1:]]), _with_neighbours(tiling, values))


def pull_back_interpolation(tiling: Tiling, d_rows: Array) -> Array:
    """Take the gradient of the result of `interpolate` to that of its values.

    Args:
        tiling: The layout of the pixels.
        d_rows: [phases, channels, pixels].

    Returns:
        [phases + 2, channels, pixels].
    """
    d_rows = materialize(d_rows.reshape(len(d_rows), -1), -2).reshape(d_rows.shape)
    return transform(interpolation_matrix(tiling.phases).T, _with_neighbours(tiling, d_rows))


def _with_neighbours(tiling: Tiling, x: Array) -> Array:
    """Put the previous group's last entry before `x`, and the next group's first entry after it.

    At the edges of the picture, those entries are zeros.
    """
    before, after = ((*[0] * (len(tiling.grid) - 2), step, 0) for step in (-1, 1))
    return jnp.concatenate([tiling.shift(x[-1:], before), x, tiling.shift(x[:1], after)])
