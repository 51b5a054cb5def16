"""Series that are written as text: parsing their numbers, and bringing them to one length."""

import math
import struct
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from densenet_jax.data.description import InputFormat
from densenet_jax.data.targets import MISSING, parse_number
from densenet_jax.errors import UserError

MAX_VALUES = 1 << 31
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class StackedSeries(NamedTuple):
    """All the examples of a file, at one length."""

    inputs: np.ndarray  # Float32 [examples, length, channels].
    format: InputFormat
    notes: tuple[str, ...]


def strip_padding(cells: list[str]) -> list[str]:
    """Remove the NaN that pads a short series to the length of the others.

    Args:
        cells: One channel of one example.

    Returns:
        The cells up to the last one that is not NaN.
    """
    end = len(cells)
    while end > 1 and cells[end - 1].strip().lower() == "nan":
        end -= 1
    return cells[:end]


class SeriesBuffer:
    """Collects a file's examples in one buffer. An array for each would waste memory on short rows.

    Args:
        path: The file, for messages.
        columns: The names of a table's input columns, for messages.
    """

    def __init__(self, path: Path, columns: Sequence[str] = ()) -> None:
        self.lines: list[int] = []  # The number of each example's line.
        self._path, self._columns = path, columns
        self._values = bytearray()  # All the numbers, as float32.
        self._channels: list[int] = []  # How many channels each example has.
        self._lengths: list[int] = []  # How many steps each of those channels has.

    def add(self, line: int, channels: Sequence[list[str]]) -> None:
        """Parse one example, and refuse any cell that is not a finite float32.

        Args:
            line: The number of its line.
            channels: The cells of each of its channels.
        """
        for cells in channels:
            try:
                values = list(map(float, cells))
                self._values += struct.pack(f"={len(values)}f", *values)
            except (ValueError, OverflowError):
                raise self._describe_bad_cell(line, cells) from None
            if not math.isfinite(sum(values)):
                raise self._describe_bad_cell(line, cells)
            self._lengths.append(len(values))
        self._channels.append(len(channels))
        self.lines.append(line)

    def stack(self, format: InputFormat | None, equal: bool = False) -> StackedSeries:
        """Make one array of the examples.

        Args:
            format: The format to match. With None, unequal series are resampled to the longest.
            equal: Whether to refuse unequal series, because the file declares them equal.

        Returns:
            The examples, their format, and a note if any were resampled.
        """
        lengths = Counter(self._lengths)
        if format is None:
            stretch = len(lengths) > 1 and not equal
            length = max(lengths) if stretch else lengths.most_common(1)[0][0]
            format = InputFormat((length, self._channels[0]), stretch=stretch, pixels=False)
        self._check_fit(format)
        length, channels = format.shape
        values = np.frombuffer(self._values, np.float32)
        notes: tuple[str, ...] = ()
        if set(lengths) != {length}:
            values = _resample(values, self._lengths, length)
            steps = f"{min(lengths)} to {max(lengths)} steps"
            notes = (f"{self._path}: series of {steps} are resampled to {length}",)
        stacked = values.reshape(-1, channels, length).transpose(0, 2, 1)
        return StackedSeries(np.ascontiguousarray(stacked), format, notes)

    def _check_fit(self, format: InputFormat) -> None:
        path, lines = self._path, self.lines
        if len(format.shape) != 2:
            raise UserError(f"{path} holds series, but inputs of shape {format.shape} are needed")
        length, channels = format.shape
        if len(lines) * length * channels > MAX_VALUES:
            raise UserError(f"{path} makes over {MAX_VALUES:,} values; shorten its longest series")
        for line, count in zip(lines, self._channels, strict=True):
            if count != channels:
                raise UserError(f"{path}, row {line} has {count} channels, not {channels}")
        for index, count in enumerate(() if format.stretch else self._lengths):
            if count != length:
                line = lines[index // channels]
                raise UserError(f"{path}, row {line} has {count} input values, not {length}")

    def _describe_bad_cell(self, line: int, cells: list[str]) -> UserError:
        values = enumerate(map(parse_number, cells))
        index = next(i for i, value in values if value is None or abs(value) > LARGEST_FLOAT32)
        column = f"column {self._columns[index]!r}" if self._columns else f"value {index + 1}"
        where, cell = f"{self._path}, row {line}, {column}", cells[index].strip()
        if cell.lower() in MISSING:
            return UserError(f"{where}: missing value {cell!r}; fill it in or remove the row")
        return UserError(
            f"{where}: {cell!r} is not a plain number that fits float32; "
            "mend it, or remove the column if it is no input"
        )


def _resample(values: np.ndarray, lengths: list[int], length: int) -> np.ndarray:
    """Resample series of `lengths`, which follow each other in `values`, to [series, length]."""
    resampled = np.empty((len(lengths), length), np.float32)
    for row, series in enumerate(np.split(values, np.cumsum(lengths[:-1], dtype=int))):
        places = np.linspace(0, len(series) - 1, length)
        resampled[row] = np.interp(places, np.arange(len(series)), series)
    return resampled
