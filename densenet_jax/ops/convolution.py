"""Convolution of channels-last arrays."""

from jax import Array, lax


def convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Correlate `x` [examples, *spatial, inputs] with `kernel` [*window, inputs, outputs].

    Both sides get half a window of zeros at any stride, as in Torch; "SAME" would pad unevenly.
    """
    window = kernel.shape[:-2]
    axes = "DHW"[-len(window) :]
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        window_strides=(stride,) * len(window),
        padding=[(size // 2, size // 2) for size in window],
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
    )
