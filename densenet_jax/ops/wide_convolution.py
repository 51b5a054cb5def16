"""Convolution with a kernel of 3 and many outputs on a CPU, by Winograd's method on every axis.

A block of 4x4 outputs takes 36 multiplications for each pair of channels, in place of 144. The
transforms cost the same for any number of outputs, so they do not pay in a dense layer, which has
about a dozen. The matrices of `winograd` are used transposed here, so that neighbouring blocks
overlap in their inputs and not in their outputs.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from densenet_jax.ops import winograd
from densenet_jax.ops.convolution import gather_patches, interleave, mirror_kernel
from densenet_jax.ops.padding import Margins
from densenet_jax.ops.parts import Paired, Total, map_parts, sum_parts, sum_slabs

SIZE = 3  # The only size of kernel that this module serves.
# The side of a block of outputs, by the number of spatial axes. Blocks of 4x4x4 would lose too
# many digits.
BLOCK_SIDES = {1: 4, 2: 4, 3: 2}

# Takes some examples [examples, *spatial, inputs], their dropout seeds or None, and the scale and
# shift [2, inputs]. Returns what is to be convolved, in float32.
Activation = Callable[[Array, Array | None, Array], Array]


def evaluate_kernel(kernel: Array) -> Array:
    """Evaluate a kernel at Winograd's points.

    Args:
        kernel: [*window, inputs, outputs].

    Returns:
        [points, inputs, outputs].
    """
    rank = kernel.ndim - 2
    matrix = _on_each_axis(winograd.evaluation_matrix(BLOCK_SIDES[rank], SIZE), rank)
    return winograd.transform(matrix, kernel.reshape(-1, *kernel.shape[-2:]))


def convolve_at_points(
    activate: Activation, x: Array, seeds: Array | None, affine: Array, points: Array
) -> Array:
    """Work like `convolve_wide`, with a kernel that has been evaluated already.

    Args:
        activate: Makes the activation of some of the examples.
        x: [examples, *spatial, inputs].
        seeds: The examples' dropout seeds [examples], or None.
        affine: The scale and shift [2, inputs] for `activate`.
        points: The result of `evaluate_kernel`.

    Returns:
        [examples, *spatial, outputs], in the type of `x`.
    """

    def one_slab(activation: Array, margins: Margins, _: None) -> tuple[Array, None]:
        return _convolve_blocks(activation, margins, points), None

    def one_part(x: Array, seeds: Array | None) -> Array:
        # Without the barrier, XLA would activate a pixel once for each block that sees it.
        activation = lax.optimization_barrier(activate(x, seeds, affine))
        y, _ = _sum_slabs(one_slab, activation, None)
        return y.astype(x.dtype)

    return map_parts(one_part, x, seeds)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def convolve_wide(
    activate: Activation, x: Array, seeds: Array | None, affine: Array, kernel: Array
) -> Array:
    """Compute `convolve(activate(x, seeds, affine), kernel)` without storing the activation.

    Args:
        activate: Makes the activation of some of the examples. The backward pass calls it again.
        x: [examples, *spatial, inputs].
        seeds: The examples' dropout seeds [examples], or None.
        affine: The scale and shift [2, inputs] for `activate`.
        kernel: [*window, inputs, outputs], with a window of 3 on every axis.

    Returns:
        [examples, *spatial, outputs], in the type of `x`.
    """
    return convolve_at_points(activate, x, seeds, affine, evaluate_kernel(kernel))


def _backward(
    activate: Activation, operands: tuple[Array, Array | None, Array, Array], dy: Array
) -> tuple[Array, None, Array, Array]:
    """Compute the gradients of `convolve_wide`, transforming `dy` only once.

    The activation's gradient is the convolution of `dy` with the mirrored kernel. Pulling the
    activation back through that same convolution gives the kernel's gradient.
    """
    x, seeds, affine, kernel = operands
    points, to_kernel = jax.vjp(lambda kernel: evaluate_kernel(mirror_kernel(kernel)), kernel)

    def one_slab(dy: Array, margins: Margins, activation: Array) -> tuple[Array, Array]:
        d_activation, to_points = jax.vjp(partial(_convolve_blocks, dy, margins), points)
        return d_activation, to_points(activation)[0]

    def one_part(x: Array, seeds: Array | None, dy: Array) -> tuple[Array, tuple[Array, Array]]:
        activation, pull_back = jax.vjp(lambda x, affine: activate(x, seeds, affine), x, affine)
        d_activation, d_points = _sum_slabs(one_slab, dy, activation)
        dx, d_affine = pull_back(d_activation)
        return dx, (d_affine, d_points)

    dx, (d_affine, d_points) = sum_parts(one_part, x, seeds, dy)
    return dx, None, d_affine, to_kernel(d_points)[0]


convolve_wide.defvjp(lambda *operands: (convolve_wide(*operands), operands[1:]), _backward)


def _sum_slabs(
    function: Callable[[Array, Margins, Paired], tuple[Array, Total]], x: Array, paired: Paired
) -> tuple[Array, Total]:
    """Call `sum_slabs` with slabs that hold whole blocks."""
    rank = x.ndim - 2
    side = BLOCK_SIDES[rank]
    reads = ((side + SIZE - 1) / side) ** rank
    return sum_slabs(function, x, paired, (SIZE,) * rank, 1, reads, multiple=side)


def _convolve_blocks(x: Array, margins: Margins, points: Array) -> Array:
    """Transform each block of `x`, multiply it by the kernel at each point, and transform back."""
    rank, side = x.ndim - 2, BLOCK_SIDES[x.ndim - 2]
    sizes = [n + sum(ends) - SIZE + 1 for n, ends in zip(x.shape[1:-1], margins, strict=True)]
    blocks = [math.ceil(size / side) for size in sizes]
    # Further zeros complete the last block on each axis.
    margins = [(start, end + -n % side) for (start, end), n in zip(margins, sizes, strict=True)]
    window = (side + SIZE - 1,) * rank
    patches = gather_patches(x.astype(jnp.float32), window, side, margins, taps_first=True)
    to_points = _on_each_axis(winograd.interpolation_matrix(side).T, rank)
    to_outputs = _on_each_axis(winograd.evaluation_matrix(side, side).T, rank)
    y = winograd.transform(to_outputs, winograd.transform(to_points, patches) @ points)
    y = interleave(y.reshape(*(side,) * rank, len(x), *blocks, -1), rank)
    return y[:, *map(slice, sizes)]


def _on_each_axis(matrix: np.ndarray, rank: int) -> np.ndarray:
    """Make the matrix that applies `matrix` along each of `rank` axes, flattened into one."""
    return reduce(np.kron, [matrix] * rank)
