"""Splitting a text file into rows of cells, however a person or a spreadsheet saved it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from densenet_jax.data.columns import normalize_name
from densenet_jax.data.examples import is_picture
from densenet_jax.data.targets import MISSING, parse_number
from densenet_jax.errors import UserError

MAX_TEXT_BYTES = 4 << 30
MAX_LABEL_CHARACTERS = 1_000
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
SEPARATORS = [",", ";", "\t", "|", " "]
SAMPLE_CHARACTERS = 50_000
SAMPLE_ROWS = 50
COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
QUOTED_COMMA_NUMBER = re.compile(rf'"\s*{COMMA_NUMBER.pattern}\s*"')
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
GROUPED_NUMBER = re.compile(r"[-+(]?\d{1,3}([,.'\s]\d{3})*([,.]\d+)?[-)%]?")
TYPESET_MINUS = re.compile(r"\N{MINUS SIGN}(?=\d)")
TOTALS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})

NumberedCells = tuple[int, list[str]]  # The number of a row's line, and the row's cells.


def read_lines(path: Path) -> list[str]:
    """Read a text file in UTF-8, UTF-16 or Windows-1252.

    Args:
        path: The file.

    Returns:
        Its lines with their endings. A typeset minus before a digit becomes a plain one.
    """
    import chardet  # Slow to import.

    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"{path} is over {MAX_TEXT_BYTES >> 30} GiB of text; save it as .npz")
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    # The whole file is examined, since its only accented letter may be its last. The line ends
    # keep chardet from taking such a letter for the start of a UTF-8 sequence that was cut off.
    encoding = chardet.detect(
        content + b"\n\n", max_bytes=MAX_TEXT_BYTES, include_encodings=ENCODINGS
    )["encoding"]
    text = None
    with suppress(UnicodeError):
        text = encoding and content.decode(encoding)
    if text is None or "\0" in text:
        raise UserError(f"{path} is not a text file; save it as CSV in UTF-8")
    return TYPESET_MINUS.sub("-", text).splitlines(keepends=True)


def stack_labels(labels: list[str], path: Path, lines: list[int]) -> np.ndarray:
    """Put a file's labels into one array.

    Every entry of the array takes the room of the longest, so a very long label is refused.

    Args:
        labels: The target cells of all rows, one row after another.
        path: The file, for messages.
        lines: The number of each row's line.

    Returns:
        Text [rows, target columns].
    """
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
    """The lines of a text file, and how they are laid out as a table."""

    path: Path
    lines: list[str]
    separator: str
    header: tuple[str, ...] = ()  # Empty if the table has none.
    width: int = 0  # The number of columns.
    start: int = 1  # The number of the first line of data.
    title_lines: int = 0  # How many lines above the header or the data were skipped.

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The header's names, or else the columns' numbers from 1."""
        return self.header or tuple(map(str, range(1, self.width + 1)))

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The names, spelled for comparing."""
        return tuple(map(normalize_name, self.header)) or self.names

    def read_rows(self) -> Iterator[NumberedCells]:
        """Split the lines of data into cells. These take much memory, so they are not kept.

        Yields:
            Each row that is not blank, without the empty cells at its end.
        """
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
        """Tell whether a quoted cell holds what looks like a whole row, as after a stray quote."""
        return any(
            0 < self.width - 1 <= cell.partition("\n")[2].count(self.separator) for cell in cells
        )

    def read_full_rows(self) -> Iterator[NumberedCells]:
        """Split the lines of data into cells, and refuse a row that is too long or holds totals.

        Yields:
            Each row with exactly `width` cells, and with points in place of decimal commas.
        """
        commas = self._has_decimal_commas
        totals = []
        for line, cells in self.read_rows():
            if len(cells) > self.width:
                raise UserError(
                    f"{self.path}, row {line} has {len(cells)} cells but the table has "
                    f"{self.width} columns; look for a stray {self.separator!r}"
                )
            if cells[0].lower().rstrip(":") in TOTALS:
                totals.append(line)
            cells += [""] * (self.width - len(cells))
            yield line, [_use_decimal_point(cell) for cell in cells] if commas else cells
        if totals == [line]:
            raise UserError(f"{self.path}, row {line} sums up the rows above it; remove it")

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether the numbers have decimal commas. A table that leaves this in doubt is refused."""
        if self.separator == "," and not any(map(QUOTED_COMMA_NUMBER.search, self.lines)):
            return False
        # "1,5" must be a decimal, but "1,500" may not be. If commas are decimals, then "1.500" is
        # the doubtful one.
        certain = any(
            COMMA_NUMBER.fullmatch(cell) and not THOUSANDS.fullmatch(cell)
            for _, cell in self._find_cells_with(",")
        )
        mark = "." if certain else ","
        for line, cell in self._find_cells_with(mark):
            if THOUSANDS.fullmatch(cell):
                raise UserError(
                    f"{self.path}, row {line}: the {mark!r} in {cell!r} may mark decimals or "
                    "thousands; save the table with decimal points and no thousands separators"
                )
        return certain

    def _find_cells_with(self, mark: str) -> Iterator[tuple[int, str]]:
        if any(mark in line for line in islice(self.lines, self.start - 1, None)):
            yield from (
                (line, cell) for line, cells in self.read_rows() for cell in cells if mark in cell
            )


