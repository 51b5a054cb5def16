"""Flips and shifts, on the device."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from densenet_jax.data.dataset import Augmentation


def augment(x: Array, seeds: Array, augmentation: Augmentation) -> Array:
    """`x` [examples, *spatial, channels], each changed as its random uint32 in `seeds` decides."""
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
