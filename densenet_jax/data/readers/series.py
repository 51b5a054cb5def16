"""Series that are written as text: parsing their numbers, and bringing them to one length."""

import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Request
from densenet_jax.data.readers.lengths import (
    check_lengths,
    choose_length,
    describe_lengths,
    match_lengths,
)
from densenet_jax.data.targets import MISSING, parse_number
from densenet_jax.errors import UserError

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class StackedSeries(NamedTuple):
    """All the examples of a file, at one length."""

    inputs: np.ndarray  # Float64 [examples, length, channels].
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
        self._values = bytearray()  # All the numbers, as float64.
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
            except ValueError:
                raise self._describe_bad_cell(line, cells) from None
            # The norm is a quick test. It is small unless some value is huge or NaN.
            if not (
                math.hypot(*values) <= LARGEST_FLOAT32 or np.abs(values).max() <= LARGEST_FLOAT32
            ):
                raise self._describe_bad_cell(line, cells)
            self._values += struct.pack(f"={len(values)}d", *values)
            self._lengths.append(len(values))
        self._channels.append(len(channels))
        self.lines.append(line)

    def stack(self, request: Request, equal: bool = False) -> StackedSeries:
        """Make one array of the examples.

        Args:
            request: The format to match, if any, and `--lengths`.
            equal: Whether to refuse unequal series, because the file declares them equal.

        Returns:
            The examples, their format, and a note if any were of another length.
        """
        path, lines, lengths = self._path, self.lines, self._lengths
        format = choose_length(lengths, self._channels[0], request, equal)
        if len(format.shape) != 2:
            raise UserError(f"{path} holds series, but inputs of shape {format.shape} are needed")
        length, channels = format.shape
        for line, count in zip(lines, self._channels, strict=True):
            if count != channels:
                raise UserError(f"{path}, row {line} has {count} channels, not {channels}")
        check_lengths(lengths, format, lambda index: f"{path}, row {lines[index // channels]}")
        values = np.frombuffer(self._values, np.float64)
        if notes := describe_lengths(lengths, format, str(path)):
            values = match_lengths(np.split(values, np.cumsum(lengths[:-1], dtype=int)), format)
        stacked = values.reshape(-1, channels, length).transpose(0, 2, 1)
        return StackedSeries(stacked, format, notes)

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
