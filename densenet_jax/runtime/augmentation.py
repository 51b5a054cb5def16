"""Random flips and shifts of the training examples, made on the device."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from densenet_jax.data.dataset import Augmentation


def augment(x: Array, seeds: Array, augmentation: Augmentation) -> Array:
    """Flip and shift each example as its own seed decides.

    The lowest bit of a seed decides the flip. The rest of it is read as a number with one digit for
    each spatial axis, and each digit is the shift along that axis.

    Args:
        x: [examples, *spatial, channels].
        seeds: Random numbers [examples] of type uint32.
        augmentation: Whether to flip the last spatial axis, how far to shift, and what to fill in.

    Returns:
        An array like `x`.
    """
    if augmentation.flip:
        flipped = jnp.expand_dims(seeds % 2 == 1, range(1, x.ndim))
        x = jnp.where(flipped, jnp.flip(x, -2), x)
    if not (shift := augmentation.shift):
        return x
    rank, choices = x.ndim - 2, 2 * shift + 1
    margins = [(0, 0), *[(shift, shift)] * rank, (0, 0)]
    padded = jnp.pad(x, margins, "reflect" if augmentation.fill == "reflect" else "constant")

    def crop(example: Array, seed: Array) -> Array:
        corner = [seed // (2 * choices**axis) % choices for axis in range(rank)]
        return lax.dynamic_slice(example, [*corner, jnp.uint32(0)], x.shape[1:])

    return jax.vmap(crop)(padded, seeds)
