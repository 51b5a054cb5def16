"""Telling a row of separate features (age, income) from the steps of one signal."""

import re

import numpy as np

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.data.preprocessing import InputFormat

SHORTEST_SIGNAL = 24
MOST_ROUGHNESS = 0.25  # Noise has 1 / examples; one column that dwarfs the others has 1 to 2.
SAMPLE_VALUES = 1 << 20
FEWEST_SAMPLED = 64


def are_features(inputs: Inputs, format: InputFormat) -> bool:
    """Whether the examples are rows whose columns are few, named, or of unlike sizes."""
    if len(format.shape) != 2 or format.shape[1] != 1 or format.stretch:
        return False
    width = format.shape[0]
    words = {re.sub(r"[\W\d_]", "", name) for name in format.columns}
    if width < SHORTEST_SIGNAL or len(words) > width / 2:
        return True
    count = max(FEWEST_SAMPLED, SAMPLE_VALUES // width)
    rows = np.random.default_rng(0).permutation(len(inputs))[:count]
    values = read(inputs, rows)[..., 0].astype(np.float64)
    sizes = np.sqrt(np.square(values - np.median(values)).mean(0))
    return bool(np.square(np.diff(sizes)).sum() > MOST_ROUGHNESS * np.square(sizes).sum())
