"""Series written as text: their numbers, and one length for all of them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from densenet_jax.data.preprocessing import InputFormat
from densenet_jax.data.targets import MISSING, number
from densenet_jax.errors import UserError

MAX_VALUES = 1 << 31
LARGEST = float(np.finfo(np.float32).max)


def without_padding(cells: list[str]) -> list[str]:
    end = len(cells)
    while end > 1 and cells[end - 1].lower() == "nan":
        end -= 1
    return cells[:end]


def parse_series(cells: list[str], place: str, columns: Sequence[str] = ()) -> np.ndarray:
    """Finite float32 [cells], or an error that names the first cell that is not."""
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        values = np.array([number(cell) for cell in cells], np.float64)
    fits = np.abs(values) <= LARGEST
    if fits.all():
        return values.astype(np.float32)
    index = int(fits.argmin())
    where = f"{place}, column {columns[index]!r}" if columns else f"{place}, value {index + 1}"
    if cells[index].lower() in MISSING:
        raise UserError(f"{where}: missing value {cells[index]!r}; fill it in or remove the row")
    raise UserError(
        f"{where}: {cells[index]!r} is not a plain number that fits float32; "
        "mend it, or remove the column if it is no input"
    )


def stack_series(
    series: list[list[np.ndarray]],
    path: Path,
    lines: list[int],
    format: InputFormat | None,
    equal: bool = False,
) -> tuple[np.ndarray, InputFormat, tuple[str, ...]]:
    """Float32 [examples, length, channels] of each example's channels; its format; notes.

    Unequal series are stretched to the longest, unless they were declared `equal`.
    """
    lengths = Counter(len(channel) for example in series for channel in example)
    if format is None:
        stretch = len(lengths) > 1 and not equal
        length = max(lengths) if stretch else lengths.most_common(1)[0][0]
        format = InputFormat((length, len(series[0])), stretch=stretch, pixels=False)
    if len(format.shape) != 2:
        raise UserError(f"{path} holds series, but inputs of shape {format.shape} are needed")
    length, channels = format.shape
    if len(series) * length * channels > MAX_VALUES:
        raise UserError(f"{path} makes more than {MAX_VALUES:,} values; shorten its longest series")
    stacked = np.empty((len(series), length, channels), np.float32)
    for row, (example, line) in enumerate(zip(series, lines, strict=True)):
        if len(example) != channels:
            raise UserError(f"{path}, row {line} has {len(example)} channels, not {channels}")
        for channel, values in enumerate(example):
            if len(values) == length:
                stacked[row, :, channel] = values
            elif format.stretch:
                places = np.linspace(0, len(values) - 1, length)
                stacked[row, :, channel] = np.interp(places, np.arange(len(values)), values)
            else:
                raise UserError(f"{path}, row {line} has {len(values)} input values, not {length}")
    note = f"{path}: series of {min(lengths)} to {max(lengths)} steps are resampled to {length}"
    return stacked, format, (note,) if set(lengths) != {length} else ()
