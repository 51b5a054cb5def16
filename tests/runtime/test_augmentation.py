"""Flips and shifts, with the seeds that training draws."""

from collections import Counter
from itertools import product

import jax
import numpy as np
import pytest

from densenet_jax.data.dataset import Augmentation
from densenet_jax.runtime.augmentation import augment
from densenet_jax.training.batches import draw_epoch


def outcomes(example, augmentation):
    """Every (flipped, corner) that `example` can come out as, by the bytes of the result."""
    shift, sides = augmentation.shift, example.shape[:-1]
    mode = {"zero": "constant", "reflect": "reflect"}[augmentation.fill]
    padded = np.pad(example, [(shift, shift)] * len(sides) + [(0, 0)], mode)
    found = {}
    for corner in product(range(2 * shift + 1), repeat=len(sides)):
        window = padded[tuple(map(slice, corner, np.add(corner, sides)))]
        found[window.tobytes()] = False, corner
        if augmentation.flip:
            found[window[..., ::-1, :].tobytes()] = True, corner
    return found


@pytest.mark.parametrize(
    ("shape", "augmentation", "kinds"),
    [
        ((10, 11, 2), Augmentation(flip=True, shift=4), 2 * 81),
        ((10, 11, 2), Augmentation(flip=True, shift=4, fill="reflect"), 2 * 81),
        ((10, 11, 2), Augmentation(flip=True), 2),
        ((20, 1), Augmentation(shift=3), 7),
        ((4, 5, 6, 1), Augmentation(shift=1), 27),
        ((4, 4, 1), Augmentation(), 1),
    ],
)
def test_every_shift_and_flip_is_equally_likely_and_nothing_else_occurs(shape, augmentation, kinds):
    example = np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
    seeds = draw_epoch(0, 0, np.zeros(10_000))[1].astype(np.uint32)
    copies = np.broadcast_to(example, (len(seeds), *shape))
    results = np.asarray(jax.jit(augment, static_argnums=2)(copies, seeds, augmentation))

    possible = outcomes(example, augmentation)
    counts = Counter(possible[result.tobytes()] for result in results)
    assert len(counts) == kinds
    mean = len(seeds) / kinds
    assert all(abs(count - mean) < 4.5 * mean**0.5 for count in counts.values())
    flips = sum(count for (flipped, _), count in counts.items() if flipped)
    assert flips / len(seeds) == pytest.approx(0.5 * augmentation.flip, abs=0.02)
