"""The arithmetic of batch normalisation in the fast formulation.

A channel's moments are its mean and its variance. They are taken over the real examples of all
devices: each tile or device makes a tally of its own values, and the tallies are then merged.
"""

import math

import jax.numpy as jnp
from jax import Array, lax


def tally(x: Array, mask: Array, channel_axis: int, one_pass: bool = False) -> Array:
    """Summarise each channel of some maps, for `merge_tallies`.

    Args:
        x: Maps in any layout.
        mask: 1 where `x` is real and 0 where it is padding. It broadcasts against one channel.
        channel_axis: The axis of `x` that holds the channels.
        one_pass: Whether to read `x` only once, which halves an accelerator's kernel launches.

    Returns:
        [3, channels]: the number of real values, their mean, and their squared distances from that
        mean, summed.
    """
    channel_axis %= x.ndim
    others = tuple(axis for axis in range(x.ndim) if axis != channel_axis)
    x = x.astype(jnp.float32)
    count = mask.sum() * (math.prod(x.shape[axis] for axis in others) // mask.size)
    # The values are centred before they are squared, because E[x^2] - E[x]^2 loses all its digits
    # if the mean is large. With one pass the mean is not known yet, and the channel's first value
    # is near enough to it. The centre has no effect on first derivatives, so they skip it.
    if one_pass:
        centre = lax.stop_gradient(
            x[tuple(0 if a in others else slice(None) for a in range(x.ndim))]
        )
        centred = (x - jnp.expand_dims(centre, others)) * mask
        total, squares = jnp.stack([centred, centred * centred]).sum([a + 1 for a in others])
        offset = total / jnp.maximum(count, 1)
        mean, spread = centre + offset, jnp.maximum(squares - total * offset, 0)
    else:
        mean = (x * mask).sum(others) / jnp.maximum(count, 1)
        centred = x - jnp.expand_dims(lax.stop_gradient(mean), others)
        centred = jnp.where(mask > 0, centred, 0)  # A CPU multiplies by a mask more slowly.
        spread = (centred * centred).sum(others)
    return jnp.stack([jnp.broadcast_to(count, mean.shape), mean, spread])


def merge_tallies(tallies: Array, axis_name: str | None) -> Array:
    """Combine tallies into the moments of all their values, by Chan's formula.

    The devices wait for each other only once this way, and not for a mean and then a variance.

    Args:
        tallies: This device's results of `tally`, [parts, 3, channels].
        axis_name: The axis of the devices whose tallies to include, or None for this one only.

    Returns:
        The mean and the biased variance, [2, channels].
    """
    if axis_name is not None:
        tallies = lax.all_gather(tallies, axis_name, tiled=True)
    counts, means, spreads = jnp.unstack(tallies, axis=1)
    if len(tallies) == 1:
        return jnp.concatenate([means, spreads / counts])
    count = counts.sum(0)
    mean = (counts * means).sum(0) / count
    return jnp.stack([mean, (spreads + counts * jnp.square(means - mean)).sum(0) / count])


def fold(affine: Array, moments: Array, epsilon: float) -> Array:
    """Fold a normalisation and the learned scale and shift after it into one scale and shift.

    Args:
        affine: The learned scale and shift, [2, channels].
        moments: The mean and variance to normalise by, [2, channels].
        epsilon: What is added to the variance.

    Returns:
        The combined scale and shift, [2, channels].
    """
    (scale, shift), (mean, var) = affine, moments
    scale = scale * lax.rsqrt(var + epsilon)
    return jnp.stack([scale, shift - scale * mean])
