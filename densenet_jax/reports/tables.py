"""CSV files for spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from densenet_jax.files import PathLike, replacing

Row = Sequence[str | float]
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


def write_csv(path: PathLike, rows: Iterable[Row]) -> None:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        csv.writer(text).writerows([_inert(cell) for cell in row] for row in rows)
        text.detach()


def _inert(cell: str | float) -> str:
    if not isinstance(cell, str):
        return f"{cell:.9g}"
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
