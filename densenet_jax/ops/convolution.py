"""Direct convolution of channels-last arrays.

It is the compiler's own, except in the cases that XLA runs slowly on a CPU.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import sliding_window_view

from densenet_jax.ops.padding import Margins, half_margins
from densenet_jax.ops.parts import map_parts, sum_parts, sum_slabs

# If a patch has at most this many values (taps times inputs), as in a stem, a CPU is several times
# faster when it gathers the patches and takes one matrix product.
MOST_PATCH_VALUES = 32
# That needs a table of an example's patches, and a longer table would take seconds to compile.
MOST_PATCHES = 1 << 16


def convolve(x: Array, kernel: Array, stride: int = 1, for_cpu: bool = False) -> Array:
    """Correlate `x` with `kernel`, with half a window of zeros on every side.

    Args:
        x: [examples, *spatial, inputs].
        kernel: [*window, inputs, outputs].
        stride: The step between windows, on every axis.
        for_cpu: Whether to work in float32, a few examples at a time, with hand-written gradients.

    Returns:
        [examples, *spatial, outputs] in the type of `x`. Each side is divided by `stride` and
        rounded up.
    """
    if for_cpu:
        return _convolve_on_cpu(stride, x.astype(jnp.float32), kernel).astype(x.dtype)
    return _correlate(x, kernel.astype(x.dtype), half_margins(kernel.shape[:-2]), stride)


def mirror_kernel(kernel: Array) -> Array:
    """Make the kernel that takes the gradient of the outputs to that of the inputs.

    Args:
        kernel: [*window, inputs, outputs].

    Returns:
        [*window, outputs, inputs], reversed along each axis of the window.
    """
    return jnp.flip(kernel, range(kernel.ndim - 2)).mT


def gather_patches(
    x: Array, window: tuple[int, ...], stride: int, margins: Margins, taps_first: bool = False
) -> Array:
    """Gather what a sliding window sees at each of its places.

    The table of the pixels to read is compiled into the program, so large examples must come
    through `sum_slabs`.

    Args:
        x: [examples, *spatial, channels].
        window: The window's size on each spatial axis. Each position in it is a tap.
        stride: The step between places.
        margins: The zeros to put around `x`.
        taps_first: Whether to swap the first two axes of the result.

    Returns:
        [examples * places, taps, channels].
    """
    count = math.prod(x.shape[1:-1])
    pixels = np.pad(np.arange(count).reshape(x.shape[1:-1]), margins, constant_values=-1)
    seen = sliding_window_view(pixels, window)[(slice(None, None, stride),) * len(window)]
    seen = seen.reshape(1, -1, math.prod(window))
    rows = count * jnp.arange(len(x))[:, None, None] + seen.clip(0)
    # A mask stands in for the margins. XLA would move real padding into the loop that gathers,
    # and then fail to vectorise that loop.
    inside = jnp.broadcast_to((seen >= 0).astype(x.dtype), rows.shape)
    rows, inside = (each.reshape(-1, seen.shape[-1]) for each in (rows, inside))
    rows, inside = lax.optimization_barrier((rows.T, inside.T) if taps_first else (rows, inside))
    found = x.reshape(-1, x.shape[-1]).at[rows.ravel()].get(mode="promise_in_bounds")
    return jnp.reshape(found * inside.reshape(-1, 1), (*rows.shape, -1))


def interleave(x: Array, rank: int) -> Array:
    """Put together maps that were computed phase by phase.

    With n phases on an axis, pixel `group * n + phase` comes from that phase and that group.

    Args:
        x: [*phases, examples, *groups, channels].
        rank: The number of spatial axes.

    Returns:
        [examples, *spatial, channels].
    """
    sides = np.multiply(x.shape[:rank], x.shape[rank + 1 : -1])
    x = jnp.moveaxis(x, range(rank), range(2, 2 * rank + 1, 2))
    return x.reshape(len(x), *sides, x.shape[-1])


def _correlate(x: Array, kernel: Array, margins: Margins, stride: int = 1) -> Array:
    axes = "DHW"[-len(margins) :]
    layouts = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    strides = (stride,) * len(axes)
    return lax.conv_general_dilated(x, kernel, strides, margins, dimension_numbers=layouts)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve_on_cpu(stride: int, x: Array, kernel: Array) -> Array:
    return map_parts(partial(_convolve_part, stride, kernel), x)


def _convolve_part(stride: int, kernel: Array, x: Array) -> Array:
    window, values = kernel.shape[:-2], math.prod(kernel.shape[:-1])
    if stride > 1 or values > MOST_PATCH_VALUES or math.prod(x.shape[1:-1]) > MOST_PATCHES:
        return _correlate(x, kernel, half_margins(window), stride)
    y = _patch_matrix(x, window, stride, half_margins(window)) @ kernel.reshape(values, -1)
    return y.reshape(*x.shape[:-1], -1)


def _patch_matrix(x: Array, window: tuple[int, ...], stride: int, margins: Margins) -> Array:
    """Gather the patches as a matrix [examples * places, taps * channels]."""
    patches = gather_patches(x, window, stride, margins)
    return patches.reshape(len(patches), -1)


def _backward(stride: int, operands: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """Compute the gradients of `x` and the kernel, by convolutions that a CPU runs quickly.

    Autodiff's own use dilation and other layouts than the forward one. Inside a loop, XLA's CPU
    compiler runs those a hundred times more slowly.
    """
    x, kernel = operands

    def one_part(x: Array, dy: Array) -> tuple[Array, Array]:
        dx = _input_gradient(stride, kernel, dy)[:, *map(slice, x.shape[1:-1])]
        return dx, _kernel_gradient(stride, kernel.shape, x, dy)

    return sum_parts(one_part, x, dy)


_convolve_on_cpu.defvjp(
    lambda stride, *operands: (_convolve_on_cpu(stride, *operands), operands), _backward
)


def _kernel_gradient(stride: int, shape: tuple[int, ...], x: Array, dy: Array) -> Array:
    window = shape[:-2]
    if stride == 1 and max(window) > 1:
        # This is a convolution too, in which the examples take the place of the channels.
        d_kernel = _correlate(x.swapaxes(0, -1), jnp.moveaxis(dy, 0, -2), half_margins(window))
        return jnp.moveaxis(d_kernel, 0, -2)

    def one_slab(x: Array, margins: Margins, dy: Array) -> tuple[None, Array]:
        patches = _patch_matrix(x, window, stride, margins)
        return None, patches.T @ dy.reshape(len(patches), -1)

    _, d_kernel = sum_slabs(one_slab, x, dy, window, stride, reads=math.prod(window))
    return d_kernel.reshape(shape)


def _input_gradient(stride: int, kernel: Array, dy: Array) -> Array:
    """Compute the gradient of the inputs, with each side rounded up to a multiple of `stride`.

    Inputs whose positions are equal modulo `stride` meet the same taps of the kernel. So each such
    phase takes one convolution at stride 1, with those taps only.
    """
    rank, halves = dy.ndim - 2, [size // 2 for size in kernel.shape[:-2]]
    phases: list[Array] = []
    for phase in np.ndindex((stride,) * rank):
        ahead, first = np.divmod(np.add(phase, halves), stride)
        taps = mirror_kernel(kernel[*(slice(start, None, stride) for start in first)])
        margins = [(size - 1 - n, n) for size, n in zip(taps.shape, ahead.tolist(), strict=False)]
        phases.append(_correlate(dy, taps, margins) if taps.size else jnp.zeros_like(phases[0]))
    dx = jnp.stack(phases).reshape(*(stride,) * rank, *phases[0].shape)
    return interleave(dx, rank)
