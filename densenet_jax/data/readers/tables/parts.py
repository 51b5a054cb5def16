"""Groups that are a part of each cell, as the patient is in `S01_3`, `P01V2` or `100.1`."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from densenet_jax.data.readers.tables.grid import Codes, Grid
from densenet_jax.data.readers.tables.groups import FEWEST_GROUPS, gives_away, spells_classes
from densenet_jax.data.readers.tables.likeness import Likeness
from densenet_jax.data.readers.tables.names import Meaning
from densenet_jax.data.readers.tables.order import DATE_OR_TIME
from densenet_jax.errors import UserError

MOST_FIELDS = 10
FIRST_NUMBER = r"(\d+)"
NEARLY = 0.8  # Parts with this share of the best one's likeness are as good.


class Part(NamedTuple):
    """A part of a column's cells that may name groups."""

    column: int
    pattern: str  # It finds the part in a cell.
    codes: Codes


def find_shared_parts(
    grid: Grid, columns: Sequence[int], targets: Sequence[int], inputs: Sequence[int]
) -> list[Part]:
    """Find the columns whose cells mostly differ, but have a part that ties rows together.

    Args:
        grid: The table.
        columns: The columns to look at.
        targets: The target columns.
        inputs: The input columns.

    Returns:
        For each such column, the part that makes the widest groups.
    """
    likeness, found = Likeness(grid, targets, inputs), []
    for column in columns:
        if grid.meanings[column] in (Meaning.QUANTITY, Meaning.CLOCK):
            continue
        is_number, scored = not grid.holds_words(column), []
        for part in _list_parts(grid, column):
            codes = part.codes
            is_spread = codes.distinct >= FEWEST_GROUPS and 5 * codes.distinct <= 4 * len(grid)
            if not is_spread or 3 * np.bincount(codes.values).max() > len(grid):
                continue
            if spells_classes(grid, codes, targets):
                continue
            is_plain = not is_number and gives_away(grid, codes, targets)
            if score := float(is_plain) or likeness.measure(codes, column, is_number):
                scored.append((score, part))
        if scored:
            best = max(score for score, _ in scored)
            good = [part for score, part in scored if score >= NEARLY * best]
            found.append(min(good, key=lambda part: part.codes.distinct))
    return found


def _list_parts(grid: Grid, column: int) -> Iterator[Part]:
    """Yield each way to take a part from all cells of a column, unless these mostly repeat."""
    values = grid.read_numbers(column)
    if np.isfinite(values).any():
        # After the point, an id has a small count, whereas a measurement has any digits.
        counts = np.unique(np.round(values[np.isfinite(values)][:1000] % 1, 6))
        is_dotted = 1 < len(counts) <= 30 and np.isfinite(values).all() and values.min() >= 0
        if is_dotted and 2 * grid.read_codes(column).distinct > len(grid):
            wholes, codes = np.unique(np.floor(values), return_inverse=True)
            yield Part(column, FIRST_NUMBER, Codes(codes, len(wholes)))
        if not grid.holds_words(column):
            return
    cells = grid.read_text(column)
    if 2 * len(set(cells)) <= len(cells) or DATE_OR_TIME.match(cells[0]):
        return
    # A sample of this size holds dozens of repeats, if a fifth of all rows repeat a part.
    rows = np.random.default_rng(0).permutation(len(cells))[: 20 * math.isqrt(len(cells))]
    sample, tried = [cells[row] for row in rows], set()
    for pattern in _list_patterns(cells[0]):
        search = re.compile(pattern).search
        found = tuple(match[1] for match in map(search, sample) if match)
        if found in tried or len(found) < len(sample) or len(set(found)) in (1, len(found)):
            continue
        tried.add(found)
        if len(parts := [match[1] for match in map(search, cells) if match]) == len(cells):
            names = sorted(set(parts), key=lambda name: (len(name), name))  # 9 comes before 10.
            places = {name: place for place, name in enumerate(names)}
            yield Part(column, pattern, Codes(np.array([places[x] for x in parts]), len(names)))


def _list_patterns(cell: str) -> list[str]:
    """Return patterns for the starts, fields and numbers of names like this, the plainest first."""
    fields = range(1, min(MOST_FIELDS, len(re.findall("[-_./]", cell))) + 1)
    numbers = range(1, min(MOST_FIELDS, len(re.findall(r"\d+", cell))))
    patterns = [
        "(.+)[-_./]",
        "([^-_./]+)$",
        FIRST_NUMBER,
        r"^(\D*\d+)",
        r"^(\D+)",
        *(f"^((?:[^-_./]*[-_./]){{{count}}})" for count in fields),
        *(f"^(?:[^-_./]*[-_./]){{{count}}}([^-_./]+)" for count in fields),
        *(rf"^((?:\D*\d+\D){{{count}}}\D*\d+)" for count in numbers),
        *(rf"^(?:\D*\d+\D){{{count}}}\D*(\d+)" for count in numbers),
    ]
    matches = ((pattern, re.search(pattern, cell)) for pattern in patterns)
    return [pattern for pattern, match in matches if match and match[1] != cell]


def refuse_shared_parts(grid: Grid, parts: Sequence[Part], is_group: bool) -> None:
    """Ask whether a part of a column's cells names groups.

    Args:
        grid: The table.
        parts: What `find_shared_parts` found.
        is_group: Whether the whole cells are the groups so far.
    """
    if not parts:
        return
    column, pattern, codes = parts[0]
    name, cell = grid.names[column], grid.read_text(column)[0]
    other = f"'{name}:.+' if each whole name is a group" if is_group else "none"
    raise UserError(
        f"{grid.path}: names such as {cell!r} share a part ({re.findall(pattern, cell)[0]!r}, one "
        f"of {codes.distinct:,}), which may be one patient or recording; give --group "
        f"'{name}:{pattern}' to keep the rows of each on one side of the split, or --group {other}"
    )
