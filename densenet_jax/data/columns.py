"""A row's columns: their names, and whether they are separate features or a signal's steps."""

import re
from collections.abc import Sequence

import numpy as np

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.data.description import InputFormat

FEWEST_STEPS = 8  # Fewer columns can seem to be in order by chance.
MANY_COLUMNS = 24
MOST_DISORDER = 0.6  # Columns in a random order have 1.
MOST_ROUGHNESS = 0.25  # One column that dwarfs the others has 1 to 2.
STANDARD_ERRORS = 3
SAMPLE_VALUES = 1 << 20
FEWEST_SAMPLED = 64
MOST_COLUMNS_SAMPLED = SAMPLE_VALUES // FEWEST_SAMPLED


def column_key(name: str) -> str:
    return " ".join(name.casefold().split())


def have_same_names(first: Sequence[str], second: Sequence[str]) -> bool:
    """In any order and letter case."""
    return sorted(map(column_key, first)) == sorted(map(column_key, second))


def are_features(inputs: Inputs, format: InputFormat) -> bool:
    """Whether the examples are rows whose columns are few, named or unlike, and in no order."""
    if len(format.shape) != 2 or format.shape[1] != 1 or format.stretch:
        return False
    width = format.shape[0]
    if width < FEWEST_STEPS:
        return True
    count = max(FEWEST_SAMPLED, SAMPLE_VALUES // width)
    rows = np.random.default_rng(0).permutation(len(inputs))[:count]
    # The middle of a long signal, whose ends may be silence.
    start = max(0, width - MOST_COLUMNS_SAMPLED) // 2
    middle = slice(start, start + MOST_COLUMNS_SAMPLED)
    values = read(inputs, rows)[:, middle, 0].astype(np.float64)
    if _are_in_order(values):
        return False
    words = {re.sub(r"[\W\d_]", "", name) for name in format.columns}
    return width < MANY_COLUMNS or len(words) > width / 2 or _sizes_jump(values)


def _are_in_order(values: np.ndarray) -> bool:
    """Whether neighbours in [examples, columns] share a scale, and are closer than other pairs."""
    spreads = values.std(0)
    spreads[spreads == 0] = 1
    # Related features often stand together too, but each has units of its own.
    if np.quantile(np.abs(np.diff(np.log2(spreads))), 0.8) > 1:
        return False
    standard = (values - values.mean(0)) / spreads
    any_pair = 2 * standard.var(1, ddof=1).mean()  # Von Neumann's ratio.
    return bool(np.square(np.diff(standard)).mean() < MOST_DISORDER * any_pair)


def _sizes_jump(values: np.ndarray) -> bool:
    """Whether neighbours in [examples, columns] differ in size, stray spikes aside."""
    sizes = np.abs(values - np.median(values))
    steps = np.diff(sizes)
    jumps = steps.mean(0)
    sure = np.abs(jumps) > STANDARD_ERRORS * steps.std(0) / np.sqrt(len(steps))
    return bool(np.square(jumps[sure]).sum() > MOST_ROUGHNESS * np.square(sizes.mean(0)).sum())


same_names = have_same_names
