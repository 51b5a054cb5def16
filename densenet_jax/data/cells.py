"""A text file as rows of cells, however a person or a spreadsheet saved it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from densenet_jax.data.examples import is_picture
from densenet_jax.data.targets import MISSING, number
from densenet_jax.errors import UserError

MAX_TEXT_BYTES = 4 << 30
ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
SEPARATORS = [",", ";", "\t", "|", " "]
SAMPLE_CHARACTERS = 50_000
SAMPLE_ROWS = 50
COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]  # The line's number, and its cells without trailing empty ones.


def read_lines(path: Path) -> list[str]:
    from charset_normalizer import from_path

    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"{path} is over {MAX_TEXT_BYTES >> 30} GiB of text; save it as .npz")
        text = from_path(path, cp_isolation=ENCODINGS, threshold=1).best()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    if text is None or "\0" in str(text):
        raise UserError(f"{path} is not a text file; save it as CSV in UTF-8")
    return str(text).splitlines(keepends=True)


def column_key(name: str) -> str:
    return " ".join(name.casefold().split())


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    lines: list[str]
    separator: str
    header: tuple[str, ...] = ()
    width: int = 0
    start: int = 1  # The number of the first line of data.
    title_lines: int = 0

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
                if cells:
                    yield line, cells
                line = self.start + reader.line_num
        except csv.Error as error:
            raise UserError(f"{self.path}, row {line}: {error}; look for a stray quote") from error

    def full_rows(self) -> Iterator[Row]:
        """The rows, each with exactly `width` cells and its decimal commas made points."""
        commas = self._has_decimal_commas()
        for line, cells in self.rows():
            if len(cells) > self.width:
                raise UserError(
                    f"{self.path}, row {line} has {len(cells)} cells but the table has "
                    f"{self.width} columns; look for a stray {self.separator!r}"
                )
            cells += [""] * (self.width - len(cells))
            yield line, [_with_point(cell) for cell in cells] if commas else cells

    def _has_decimal_commas(self) -> bool:
        if self.separator == "," and not any('"' in line for line in self.lines):
            return False
        doubtful = None
        for line, cells in self.rows():
            for cell in cells:
                if "," in cell and COMMA_NUMBER.fullmatch(cell):
                    if not THOUSANDS.fullmatch(cell):
                        return True
                    doubtful = doubtful or f"row {line}: the comma in {cell!r}"
        if doubtful:
            raise UserError(
                f"{self.path}, {doubtful} may mark decimals or thousands; "
                "save the table with decimal points and no thousands separators"
            )
        return False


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
    # Of the lines above the data, the fullest is the header and those before it are a title.
    fullness = [min(_filled(cells), usual) for _, cells in rows[:first]]
    top = max(reversed(range(first)), key=fullness.__getitem__, default=first)
    if top == first or 2 * fullness[top] <= usual or _names_columns(rows[first:], expected_names):
        top = first
        if not _names_columns(rows[first:], expected_names):
            width = _commonest([len(cells) for _, cells in rows[first:]])
            return replace(table, width=width, start=rows[first][0], title_lines=first)
    if top + 1 == len(rows):
        raise UserError(f"{path} has a header but no examples")
    header = tuple(rows[top][1])
    return replace(table, header=header, width=len(header), start=rows[top + 1][0], title_lines=top)


def _with_point(cell: str) -> str:
    return cell.replace(",", ".") if COMMA_NUMBER.fullmatch(cell) else cell


def _is_number(cell: str) -> bool:
    return number(_with_point(cell)) is not None


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _commonest(counts: list[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _is_data(cells: list[str], usual: int) -> bool:
    numbers = sum(_is_number(cell) or cell.lower() == "nan" for cell in cells)
    mostly_numbers = 2 * numbers >= _filled(cells) and (numbers > 1 or 2 * _filled(cells) > usual)
    return mostly_numbers or any(map(is_picture, cells))


def _names_columns(rows: list[Row], expected_names: Collection[str]) -> bool:
    """Whether the first row is a header even though it is mostly numbers, wavelengths say."""
    cells, below = rows[0][1], [other for _, other in rows[1:]]
    numbers = [cell for cell in cells if _is_number(cell)]
    if len(numbers) == len(cells) > 3 and cells == list(map(str, range(len(cells)))):
        return True  # As pandas names the columns of a bare array.
    expected = set(map(column_key, expected_names))
    for column, cell in enumerate(cells):
        if _is_number(cell) or cell.lower() in MISSING:
            continue
        values = [other[column] for other in below if column < len(other)]
        if column_key(cell) in expected and cell not in values:
            return True
        if (
            values
            and numbers
            and all(map(_is_number, values))
            and len(set(numbers)) == len(numbers)
        ):
            return True
    return False
