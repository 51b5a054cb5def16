"""Pooling of channels-last arrays [examples, *spatial, channels]."""

from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from densenet_jax.ops.padding import pad_axis


def average_pool(x: Array, axes: Iterable[int] | None = None) -> Array:
    """Halve some axes by averaging pairs of neighbours. An odd last row is dropped.

    Args:
        x: [examples, *spatial, channels], or any array if `axes` is given.
        axes: The axes to halve. The default is all spatial axes.

    Returns:
        `x` with those axes halved.
    """
    axes = sorted(range(1, x.ndim - 1) if axes is None else axes)
    for axis in reversed(axes):
        pairs = x.shape[axis] // 2
        x = lax.slice_in_dim(x, 0, 2 * pairs, axis=axis)
        x = x.reshape(*x.shape[:axis], pairs, 2, *x.shape[axis + 1 :])
    return _average_pairs(tuple(axis + 1 + earlier for earlier, axis in enumerate(axes)), x)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _average_pairs(axes: tuple[int, ...], x: Array) -> Array:
    """Compute `x.mean(axes)` for axes of length 2.

    On a CPU, adding two slices is faster than `mean`, but the gradient of `mean` is faster than
    that of the slices. The rule for the derivative below lets each pass use the faster one.
    """
    for axis in reversed(axes):
        x = lax.index_in_dim(x, 0, axis, keepdims=False) + lax.index_in_dim(x, 1, axis, False)
    return x * 0.5 ** len(axes)


_average_pairs.defjvp(lambda axes, x, dx: (_average_pairs(axes, *x), dx[0].mean(axes)))


def max_pool(x: Array) -> Array:
    """Take maxima over windows of 3 at stride 2, padded by 1, as the ImageNet stem does.

    If a window has several equal maxima, the first gets the whole gradient.

    Args:
        x: [examples, *spatial, channels].

    Returns:
        `x` with each spatial side halved and rounded up.
    """
    # On a CPU, `reduce_window` and its gradient take several times as long.
    for axis in reversed(range(1, x.ndim - 1)):
        x = pad_axis(x, axis, 0, x.shape[axis] % 2, -jnp.inf)
        pairs = x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
        centre, after = jnp.unstack(pairs, axis=axis + 1)
        before = pad_axis(after, axis, 1, -1, -jnp.inf)
        x = _first_largest(_first_largest(before, centre), after)
    return x


def _first_largest(first: Array, second: Array) -> Array:
    """Choose the larger of two values, the first of two equal ones, and NaN before any other."""
    return jnp.where((second > first) | jnp.isnan(second), second, first)


def global_pool(x: Array, kind: str) -> Array:
    """Turn each example's maps into one vector.

    Args:
        x: [examples, *spatial, channels].
        kind: "avg" or "max" for each channel's mean or maximum, or "flatten" for all values.

    Returns:
        [examples, features].
    """
    x = x.reshape(len(x), -1, x.shape[-1])
    if kind == "max":
        # The gradient of `x.max` goes to the values that equal the maximum. If XLA computes `x` a
        # second time for the backward pass, with other rounding, then no value does.
        return jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1)[:, 0]
    return x.mean(1) if kind == "avg" else x.reshape(len(x), -1)
