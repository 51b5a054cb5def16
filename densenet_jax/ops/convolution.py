"""The compiler's own convolution, of channels-last arrays."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import sliding_window_view


def convolve(x: Array, kernel: Array, stride: int = 1, for_cpu: bool = False) -> Array:
    """Correlate `x` [examples, *spatial, inputs] with `kernel` [*window, inputs, outputs].

    Both sides get half a window of zeros at any stride, as in Torch; "SAME" would pad unevenly.
    """
    if for_cpu:
        return _on_cpu(stride, x.astype(jnp.float32), kernel).astype(x.dtype)
    return _padded(stride, x, kernel.astype(x.dtype))


def _padded(stride: int, x: Array, kernel: Array) -> Array:
    return _correlate(x, kernel, [(size // 2,) * 2 for size in kernel.shape[:-2]], stride)


def _correlate(x: Array, kernel: Array, padding: Any, stride: int = 1, **dilation: Any) -> Array:
    axes = "DHW"[-len(padding) :]
    layouts = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    strides = (stride,) * len(axes)
    return lax.conv_general_dilated(
        x, kernel, strides, padding, **dilation, dimension_numbers=layouts
    )


def _gradients(stride: int, operands: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """Autodiff's two convolutions, with their operands transposed to the forward one's layout.

    Inside a loop, XLA's CPU compiler runs any other layout a hundred times slower.
    """
    x, kernel = operands
    spread = (stride,) * (x.ndim - 2)
    # Each axis's half window, and how far its input reaches past the last output's centre.
    margins = [
        (k // 2, (n - 1) % stride) for k, n in zip(kernel.shape, x.shape[1:-1], strict=False)
    ]
    mirrored = jnp.flip(kernel, range(len(spread))).mT
    dx = _correlate(
        dy, mirrored, [(half, half + over) for half, over in margins], lhs_dilation=spread
    )
    if stride > 1:  # A dilated kernel is slow in any layout.
        patches = _patches(x, kernel.shape[:-2], stride)
        return dx, (patches.T @ dy.reshape(len(patches), -1)).reshape(kernel.shape)
    padding = [(half, half) for half, _ in margins]
    d_kernel = _correlate(x.swapaxes(0, -1), jnp.moveaxis(dy, 0, -2), padding)
    return dx, jnp.moveaxis(d_kernel, 0, -2)


def _patches(x: Array, window: tuple[int, ...], stride: int) -> Array:
    """What the kernel sees of `x`, as [examples and outputs' places, taps and channels]."""
    padded = jnp.pad(x, [(0, 0), *[(size // 2,) * 2 for size in window], (0, 0)])
    pixels = np.arange(math.prod(padded.shape[1:-1])).reshape(padded.shape[1:-1])
    seen = sliding_window_view(pixels, window)[(slice(None, None, stride),) * len(window)]
    patches = padded.reshape(len(x), -1, x.shape[-1])[:, seen.ravel()]
    return patches.reshape(-1, math.prod(window) * x.shape[-1])


_on_cpu = jax.custom_vjp(_padded, nondiff_argnums=(0,))
_on_cpu.defvjp(lambda stride, *operands: (_padded(stride, *operands), operands), _gradients)
