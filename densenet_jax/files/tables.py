"""Writing CSV files that are safe to open in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

from densenet_jax.files.paths import PathLike
from densenet_jax.files.writing import replace_atomically
from densenet_jax.text import printable

Cells = Sequence[str | float]
FLOAT32_DIGITS = 9  # So many identify a float32.
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


def write_csv(path: PathLike, rows: Iterable[Cells], digits: int = FLOAT32_DIGITS) -> None:
    """Write a table in UTF-8. Text that a spreadsheet would run gets a leading apostrophe.

    Args:
        path: The file to write or replace.
        rows: The header, and then the rows.
        digits: As for `format_number`.
    """
    with replace_atomically(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        csv.writer(text).writerows([_format_cell(cell, digits) for cell in row] for row in rows)
        text.detach()


def format_number(value: float, digits: int = FLOAT32_DIGITS) -> str:
    """Spell a number for a CSV file.

    Args:
        value: Any number.
        digits: The significant digits that it needs. It gets at least nine.

    Returns:
        The number, or an empty cell for NaN. With over nine digits, it has an exponent and keeps
        its trailing zeros, so that `identify` can tell our file from a user's precise values.
    """
    if math.isnan(value):
        return ""
    return f"{value:.{digits - 1}e}" if digits > FLOAT32_DIGITS else f"{value:.{FLOAT32_DIGITS}g}"


def _format_cell(cell: str | float, digits: int) -> str:
    if not isinstance(cell, str):
        return format_number(cell, digits)
    cell = _CONTROL.sub(lambda code: printable(code[0]), cell)
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