def read_table(path: Path, expected_names: Collection[str]) -> Table:
    """Read a text file, and find its separator, any header, and its first row of data.

    Args:
        path: The file.
        expected_names: Names that a header is likely to hold, such as the target's.

    Returns:
        The table.
    """
    import clevercsv  # Slow to import.

    lines = read_lines(path)
    sample = "".join(lines[:SAMPLE_ROWS])[:SAMPLE_CHARACTERS]
    dialect = clevercsv.Sniffer().sniff(sample, SEPARATORS) if sample.strip() else None
    table = Table(path, lines, (dialect and dialect.delimiter) or ",")
    rows = list(islice(table.read_rows(), SAMPLE_ROWS))
    usual = _find_commonest([_count_filled(cells) for _, cells in rows])
    first = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells, usual)), None)
    if first is None:
        raise UserError(
            f"{path} has no rows of numbers or of picture files; give one example a row, "
            "its cells separated by commas, semicolons or tabs"
        )
    top = _find_header([cells for _, cells in rows], first, usual, expected_names)
    if top is None:
        width = _find_commonest([len(cells) for _, cells in rows[first:]])
        return replace(table, width=width, start=rows[first][0], title_lines=first)
    if top + 1 == len(rows):
        raise UserError(f"{path} has a header but no examples")
    header = tuple(rows[top][1])
    return replace(table, header=header, width=len(header), start=rows[top + 1][0], title_lines=top)


def _use_decimal_point(cell: str) -> str:
    return cell.replace(",", ".") if "," in cell and COMMA_NUMBER.fullmatch(cell) else cell


def _is_number(cell: str) -> bool:
    """Tell a number in any spelling. One that is refused later still marks its row as data."""
    return (
        parse_number(_use_decimal_point(cell)) is not None
        or GROUPED_NUMBER.fullmatch(cell) is not None
    )


def _count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _find_commonest(counts: list[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _is_data(cells: list[str], usual: int) -> bool:
    """Tell a row of data from a title or header. Most rows have `usual` filled cells."""
    numbers = sum(_is_number(cell) or cell.lower() == "nan" for cell in cells)
    mostly_numbers = 2 * numbers >= _count_filled(cells) and (
        numbers > 1 or 2 * _count_filled(cells) > usual
    )
    return mostly_numbers or any(map(is_picture, cells))


def _find_header(
    rows: list[list[str]], first: int, usual: int, expected_names: Collection[str]
) -> int | None:
    """Return the header's position in `rows`, if any. The data seems to start at row `first`."""
    # That row may itself be the header, if it has numbers (wavelengths, say) and a target's name.
    cells, below = rows[first], rows[first + 1 :]
    words = {
        column: [other[column] for other in below if column < len(other)]
        for column, cell in enumerate(cells)
        if not _is_number(cell) and cell.lower() not in MISSING
    }
    expected = set(map(normalize_name, expected_names))
    named_above = any(normalize_name(cell) in expected for other in rows[:first] for cell in other)
    named = (normalize_name(cells[i]) in expected and cells[i] not in words[i] for i in words)
    if any(named) and not named_above:
        return first
    # Otherwise the header is the fullest line above it, and the lines before that are a title.
    fullness = [min(_count_filled(other), usual) for other in rows[:first]]
    if fullness and 2 * max(fullness) > usual:
        return max(reversed(range(first)), key=fullness.__getitem__)
    # With no such line, the row is still a header if it has a word above a column of numbers at
    # either end, or if it counts 0, 1, 2, ..., which is how pandas names unnamed columns.
    ends = [words[column] for column in (0, len(cells) - 1) if words.get(column)]
    word_over_numbers = any(all(map(_is_number, values)) for values in ends)
    counts_up = len(cells) > 3 and cells == list(map(str, range(len(cells))))
    return first if word_over_numbers or counts_up else None
