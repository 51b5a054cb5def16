"""All the cells of a table, parsed in one pass and handed out by column."""

import math
import re
import struct
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from densenet_jax.data.examples import list_names
from densenet_jax.data.readers.cells import Table, is_number
from densenet_jax.data.readers.series import LARGEST_FLOAT32
from densenet_jax.data.readers.tables.names import Meaning, read_meaning
from densenet_jax.data.targets import MISSING, TRUTH, parse_number
from densenet_jax.errors import UserError

# An amount with a sign or a unit, such as `<0.5` or `12 kg`. It is a number that needs mending.
AMOUNT = re.compile(r"[<>≤≥~$€£]=? ?[-+]?[\d.,]+|[-+]?[\d.,]+ ?(?!st|nd|rd|th)[^\d\s.,]{1,5}")
MOST_ROWS_NAMED = 5


class Codes(NamedTuple):
    """A column with each different value replaced by a number from 0."""

    values: np.ndarray  # [rows]
    distinct: int


class Grid:
    """The cells of a table. Most are kept only as numbers, since text takes ten times the room.

    Args:
        table: The table.
        as_text: Columns whose text will be needed. Those that hold words are added.
    """

    def __init__(self, table: Table, as_text: Collection[int]) -> None:
        self.table, self.path, self.names = table, table.path, table.names
        self.lines: list[int] = []  # The number of each row's line.
        kept = sorted({*as_text, *_find_word_columns(table.sample)})
        texts, values, pack = [], bytearray(), struct.Struct(f"{table.width}d").pack
        for line, cells in table.read_full_rows():
            self.lines.append(line)
            for column in kept:
                texts.append(cells[column])
                cells[column] = "0"
            try:
                values += pack(*map(float, cells))
            except ValueError:
                values += pack(*map(_parse_cell, cells))
        self._texts = {column: texts[i :: len(kept)] for i, column in enumerate(kept)}
        self._values = np.frombuffer(values).reshape(len(self.lines), table.width)
        self._unparsed = set(kept)
        self._codes: dict[int, Codes] = {}
        self._words: dict[int, bool] = {}

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def meanings(self) -> list[Meaning]:
        """What the name of each column stands for."""
        return [read_meaning(name) for name in self.names]

    def name_columns(self, columns: Sequence[int]) -> str:
        """List columns in a message.

        Args:
            columns: Their positions.

        Returns:
            The first few names, in quotes.
        """
        return list_names([self.names[column] for column in columns])

    def read_text(self, column: int) -> list[str]:
        """Return a column as the file spells it.

        Args:
            column: Its position. Unless its text was kept, the table is split once more.

        Returns:
            A cell for each row.
        """
        if column not in self._texts:
            self._texts[column] = [cells[column] for _, cells in self.table.read_full_rows()]
        return self._texts[column]

    def read_numbers(self, column: int) -> np.ndarray:
        """Return a column as numbers. In one of only true and false, or yes and no, these are 1, 0.

        Args:
            column: Its position.

        Returns:
            float64 [rows], which is not finite where a cell is no number.
        """
        if column in self._unparsed:
            cells = self._texts[column]
            found = {cell: TRUTH.get(cell.lower()) for cell in set(cells)}
            if None in found.values():
                found = {cell: _parse_cell(cell) for cell in found}
            self._values[:, column] = [found[cell] for cell in cells]
            self._unparsed.remove(column)
        return self._values[:, column]

    def read_block(self, columns: Sequence[int]) -> np.ndarray:
        """Return several columns as numbers.

        Args:
            columns: Their positions.

        Returns:
            float64 [rows, columns], as for `read_numbers`.
        """
        for column in self._unparsed.intersection(columns):
            self.read_numbers(column)
        first = columns[0]
        if list(columns) == list(range(first, first + len(columns))):
            return self._values[:, first : first + len(columns)]
        return self._values.take(columns, axis=1)

    def read_codes(self, column: int) -> Codes:
        """Number the different values of a column.

        Args:
            column: Its position.

        Returns:
            The codes, which rise with the values if these are numbers.
        """
        if column not in self._codes:
            if self.holds_words(column):
                seen: dict[str, int] = {}
                codes = np.array([seen.setdefault(cell, len(seen)) for cell in self._texts[column]])
            else:
                codes = np.unique(self.read_numbers(column), return_inverse=True)[1]
            self._codes[column] = Codes(codes, int(codes.max()) + 1)
        return self._codes[column]

    def holds_words(self, column: int) -> bool:
        """Tell remarks, codes, dates and empty columns from measurements, even mistyped ones.

        Args:
            column: Its position.

        Returns:
            Whether under a third of its filled cells are numbers.
        """
        if column not in self._texts:
            return False
        if column not in self._words:
            self._words[column] = not np.isfinite(self.read_numbers(column)).all() and _are_words(
                self._texts[column]
            )
        return self._words[column]

    def holds_whole_numbers(self, column: int) -> bool:
        """Tell whether a column could be numbering things.

        Args:
            column: Its position.

        Returns:
            Whether it holds numbers, and none has a fraction.
        """
        values = self.read_numbers(column)
        fractions = any((np.floor(part) < part).any() for part in (values[:16], values))
        return not fractions and not self.holds_words(column)

    def refuse_bad_cells(self, columns: Sequence[int]) -> None:
        """Refuse gaps, and any other cell that is no number, naming the first and counting all.

        Args:
            columns: The positions of columns that must hold numbers.
        """
        block = self.read_block(columns)
        if block.min() >= -LARGEST_FLOAT32 and block.max() <= LARGEST_FLOAT32:
            return
        bad = ~(np.abs(block) <= LARGEST_FLOAT32)
        rows = np.flatnonzero(bad.any(1))
        line, column = self.lines[rows[0]], columns[bad[rows[0]].argmax()]
        cell = next(cells for at, cells in self.table.read_full_rows() if at == line)[column]
        if cell.lower() in MISSING:
            fault, remedy = f"missing value {cell!r}", "fill it in or remove the row"
        else:
            fault = f"{cell!r} is not a plain number that fits float32"
            remedy = "mend it or remove the row"
        if len(rows) > 1:
            first = ", ".join(str(self.lines[row]) for row in rows[:MOST_ROWS_NAMED])
            more = ", ..." * (len(rows) > MOST_ROWS_NAMED)
            fault += f", and {len(rows):,} rows in all have such cells (rows {first}{more})"
            remedy = "mend them or remove those rows"
        faulty = [columns[position] for position in np.flatnonzero(bad.any(0)).tolist()]
        if len(faulty) <= MOST_ROWS_NAMED and len(faulty) < len(columns):
            without = ",".join(f"!{self.names[each]}" for each in faulty)
            remedy += f", or leave the column out with --inputs '*,{without}'"
        where = f"{self.path}, row {line}, column {self.names[column]!r}"
        raise UserError(f"{where}: {fault}; {remedy}")


def _parse_cell(cell: str) -> float:
    value = parse_number(cell)
    return math.nan if value is None else value


def _find_word_columns(sample: list[list[str]]) -> list[int]:
    """Return the columns in which most of the first rows hold no number."""
    misses: Counter[int] = Counter()
    for cells in sample:
        with suppress(ValueError):
            # Python would read a name such as `309_1` as a number.
            if math.isfinite(sum(map(float, cells))) and "_" not in "".join(cells):
                continue
        misses.update(column for column, cell in enumerate(cells) if parse_number(cell) is None)
    return [column for column, count in misses.items() if 2 * count > len(sample)]


def _are_words(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    filled = filled[:: 1 + len(filled) // 1000]
    numbers = sum(is_number(cell) or AMOUNT.fullmatch(cell) is not None for cell in filled)
    return 3 * numbers < max(1, len(filled))
