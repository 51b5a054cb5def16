"""Whether the rows that share a value are more alike than other rows, as one patient's rows are.

Each measure compares pairs of rows that share the value with pairs that do not.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from densenet_jax.data.readers.tables.grid import Codes, Grid
from densenet_jax.data.targets import FEW_CLASSES

FEWEST_PAIRS = 20
MOST_PAIRS = 2_000
MOST_FEATURES = 32
STANDARD_ERRORS = 4  # A likeness counts only if it is this far from chance.
# Likeness is the share of the usual difference between two rows that is gone within a group.
SOME, MUCH = 0.2, 0.45
MOST_SMOOTHNESS = 0.3  # Rows with neighbouring ids have no more likeness than this.
MANY_IDS = 20  # With fewer values, a number that only tells the target may be a category.


class Likeness:
    """Measures how alike the rows of a table's possible groups are.

    Args:
        grid: The table.
        targets: Its target columns.
        inputs: Its input columns, if it has any.
    """

    def __init__(self, grid: Grid, targets: Sequence[int], inputs: Sequence[int]) -> None:
        self._grid, self._targets = grid, targets[:MOST_FEATURES]
        self._inputs = inputs[:: 1 + len(inputs) // MOST_FEATURES]
        self._shuffled = np.random.default_rng(0).permutation(len(grid))

    def measure(self, keys: Codes, column: int, is_number: bool) -> float:
        """Measure how strongly some values tie rows together.

        Args:
            keys: The value of each row. The codes of numbers rise with them.
            column: The column that the values come from.
            is_number: Whether they may be measurements. Rows with one measurement are alike too,
                but then so are rows with nearly that measurement, which does not hold for ids.

        Returns:
            Up to 1 if the rows of a value share their target or are near neighbours, or else 0.
        """
        order = self._sort(keys)
        pairs = np.flatnonzero(np.diff(keys.values[order]) == 0)
        if len(pairs) < FEWEST_PAIRS or not self._targets:
            return 0.0
        pairs = pairs[:: 1 + len(pairs) // MOST_PAIRS]
        rows, mates = order[pairs], order[pairs + 1]
        strangers = np.random.default_rng(1).integers(len(order), size=len(rows))
        by_chance = self._compare_targets(rows, strangers)
        shared = _measure_gain(self._compare_targets(rows, mates), by_chance)
        if is_number and shared < SOME:
            return 0.0
        features = [each for each in self._inputs if each != column]
        within = self._compare_inputs(rows, mates, features)
        in_class = self._compare_inputs(rows, self._classmates[rows], features)
        near = _measure_gain(within, in_class)
        if not is_number:
            return max(shared * (shared > MUCH), near * (near > SOME))
        sizes, own = np.bincount(keys.values), keys.values[rows]
        following = np.where(own + 1 < keys.distinct, own + 1, own - 1)
        neighbours = order[(np.cumsum(sizes) - sizes)[following] + pairs % sizes[following]]
        beside = self._compare_inputs(rows, neighbours, features)
        is_coarse = keys.distinct < MANY_IDS  # One step of such a number may span a whole class.
        usual = self._compare_inputs(rows, strangers, features) if is_coarse else in_class
        if min(near, _measure_gain(within, beside)) > SOME and _are_as_far(beside, usual):
            return max(shared, near)
        is_erratic = _are_as_far(self._compare_targets(rows, neighbours), by_chance)
        # Any place or make moves an amount somewhat, so an amount has to be all but fixed.
        least = 1 - MUCH / 2 if self._holds_amounts(self._targets[0]) else MUCH
        return shared * (is_erratic and shared > least and not is_coarse)

    def _sort(self, keys: Codes) -> np.ndarray:
        """Order the rows by their keys, and at random within a key."""
        return self._shuffled[np.argsort(keys.values[self._shuffled], kind="stable")]

    @cached_property
    def _classmates(self) -> np.ndarray:
        """For each row, another with the same or the next target: [rows]."""
        order = self._sort(self._grid.read_codes(self._targets[0]))
        mates = np.empty_like(order)
        mates[order] = np.roll(order, 1)
        return mates

    def _holds_amounts(self, column: int) -> bool:
        grid = self._grid
        return grid.read_codes(column).distinct > FEW_CLASSES and not grid.holds_words(column)

    def _compare_targets(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return how far apart pairs of rows are: [pairs, targets]."""
        gaps = []
        for column in self._targets:
            codes = self._grid.read_codes(column).values
            gap = np.abs(codes[rows] - codes[others])
            gaps.append(gap if self._holds_amounts(column) else gap > 0)
        return np.array(gaps, float).T

    def _compare_inputs(
        self, rows: np.ndarray, others: np.ndarray, columns: Sequence[int]
    ) -> np.ndarray:
        """Return how far apart pairs of rows are, with 0 for bad cells: [pairs, columns]."""
        gaps = np.zeros((len(rows), len(columns)))
        for place, column in enumerate(columns):
            pair = self._grid.read_numbers(column)[[rows, others]]
            pair[:, ~(np.abs(pair) < 1e38).all(0)] = 0
            gaps[:, place] = np.abs(pair[0] - pair[1])
        return gaps


def _measure_gain(found: np.ndarray, usual: np.ndarray) -> float:
    """Return the share by which gaps [pairs, columns] are below the usual, or 0 if by chance."""
    scales = usual.mean(0)
    if not scales.any():
        return 0.0
    found, usual = (gaps[:, scales > 0] / scales[scales > 0] for gaps in (found, usual))
    error = np.sqrt((found.mean(1).var() + usual.mean(1).var()) / len(found))
    is_sure = 1 - found.mean() > STANDARD_ERRORS * error
    return float(1 - np.median(found.mean(0))) if is_sure else 0.0


def _are_as_far(found: np.ndarray, usual: np.ndarray) -> bool:
    """Tell whether gaps [pairs, columns] are about as wide as the usual ones, in most columns."""
    return bool(np.mean(found.mean(0) >= (1 - MOST_SMOOTHNESS) * usual.mean(0)) > 0.5)
