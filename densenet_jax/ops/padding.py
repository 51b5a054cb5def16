"""Padding arrays, and the margins that a convolution pads with."""

from jax import Array, lax

Margins = list[tuple[int, int]]  # How many zeros go before and after, on each spatial axis.


def half_margins(window: tuple[int, ...]) -> Margins:
    """Give both sides half a window of zeros, at any stride, as Torch does.

    JAX's "SAME" would pad the two sides unevenly at a stride of 2.

    Args:
        window: The kernel's size on each spatial axis.

    Returns:
        The margins on each of those axes.
    """
    return [(size // 2, size // 2) for size in window]


def pad_axis(x: Array, axis: int, before: int, after: int, value: float = 0) -> Array:
    """Pad both ends of one axis.

    Args:
        x: Any array.
        axis: The axis to pad.
        before: How many entries to add at its start. A negative number removes entries.
        after: The same for its end.
        value: The value of the new entries.

    Returns:
        `x`, longer by `before + after` along `axis`.
    """
    margins = [(before, after, 0) if i == axis % x.ndim else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, x.dtype.type(value), margins)


def widen(x: Array, width: int, axis: int) -> Array:
    """Append zeros along one axis.

    Args:
        x: Any array.
        width: The length that the axis should have.
        axis: The axis to lengthen.

    Returns:
        `x` followed by zeros.
    """
    return pad_axis(x, axis, 0, width - x.shape[axis])
