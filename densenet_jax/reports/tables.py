"""CSV files for spreadsheets."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

from densenet_jax.files.paths import PathLike
from densenet_jax.files.writing import replace_atomically
from densenet_jax.text import printable

Cells = Sequence[str | float]
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


def write_csv(path: PathLike, rows: Iterable[Cells]) -> None:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    with replace_atomically(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        csv.writer(text).writerows([_inert(cell) for cell in row] for row in rows)
        text.detach()


def _inert(cell: str | float) -> str:
    if not isinstance(cell, str):
        return "" if math.isnan(cell) else f"{cell:.9g}"
    cell = _CONTROL.sub(lambda code: printable(code[0]), cell)
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
