"""Series written as text: their numbers, and one length for all of them."""

import math
import struct
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from densenet_jax.data.description import InputFormat
from densenet_jax.data.targets import MISSING, number
from densenet_jax.errors import UserError

MAX_VALUES = 1 << 31
LARGEST = float(np.finfo(np.float32).max)


def without_padding(cells: list[str]) -> list[str]:
    end = len(cells)
    while end > 1 and cells[end - 1].strip().lower() == "nan":
        end -= 1
    return cells[:end]


class Series:
    """A file's examples, collected in one buffer: an array each would outweigh short rows."""

    def __init__(self, path: Path, columns: Sequence[str] = ()) -> None:
        self.lines: list[int] = []  # Each example's.
        self._path, self._columns = path, columns
        self._values = bytearray()  # Float32.
        self._channels: list[int] = []  # Of each example.
        self._lengths: list[int] = []  # Of each channel.

    def add(self, line: int, channels: Sequence[list[str]]) -> None:
        """The example on `line`, every cell of which must be a finite float32."""
        for cells in channels:
            try:
                values = list(map(float, cells))
                self._values += struct.pack(f"={len(values)}f", *values)
            except (ValueError, OverflowError):
                raise self._bad_cell(line, cells) from None
            if not math.isfinite(sum(values)):
                raise self._bad_cell(line, cells)
            self._lengths.append(len(values))
        self._channels.append(len(channels))
        self.lines.append(line)

    def stacked(
        self, format: InputFormat | None, equal: bool = False
    ) -> tuple[np.ndarray, InputFormat, tuple[str, ...]]:
        """Float32 [examples, length, channels]; its format; notes.

        Unequal series are stretched to the longest, unless they were declared `equal`.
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
            values = _resampled(values, self._lengths, length)
            steps = f"{min(lengths)} to {max(lengths)} steps"
            notes = (f"{self._path}: series of {steps} are resampled to {length}",)
        stacked = values.reshape(-1, channels, length).transpose(0, 2, 1)
        return np.ascontiguousarray(stacked), format, notes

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

    def _bad_cell(self, line: int, cells: list[str]) -> UserError:
        values = map(number, cells)
        index = next(i for i, value in enumerate(values) if value is None or abs(value) > LARGEST)
        column = f"column {self._columns[index]!r}" if self._columns else f"value {index + 1}"
        where, cell = f"{self._path}, row {line}, {column}", cells[index].strip()
        if cell.lower() in MISSING:
            return UserError(f"{where}: missing value {cell!r}; fill it in or remove the row")
        return UserError(
            f"{where}: {cell!r} is not a plain number that fits float32; "
            "mend it, or remove the column if it is no input"
        )


def _resampled(values: np.ndarray, lengths: list[int], length: int) -> np.ndarray:
    """[series, length], of series of `lengths` that follow each other in `values`."""
    resampled = np.empty((len(lengths), length), np.float32)
    for row, series in enumerate(np.split(values, np.cumsum(lengths[:-1], dtype=int))):
        places = np.linspace(0, len(series) - 1, length)
        resampled[row] = np.interp(places, np.arange(len(series)), series)
    return resampled
