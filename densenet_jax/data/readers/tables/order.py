"""Columns that only tell the order of the rows: counters and clocks, and the logs that have them.

In a table that was sorted by class, such a column gives the class away. Shuffling does not help.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise

import numpy as np

from densenet_jax.data.readers.tables.grid import Codes, Grid
from densenet_jax.data.readers.tables.names import Meaning
from densenet_jax.data.targets import FEW_CLASSES
from densenet_jax.errors import UserError

FEWEST_ROWS = 8  # Fewer values can be evenly spaced by chance.
FEWEST_LOGGED = 40
LONG_COUNT = 100  # A measurement may take every value from 20 to 59, but hardly a hundred in a row.
# Random whole numbers would repeat, if there were so many times more of them than their usual gap.
CROWDED = 25
# Neighbouring rows that differ by less than this share of what any two differ by belong together.
MOST_DISORDER = 0.25
EPOCH_SECONDS = (0.94e9, 2.3e9)  # The years 2000 to 2042.
DATE_OR_TIME = re.compile(r"\d+([-/.])\d+\1\d\d+($|[ T])|\d+:\d\d")


class Verdict(Enum):
    """What the values of a column of numbers are."""

    MEASUREMENT = auto()
    COUNTER = auto()
    CLOCK = auto()
    DOUBTFUL = auto()  # It gives the target away, and may be a clock as well as a measurement.


def judge_order(grid: Grid, column: int, targets: Sequence[int]) -> Verdict:
    """Tell a counter or a clock from a measurement, by the rules in docs/tables.md.

    Args:
        grid: The table.
        column: The position of a column of numbers.
        targets: The target columns.

    Returns:
        The verdict.
    """
    values, meaning = grid.read_numbers(column), grid.meanings[column]
    if meaning is Meaning.CLOCK:
        return Verdict.CLOCK
    values = values[finite := np.isfinite(values)]
    count = len(values)
    if count < FEWEST_ROWS or meaning is Meaning.QUANTITY:
        return Verdict.MEASUREMENT
    gaps = np.diff(ordered := np.sort(values))
    if not gaps.any():
        return Verdict.MEASUREMENT
    steps = np.diff(values)
    is_sorted = bool((steps >= 0).all() or (steps <= 0).all())
    whole = grid.holds_whole_numbers(column)
    if _are_dates(ordered, whole, is_sorted) or (meaning is Meaning.TICK and is_sorted):
        return Verdict.CLOCK
    if 2 * np.count_nonzero(gaps) < count:
        return Verdict.MEASUREMENT
    usual = float(np.median(gaps))
    even = usual > 0 and np.mean(np.abs(gaps - usual) <= 0.02 * usual) >= 0.9
    crowded = whole and gaps.all() and (count >= CROWDED * usual or (gaps == 1).all())
    if crowded and (count >= LONG_COUNT or not 1 < ordered[0] < LONG_COUNT):
        return Verdict.COUNTER
    if even or crowded:
        order = np.flatnonzero(finite)[np.argsort(values)]
        if not targets or _measure_disorder(grid, targets, order) < 1 - 2.5 / np.sqrt(count):
            return Verdict.DOUBTFUL
        return Verdict.COUNTER if count >= LONG_COUNT else Verdict.MEASUREMENT
    if is_sorted and count >= CROWDED and _measure_disorder(grid, targets) < MOST_DISORDER / 2:
        return Verdict.DOUBTFUL
    return Verdict.MEASUREMENT


def _are_dates(ordered: np.ndarray, whole: bool, is_sorted: bool) -> bool:
    """Tell whether rising values are moments since 1970, or dates such as 20240131."""
    first, last = ordered[0], ordered[-1]
    for unit in 1, 1e3, 1e6, 1e9:
        if EPOCH_SECONDS[0] * unit < first and last < EPOCH_SECONDS[1] * unit:
            # Readings that only have a large offset lie closer together than rows are recorded.
            return is_sorted or (last - first) / unit > len(ordered) * (0.9 if whole else 60)
    for unit in 1, 1e4, 1e6:
        if whole and 19e6 * unit < first and last < 21e6 * unit:
            days = ordered // unit
            return bool((days % 100 <= 31).all() and (days % 10_000 < 1300).all())
    return False


def _measure_disorder(grid: Grid, columns: Sequence[int], order: np.ndarray | None = None) -> float:
    """Return how much neighbouring rows differ in the most orderly column. By chance it is 1."""
    rows = slice(None) if order is None else order
    shares = [1.0]
    for column in columns[:FEW_CLASSES]:
        codes, distinct = grid.read_codes(column)
        codes = codes[rows]
        if distinct > FEW_CLASSES and not grid.holds_words(column):
            found, chance = np.square(np.diff(codes)).mean(), 2 * codes.var()
        else:
            found = np.mean(codes[1:] != codes[:-1])
            chance = 1 - np.square(np.bincount(codes) / len(codes)).sum()
        if chance * len(codes) > 3:  # One rare class could lie anywhere.
            shares.append(found / chance)
    return min(shares)


def refuse_log(
    grid: Grid, inputs: Sequence[int], targets: Sequence[int], groups: Sequence[Codes] = ()
) -> None:
    """Refuse a table whose rows are the steps of a recording. Neighbours would share their answer.

    Args:
        grid: The table.
        inputs: Its columns of measurements.
        targets: Its target columns, or those that may be.
        groups: Ways in which its rows may be grouped. The rows of a patient are alike too, but
            they do not drift from the first to the last.
    """
    if len(grid) < FEWEST_LOGGED or _measure_disorder(grid, targets) > MOST_DISORDER:
        return
    others = [column for column in range(grid.table.width) if column not in targets]
    blocks = [each for each in groups if _stand_in_blocks(each)]
    group = blocks[0].values if blocks else np.zeros(len(grid), int)
    if clocks := [column for column in others if _ticks(grid, column)]:
        sign = f"column {grid.names[clocks[0]]!r} is its clock"
    elif sum(_drifts(grid, c, targets[0], group) for c in inputs) > max(1, len(inputs) / 2):
        sign = "each row is much like the one above"
    else:
        return
    raise UserError(
        f"{grid.path} is a log with one row a time step ({sign}), so neighbouring rows would give "
        "each other away; cut it into windows, one a row with columns such as x_0 to x_49, by the "
        "recipe under Logs in docs/tables.md (or, if each row is an example of its own, give "
        "--group COLUMN or --group none)"
    )


def _stand_in_blocks(group: Codes) -> bool:
    """Tell whether most rows follow one of their own group, and few groups come up twice."""
    blocks = np.count_nonzero(np.diff(group.values)) + 1
    return bool(blocks <= min(1.5 * group.distinct, len(group.values) / 2))


def _ticks(grid: Grid, column: int) -> bool:
    """Tell whether a column is a clock that moves on steadily. It may start again now and then."""
    named = grid.meanings[column] in (Meaning.CLOCK, Meaning.TICK)
    if grid.holds_words(column):
        cells = grid.read_text(column)
        if not all(map(DATE_OR_TIME.match, cells[:FEWEST_ROWS])):
            return False
        return sum(above < below for above, below in pairwise(cells)) >= 0.9 * len(cells)
    if grid.meanings[column] not in (Meaning.CLOCK, Meaning.TICK, Meaning.OTHER):
        return False
    values = grid.read_numbers(column)
    if not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    if np.mean(steps > 0) < 0.9:
        return False
    usual = np.median(steps)
    counts_up = usual < 10 and (steps > 0).all() and grid.holds_whole_numbers(column)
    if not named and counts_up and values[0] < EPOCH_SECONDS[0]:
        return False  # The rows of any table may be numbered.
    slack = 0.5 if named or values[0] > EPOCH_SECONDS[0] else 0.05
    is_usual = np.abs(steps - usual) <= slack * usual
    # Names such as 100.1, 100.2 and 101.1 jump at each whole number, which a clock does not.
    at_wholes = is_usual[np.diff(np.floor(values)) > 0]
    return bool(is_usual.mean() >= 0.7 and (named or at_wholes.any() or not at_wholes.size))


def _drifts(grid: Grid, column: int, target: int, group: np.ndarray) -> bool:
    """Tell whether a column moves in small steps, by more than its classes and groups explain."""
    values = grid.read_numbers(column)
    if not np.isfinite(values).all():
        return False
    steps, (codes, distinct) = np.diff(values), grid.read_codes(target)
    if distinct <= FEW_CLASSES or grid.holds_words(target):
        group = np.unique(group * distinct + codes, return_inverse=True)[1]
    elif (np.diff(codes) >= 0).all() or (np.diff(codes) <= 0).all():
        return False  # The table was sorted by its target.
    values = values - (np.bincount(group, values) / np.bincount(group))[group]
    steps = steps[group[1:] == group[:-1]]
    moves = steps[steps != 0]
    # A column that the table was sorted by hardly ever turns round.
    if 2 * len(moves) <= len(steps) or not 0.2 < np.mean(moves > 0) < 0.8:
        return False
    return bool(np.square(moves).mean() < MOST_DISORDER * 2 * values.var())
