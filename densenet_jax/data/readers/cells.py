"""A text file as rows of cells, however a person or a spreadsheet saved it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from densenet_jax.data.columns import column_key
from densenet_jax.data.examples import is_picture
from densenet_jax.data.targets import MISSING, number
from densenet_jax.errors import UserError

MAX_TEXT_BYTES = 4 << 30
MAX_LABEL_CHARACTERS = 1_000
ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
SEPARATORS = [",", ";", "\t", "|", " "]
SAMPLE_CHARACTERS = 50_000
SAMPLE_ROWS = 50
COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
QUOTED_COMMA_NUMBER = re.compile(rf'"\s*{COMMA_NUMBER.pattern}\s*"')
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
GROUPED_NUMBER = re.compile(r"[-+(]?\d{1,3}([,.'\s]\d{3})*([,.]\d+)?[-)%]?")
TYPESET_MINUS = re.compile(r"\N{MINUS SIGN}(?=\d)")
TOTALS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})

Row = tuple[int, list[str]]  # The line's number, and its cells without trailing empty ones.


def read_lines(path: Path) -> list[str]:
    from charset_normalizer import from_path

    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"{path} is over {MAX_TEXT_BYTES >> 30} GiB of text; save it as .npz")
        readings = from_path(path, cp_isolation=ENCODINGS, threshold=1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    # Valid UTF-8 is no accident, though with few words another reading may score better.
    text = min(readings, key=lambda each: each.encoding != "utf_8", default=None)
    if text is None or "\0" in str(text):
        raise UserError(f"{path} is not a text file; save it as CSV in UTF-8")
    return TYPESET_MINUS.sub("-", str(text)).splitlines(keepends=True)


def label_array(labels: list[str], path: Path, lines: list[int]) -> np.ndarray:
    """Text [lines, columns]. Every entry takes the room of the longest, hence the limit."""
    columns = len(labels) // len(lines)
    for index, label in enumerate(labels):
        if len(label) > MAX_LABEL_CHARACTERS:
            raise UserError(
                f"{path}, row {lines[index // columns]}: the target is over "
                f"{MAX_LABEL_CHARACTERS:,} characters; check the separators and --target"
            )
    return np.array(labels, str).reshape(len(lines), columns)


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    lines: list[str]
    separator: str
    header: tuple[str, ...] = ()
    width: int = 0
    start: int = 1  # The number of the first line of data.
    title_lines: int = 0

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The header, or else the columns' numbers."""
        return self.header or tuple(map(str, range(1, self.width + 1)))

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The names, as they are compared."""
        return tuple(map(column_key, self.header)) or self.names

    def rows(self) -> Iterator[Row]:
        """The rows of data that are not blank. Cells are made afresh, as they outweigh the text."""
        lines = self.lines[self.start - 1 :]
        if self.separator == " ":
            lines = [line.replace("\t", " ") for line in lines]
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        line = self.start
        try:
            for row in reader:
                cells = list(map(str.strip, row))
                while cells and not cells[-1]:
                    cells.pop()
                if self.start + reader.line_num > line + 1 and self._swallows_a_row(cells):
                    raise csv.Error("one cell runs over the rows below")
                if cells:
                    yield line, cells
                line = self.start + reader.line_num
        except csv.Error as error:
            raise UserError(f"{self.path}, row {line}: {error}; look for a stray quote") from error

    def _swallows_a_row(self, cells: list[str]) -> bool:
        return any(
            0 < self.width - 1 <= cell.partition("\n")[2].count(self.separator) for cell in cells
        )

    def full_rows(self) -> Iterator[Row]:
        """The rows, each with exactly `width` cells and its decimal commas made points."""
        commas = self._has_decimal_commas
        totals = []
        for line, cells in self.rows():
            if len(cells) > self.width:
                raise UserError(
                    f"{self.path}, row {line} has {len(cells)} cells but the table has "
                    f"{self.width} columns; look for a stray {self.separator!r}"
                )
            if cells[0].lower().rstrip(":") in TOTALS:
                totals.append(line)
            cells += [""] * (self.width - len(cells))
            yield line, [_with_point(cell) for cell in cells] if commas else cells
        if totals == [line]:
            raise UserError(f"{self.path}, row {line} sums up the rows above it; remove it")

    @cached_property
    def _has_decimal_commas(self) -> bool:
        if self.separator == "," and not any(map(QUOTED_COMMA_NUMBER.search, self.lines)):
            return False
        certain = any(
            COMMA_NUMBER.fullmatch(cell) and not THOUSANDS.fullmatch(cell)
            for _, cell in self._cells_with(",")
        )
        mark = "." if certain else ","
        for line, cell in self._cells_with(mark):
            if THOUSANDS.fullmatch(cell):
                raise UserError(
                    f"{self.path}, row {line}: the {mark!r} in {cell!r} may mark decimals or "
                    "thousands; save the table with decimal points and no thousands separators"
                )
        return certain

    def _cells_with(self, mark: str) -> Iterator[tuple[int, str]]:
        if any(mark in line for line in islice(self.lines, self.start - 1, None)):
            yield from (
                (line, cell) for line, cells in self.rows() for cell in cells if mark in cell
            )


def read_table(path: Path, expected_names: Collection[str]) -> Table:
    """Find the separator, the header if there is one, and where the data starts."""
    import clevercsv

    lines = read_lines(path)
    sample = "".join(lines[:SAMPLE_ROWS])[:SAMPLE_CHARACTERS]
    dialect = clevercsv.Sniffer().sniff(sample, SEPARATORS) if sample.strip() else None
    table = Table(path, lines, (dialect and dialect.delimiter) or ",")
    rows = list(islice(table.rows(), SAMPLE_ROWS))
    usual = _commonest([_filled(cells) for _, cells in rows])
    first = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells, usual)), None)
    if first is None:
        raise UserError(
            f"{path} has no rows of numbers or of picture files; give one example a row, "
            "its cells separated by commas, semicolons or tabs"
        )
    top = _header_row([cells for _, cells in rows], first, usual, expected_names)
    if top is None:
        width = _commonest([len(cells) for _, cells in rows[first:]])
        return replace(table, width=width, start=rows[first][0], title_lines=first)
    if top + 1 == len(rows):
        raise UserError(f"{path} has a header but no examples")
    header = tuple(rows[top][1])
    return replace(table, header=header, width=len(header), start=rows[top + 1][0], title_lines=top)


def _with_point(cell: str) -> str:
    return cell.replace(",", ".") if "," in cell and COMMA_NUMBER.fullmatch(cell) else cell


def _is_number(cell: str) -> bool:
    """Also true of numbers that we go on to refuse, whose row is data all the same."""
    return number(_with_point(cell)) is not None or GROUPED_NUMBER.fullmatch(cell) is not None


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _commonest(counts: list[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _is_data(cells: list[str], usual: int) -> bool:
    numbers = sum(_is_number(cell) or cell.lower() == "nan" for cell in cells)
    mostly_numbers = 2 * numbers >= _filled(cells) and (numbers > 1 or 2 * _filled(cells) > usual)
    return mostly_numbers or any(map(is_picture, cells))


def _header_row(
    rows: list[list[str]], first: int, usual: int, expected_names: Collection[str]
) -> int | None:
    """The header's place, given that of the `first` row that looks like data."""
    # That row may itself be a header of numbers, such as wavelengths, and a target's name.
    cells, below = rows[first], rows[first + 1 :]
    words = {
        column: [other[column] for other in below if column < len(other)]
        for column, cell in enumerate(cells)
        if not _is_number(cell) and cell.lower() not in MISSING
    }
    expected = set(map(column_key, expected_names))
    named_above = any(column_key(cell) in expected for other in rows[:first] for cell in other)
    named = (column_key(cells[i]) in expected and cells[i] not in words[i] for i in words)
    if any(named) and not named_above:
        return first
    # Otherwise it is the fullest line above, and those before it are a title.
    fullness = [min(_filled(other), usual) for other in rows[:first]]
    if fullness and 2 * max(fullness) > usual:
        return max(reversed(range(first)), key=fullness.__getitem__)
    ends = [words[column] for column in (0, len(cells) - 1) if words.get(column)]
    word_over_numbers = any(all(map(_is_number, values)) for values in ends)
    counted = len(cells) > 3 and cells == list(map(str, range(len(cells))))  # As pandas does.
    return first if word_over_numbers or counted else None
