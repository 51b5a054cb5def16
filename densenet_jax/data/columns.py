"""The columns of a row: comparing their names, and telling separate features from a signal."""

import re
from collections.abc import Sequence

import numpy as np

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.data.description import InputFormat

FEWEST_STEPS = 8  # Fewer columns can seem to be in order by chance.
MANY_COLUMNS = 24
# A signal's neighbouring columns differ by at most this share of what any two columns differ by.
MOST_DISORDER = 0.6
# The limit on a signal's squared jumps in size, as a share of its squared sizes. A table in which
# one column dwarfs the others measures 1 to 2.
MOST_ROUGHNESS = 0.25
STANDARD_ERRORS = 3  # A jump in size counts only if it is this far from chance.
SAMPLE_VALUES = 1 << 20  # The rules look at about so many values.
FEWEST_SAMPLED = 64
MOST_COLUMNS_SAMPLED = SAMPLE_VALUES // FEWEST_SAMPLED


def normalize_name(name: str) -> str:
    """Spell a column's name so that letter case and spacing make no difference.

    Args:
        name: A cell of a header.

    Returns:
        The spelling to compare.
    """
    return " ".join(name.casefold().split())


def have_same_names(first: Sequence[str], second: Sequence[str]) -> bool:
    """Compare two tables' columns.

    Args:
        first: The names of one table's columns.
        second: Those of the other.

    Returns:
        Whether they are the same, in any order and letter case.
    """
    return sorted(map(normalize_name, first)) == sorted(map(normalize_name, second))


def are_features(inputs: Inputs, format: InputFormat) -> bool:
    """Tell rows of separate features, such as age and income, from signals.

    docs/own-data.md lists the rules, in the order in which they are tried here.

    Args:
        inputs: The training examples [examples, *spatial, channels].
        format: Their format.

    Returns:
        Whether each example is one row whose columns are separate features.
    """
    if len(format.shape) != 2 or format.shape[1] != 1 or format.lengths:
        return False
    width = format.shape[0]
    if width < FEWEST_STEPS:
        return True
    rows = sample_rows(len(inputs), width)
    # Of a long signal only the middle is taken, since its ends may be silence.
    start = max(0, width - MOST_COLUMNS_SAMPLED) // 2
    middle = slice(start, start + MOST_COLUMNS_SAMPLED)
    values = read(inputs, rows)[:, middle, 0].astype(np.float64)
    if are_in_order(values):
        return False
    words = {re.sub(r"[\W\d_]", "", name) for name in format.columns}
    return width < MANY_COLUMNS or len(words) > width / 2 or _sizes_jump(values)


def sample_rows(count: int, width: int) -> np.ndarray:
    """Choose the rows that the rules look at.

    Args:
        count: The number of rows.
        width: The number of columns.

    Returns:
        The positions of a fixed random sample.
    """
    return np.random.default_rng(0).permutation(count)[
        : max(FEWEST_SAMPLED, SAMPLE_VALUES // width)
    ]


def are_in_order(values: np.ndarray) -> bool:
    """Tell whether neighbouring columns are alike, as a signal's are.

    Args:
        values: [examples, columns].

    Returns:
        Whether they share a scale, and differ much less than any two columns do.
    """
    spreads = values.std(0)
    spreads[spreads == 0] = 1
    # Related features may be correlated with their neighbours too, but their scales differ.
    if np.quantile(np.abs(np.diff(np.log2(spreads))), 0.8) > 1:
        return False
    standard = (values - values.mean(0)) / spreads
    any_pair = 2 * standard.var(1, ddof=1).mean()  # The denominator of von Neumann's ratio.
    return bool(np.square(np.diff(standard)).mean() < MOST_DISORDER * any_pair)


def _sizes_jump(values: np.ndarray) -> bool:
    """Tell whether neighbouring columns of [examples, columns] differ in size beyond chance."""
    sizes = np.abs(values - np.median(values))
    steps = np.diff(sizes)
    jumps = steps.mean(0)
    sure = np.abs(jumps) > STANDARD_ERRORS * steps.std(0) / np.sqrt(len(steps))
    return bool(np.square(jumps[sure]).sum() > MOST_ROUGHNESS * np.square(sizes.mean(0)).sum())
