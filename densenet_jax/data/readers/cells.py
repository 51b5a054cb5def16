"""Splitting a text file into rows of cells, however a person or a spreadsheet saved it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from densenet_jax.data.columns import FEWEST_STEPS, normalize_name
from densenet_jax.data.examples import is_picture, list_names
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
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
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

    @cached_property
    def sample(self) -> list[list[str]]:
        """The cells of the first rows of data."""
        return [cells for _, cells in islice(self.read_full_rows(), SAMPLE_ROWS)]

    def find_columns(self, wanted: Sequence[str]) -> list[int | None]:
        """Look columns up by name, in any letter case, and refuse a name that several have.

        Args:
            wanted: The names.

        Returns:
            The position of each, or None where it is missing.
        """
        if not wanted:
            return []
        exact = {name: column for column, name in enumerate(self.names)}
        alike = {key: column for column, key in enumerate(self.keys)}
        exact_counts, alike_counts = Counter(self.names), Counter(self.keys)
        for name in wanted:
            if (exact_counts[name] or alike_counts[normalize_name(name)]) > 1:
                raise UserError(f"{self.path} has several columns named {name!r}; rename them")
        return [exact.get(name, alike.get(normalize_name(name))) for name in wanted]

    def require_columns(self, wanted: Sequence[str], remedy: str) -> list[int]:
        """Look columns up by name, and refuse any that is missing.

        Args:
            wanted: The names.
            remedy: What the refusal advises.

        Returns:
            The position of each.
        """
        found = self.find_columns(wanted)
        if missing := [name for name, column in zip(wanted, found, strict=True) if column is None]:
            raise UserError(
                f"{self.path} has no column {list_names(missing)} "
                f"(it has {list_names(self.names)}); {remedy}"
            )
        return [column for column in found if column is not None]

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
    lines = read_lines(path)
    filled = [line.rstrip() for line in lines[:SAMPLE_ROWS] if line.strip()]
    if all(line.endswith(";") and line.count(";") == 1 < line.count(",") for line in filled):
        lines = [line.rstrip().removesuffix(";") + "\n" for line in lines]  # As loggers end them.
    table = Table(path, lines, _find_separator(lines))
    rows = list(islice(table.read_rows(), SAMPLE_ROWS))
    sample = _Sample([cells for _, cells in rows], set(map(normalize_name, expected_names)))
    first = sample.find_data()
    if first is None:
        raise UserError(
            f"{path} has no rows of numbers or of picture files; give one example a row, "
            "its cells separated by commas, semicolons or tabs"
        )
    top = sample.find_header(first)
    if top is None:
        width = _find_commonest([len(cells) for _, cells in rows[first:]])
        return replace(table, width=width, start=rows[first][0], title_lines=first)
    if top + 1 == len(rows):
        raise UserError(f"{path} has a header but no examples")
    header = tuple(rows[top][1])
    return replace(table, header=header, width=len(header), start=rows[top + 1][0], title_lines=top)


def _use_decimal_point(cell: str) -> str:
    return cell.replace(",", ".") if "," in cell and COMMA_NUMBER.fullmatch(cell) else cell


def _find_separator(lines: list[str]) -> str:
    import clevercsv  # Slow to import.

    sample = "".join(lines[:SAMPLE_ROWS])[:SAMPLE_CHARACTERS]
    separators = [mark for mark in SEPARATORS if not _lies_within_cells(mark, sample)]
    dialect = clevercsv.Sniffer().sniff(sample, separators) if sample.strip() else None
    return (dialect and dialect.delimiter) or ","


def _lies_within_cells(mark: str, sample: str) -> bool:
    """Tell whether bars or spaces are part of labels, as in `1.png,Edema|Mass`."""
    lines = [line for line in sample.splitlines() if mark in line] if mark in "| " else []
    return any(
        all(other in line for line in lines)
        and any(other in part and not is_number(part.strip()) for part in lines[-1].split(mark))
        for other in (",;" if mark == " " else ",;\t") * bool(lines)
    )


def is_number(cell: str) -> bool:
    """Tell a number in any spelling. One that is refused later still marks its row as data.

    Args:
        cell: Its text.

    Returns:
        Whether it is a number, perhaps with a decimal comma or thousands separators.
    """
    return (
        parse_number(_use_decimal_point(cell)) is not None
        or GROUPED_NUMBER.fullmatch(cell) is not None
    )


def _count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _find_commonest(counts: list[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _is_gap(cell: str) -> bool:
    return bool(cell) and (cell.lower() in MISSING or bool(SPREADSHEET_ERROR.fullmatch(cell)))


class _Sample:
    """The first rows of a file, among which are any title and header.

    Args:
        rows: Their cells.
        expected: Names that a header is likely to hold, spelled for comparing.
    """

    def __init__(self, rows: list[list[str]], expected: Collection[str]) -> None:
        self._rows, self._expected = rows, expected
        self._usual = _find_commonest(list(map(_count_filled, rows)))  # Filled cells in most rows.
        # Whether a column holds numbers is judged by the last rows, which are surely data.
        last = [cells for cells in rows if self._is_full(cells)][1:][-5:] or rows
        votes = Counter(i for cells in last for i, cell in enumerate(cells) if is_number(cell))
        self._numeric = [column for column, count in votes.items() if 2 * count >= len(last)]

    def find_data(self) -> int | None:
        """Find where the data starts.

        Returns:
            The position of its first row, even if that has bad cells. None if there is no data.
        """
        rows = self._rows
        first = next((i for i, cells in enumerate(rows) if self._is_data(cells)), None)
        if first is None:  # A table of only words may list pictures by names without an ending.
            full = [i for i, cells in enumerate(rows) if self._is_full(cells) and len(cells) > 1]
            if len(full) < 2:
                return None
            first = full[1]
        while first and self._is_damaged(first - 1):
            first -= 1
        return first

    def find_header(self, first: int) -> int | None:
        """Find the header.

        Args:
            first: What `find_data` returned.

        Returns:
            The header's position, or None.
        """
        # The first row may itself be the header, if it has numbers (wavelengths, say) for names.
        cells, above = self._rows[first], range(first)
        if self._has_expected_name(first) and not any(map(self._has_expected_name, above)):
            return first
        # Otherwise the header is the fullest line above it, and the lines before that are a title.
        if full := [row for row in above if self._is_full(self._rows[row])]:
            return max(reversed(full), key=self._rank_header)
        # With no such line, the row is still a header if it counts 0, 1, 2, ..., which is how
        # pandas names unnamed columns, or has a word at one end of rising or falling numbers.
        if len(cells) > 3 and cells == list(map(str, range(len(cells)))):
            return first
        values = [parse_number(_use_decimal_point(cell)) for cell in cells]
        steps = {np.sign(b - a) for a, b in pairwise(x for x in values if x is not None)}
        is_axis = steps in ({1}, {-1}) and len(values) - values.count(None) >= FEWEST_STEPS
        ends = {0, len(cells) - 1}.intersection(self._numeric)
        named = any(not is_number(cells[end]) and not _is_gap(cells[end]) for end in ends)
        return first if is_axis and named else None

    def _is_full(self, cells: list[str]) -> bool:
        return 2 * _count_filled(cells) > self._usual

    def _rank_header(self, row: int) -> tuple[int, bool]:
        return min(_count_filled(self._rows[row]), self._usual), self._has_expected_name(row)

    def _is_data(self, cells: list[str]) -> bool:
        """Tell a row of data, which has numbers where the others do, from a title or header."""
        own = [cells[column] for column in self._numeric if column < len(cells) and cells[column]]
        numbers = sum(is_number(cell) or cell.lower() == "nan" for cell in own)
        mostly_numbers = 2 * numbers >= max(1, len(own)) and (numbers > 1 or self._is_full(cells))
        return mostly_numbers or any(map(is_picture, cells))

    def _is_damaged(self, row: int) -> bool:
        """Tell a row of data that lacks its numbers: it has gaps, or a value of the rows below."""
        cells = self._rows[row]
        if not self._is_full(cells) or self._has_expected_name(row):
            return False
        own = [cells[column] for column in self._numeric if column < len(cells)]
        if sum(map(_is_gap, own)) > len(own) / 3:
            return True
        below = [other for other in self._rows[row + 1 :] if other != cells]
        return any(
            cell and cell == other and (column in self._numeric) == is_number(cell)
            for others in below
            for column, (cell, other) in enumerate(zip(cells, others, strict=False))
        )

    def _has_expected_name(self, row: int) -> bool:
        """Tell whether a row has a word that a header would, which is not also a value below it."""
        cells = self._rows[row]
        return any(
            normalize_name(cell) in self._expected
            and not is_number(cell)
            and cell.lower() not in MISSING
            and all(o == cells or o[column : column + 1] != [cell] for o in self._rows[row + 1 :])
            for column, cell in enumerate(cells)
        )
