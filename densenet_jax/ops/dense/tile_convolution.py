"""Convolution of one tile at stride 1, and its gradients.

A dense layer has only about a dozen outputs, which are too few to fill a CPU's vector units. So one
matrix product applies all taps of the kernel at once, and its partial results are then shifted into
place and summed. If the tile has several phases, Winograd's method replaces the taps along the
rows, which saves up to half of the multiplications.

An accelerator gets its compiler's own convolution.
"""

import itertools

import jax
import jax.numpy as jnp
from jax import Array

from densenet_jax.ops.convolution import convolve
from densenet_jax.ops.dense import row_transforms
from densenet_jax.ops.dense.tiling import Tiling


def arrange_kernels(tiling: Tiling, kernels: Array) -> Array:
    """Bring the kernels of some layers into the form that `convolve_tile` takes.

    Args:
        tiling: The layout of the tiles that they will be applied to.
        kernels: [layers, *window, inputs, outputs].

    Returns:
        [layers, matrices, *taps, outputs, inputs]. On a CPU there is a matrix for each of
        Winograd's points, or else for each phase, and an axis of taps for each axis of the tile's
        grid. On an accelerator there is one matrix, whose taps are the window.
    """
    if not tiling.for_cpu:
        return kernels.mT[:, None]
    kernels = jnp.expand_dims(kernels.mT, (-3, -4))
    if tiling.phases > 1 and kernels.shape[1] > 1:
        return row_transforms.evaluate_kernels(kernels, tiling.phases)
    return kernels.swapaxes(1, -4).repeat(tiling.phases, axis=1)


def convolve_tile(tiling: Tiling, tile: Array, kernel: Array) -> Array:
    """Correlate one tile with a kernel, with half a window of zeros on every side.

    Args:
        tiling: The tile's layout.
        tile: [1, phases, inputs, *pixels].
        kernel: One layer of the result of `arrange_kernels`.

    Returns:
        [1, phases, outputs, *pixels].
    """
    if not tiling.for_cpu:
        return tiling.tile(convolve(tiling.untile(tile), kernel[0].mT))
    matrices, *taps, outputs, inputs = kernel.shape
    at_points = matrices > tiling.phases
    x = row_transforms.evaluate(tile[0]) if at_points else tile[0]
    products = kernel.reshape(matrices, -1, inputs) @ x
    products = products.reshape(matrices, -1, outputs, *tiling.pixels)
    shifted = [tiling.shift(products[:, i], step) for i, step in enumerate(_offsets(taps))]
    y = sum(shifted[1:], shifted[0])
    return (row_transforms.interpolate(tiling, y) if at_points else y)[None]


def tile_gradients(tiling: Tiling, tile: Array, kernel: Array, dy: Array) -> tuple[Array, Array]:
    """Compute the gradients of `convolve_tile`.

    For a CPU they are written by hand. Autodiff would make one pass for each tap, and its products
    would have a transposed left operand, for which XLA does not use its fastest code.

    Args:
        tiling: The tile's layout.
        tile: The convolution's input, [1, phases, inputs, *pixels].
        kernel: Its kernel with the inputs moved forward: [matrices, inputs, *taps, outputs].
        dy: The gradient of its output, [1, phases, outputs, *pixels].

    Returns:
        The gradients of `tile` and of `kernel`, in their shapes.
    """
    if not tiling.for_cpu:
        d_tile, d_kernel = jax.vjp(
            lambda tile, kernel: convolve_tile(tiling, tile, jnp.moveaxis(kernel, 1, -1)),
            tile,
            kernel,
        )[1](dy)
        return d_tile, d_kernel
    matrices, inputs, *taps, _ = kernel.shape
    at_points = matrices > tiling.phases
    x, dy = tile[0], dy[0]
    if at_points:
        x, dy = row_transforms.evaluate(x), row_transforms.pull_back_interpolation(tiling, dy)
    spread = [tiling.shift(dy, step) for step in _offsets(taps)[::-1]]
    d_products = jnp.stack(spread, axis=1).reshape(matrices, -1, *tiling.pixels)
    dx = kernel.reshape(matrices, inputs, -1) @ d_products
    d_kernel = jnp.einsum("miq,moq->mio", x, d_products).reshape(kernel.shape)
    return (row_transforms.pull_back_evaluation(dx) if at_points else dx)[None], d_kernel


def _offsets(taps: list[int]) -> list[tuple[int, ...]]:
    """List each tap's steps from the centre of the window, in the order of the kernel's taps."""
    return list(itertools.product(*(range(-(size // 2), size // 2 + 1) for size in taps)))
