"""Convolution of one tile [1, phase, channel, *pixels] at stride 1, and its gradients.

A dozen outputs starve a CPU's vector units. So one matrix product applies all the kernel's taps at
once, and the partial results are then shifted into place and summed. Where the tile has phases,
the taps along the rows give way to Winograd's method, which needs as few as half the products.

Accelerators get their compiler's own convolution.
"""

import itertools

import jax
import jax.numpy as jnp
from jax import Array

from densenet_jax.ops import winograd
from densenet_jax.ops.convolution import convolve
from densenet_jax.ops.dense.tiling import Tiling


def arrange_kernels(tiling: Tiling, kernels: Array) -> Array:
    """`kernels` [layer, *window, inputs, outputs] as [layer, matrix, *taps, outputs, inputs].

    On a CPU there is a matrix for each phase, or else for each of Winograd's points, and an axis of
    taps for each axis of the tile's grid. Elsewhere there is one matrix, whose taps are the window.
    """
    if not tiling.for_cpu:
        return kernels.mT[:, None]
    kernels = jnp.expand_dims(kernels.mT, (-3, -4))
    if tiling.phases > 1 and kernels.shape[1] > 1:
        return winograd.evaluate_kernels(kernels, tiling.phases)
    return kernels.swapaxes(1, -4).repeat(tiling.phases, axis=1)


def convolve_tile(tiling: Tiling, tile: Array, kernel: Array) -> Array:
    """The convolution with one layer's `kernel` from `arrange_kernels`."""
    if not tiling.for_cpu:
        return tiling.tile(convolve(tiling.untile(tile), kernel[0].mT))
    matrices, *taps, outputs, inputs = kernel.shape
    at_points = matrices > tiling.phases
    x = winograd.evaluate(tile[0]) if at_points else tile[0]
    products = kernel.reshape(matrices, -1, inputs) @ x
    products = products.reshape(matrices, -1, outputs, *tiling.pixels)
    shifted = [tiling.shift(products[:, i], step) for i, step in enumerate(_offsets(taps))]
    y = sum(shifted[1:], shifted[0])
    return (winograd.interpolate(tiling, y) if at_points else y)[None]


def tile_gradients(tiling: Tiling, tile: Array, kernel: Array, dy: Array) -> tuple[Array, Array]:
    """The gradients of `convolve_tile`. Both kernels here are [matrix, inputs, *taps, outputs].

    On a CPU it is run backwards by hand: autodiff would make a pass for each tap, and products with
    a transposed left operand, which miss XLA's fastest kernels.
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
        x, dy = winograd.evaluate(x), winograd.interpolate_transposed(tiling, dy)
    spread = [tiling.shift(dy, step) for step in _offsets(taps)[::-1]]
    d_products = jnp.stack(spread, axis=1).reshape(matrices, -1, *tiling.pixels)
    dx = kernel.reshape(matrices, inputs, -1) @ d_products
    d_kernel = jnp.einsum("miq,moq->mio", x, d_products).reshape(kernel.shape)
    return (winograd.evaluate_transposed(dx) if at_points else dx)[None], d_kernel


def _offsets(taps: list[int]) -> list[tuple[int, ...]]:
    return list(itertools.product(*(range(-(size // 2), size // 2 + 1) for size in taps)))
