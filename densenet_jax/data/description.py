"""The description of data that a model keeps: how inputs are read and scaled, and the task."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from densenet_jax.tasks import Task


@dataclass(frozen=True)
class InputFormat:
    """How a file or a table's row becomes a raw array. Pictures are on a scale of 0 to 255."""

    shape: tuple[int, ...]  # [*spatial, channels]
    # A picture is scaled so that its short side has this length, and then its centre is cut out.
    # With None, it is scaled until it just covers `shape`.
    short_side: int | None = None
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    columns: tuple[str, ...] = ()  # A table's input columns in order, if it had a header.
    target_columns: tuple[str, ...] = ()  # A table's target columns, by name or number.
    # The columns of a table without a header that are neither inputs nor targets, from 1.
    skipped_columns: tuple[int, ...] = ()
    # The column, or the pattern on file names, that gave the groups. "none" says there are none.
    group_column: str = ""
    split_column: str = ""  # The column that said train, val or test.
    picture_column: str = ""  # The column that named the pictures.
    picture_dir: str = ""  # Where `--picture-dir` was, seen from the table's folder.
    stretch: bool = False  # Whether series of any length are resampled to `shape`.
    pixels: bool = True  # Whether the values are on the pictures' scale of 0 to 255.
    pad: bool = False  # Whether shorter series are padded to `shape`.
    cut: bool = False  # Whether longer series are cut to `shape`.
    axes: str | None = None  # The axes of one example in the source, if `--axes` named them.
    input_shape: tuple[int, ...] | None = None  # What a row is folded into, in the source's order.
    # The columns that are channels, by name or number, if each text file is one recording.
    channel_columns: tuple[str, ...] = ()
    blank_as: int | None = None  # What a blank counts as among labels of 0 and 1.
    uncertain_as: int | None = None  # What -1 counts as there.
    # Whether a picture's centre is cut out, or all of it is scaled to lie within `shape`.
    crop: Literal["center", "none"] = "center"
    # False reads a picture as models of format version 1 did: its first page, in 8-bit colour, with
    # 16-bit grey divided by 257. The next three fields then have no effect.
    full_depth: bool = False
    white_level: float | None = None  # The value that becomes 255 in a picture of over 8 bits.
    alpha: bool = False  # Whether the last channel is alpha. If not, transparent parts are white.
    pages: Literal["", "HW", "CHW", "HWC", "DHW"] = ""  # The axes of a file with several pages.
    folders: str = ""  # What `--folders` said that the top folders are.
    skip: tuple[str, ...] = ()  # The patterns of `--skip`.
    float64: bool = False  # Whether arrays are kept as float64, since float32 would lose too much.
    wild_values: str | None = None  # What `--wild-values` said in training: "drop" or "keep".

    @property
    def lengths(self) -> str | None:
        """The `--lengths` by which series are brought to `shape`. None if they must have it."""
        return "resample" if self.stretch else "cut" if self.cut else "pad" if self.pad else None

    @property
    def takes_pictures(self) -> bool:
        """Whether picture files can be read in this format."""
        grey_or_colour = len(self.shape) == 3 and self.shape[-1] in (1, 3)
        return self.full_depth or (self.pixels and grey_or_colour)


@dataclass(frozen=True)
class Normalization:
    """The mean and standard deviation of each channel, in the units of the raw arrays."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    by_column: bool = False  # Whether there is a pair for each column of a row of features instead.
    on_host: bool = False  # Whether to standardise in float64, which a device does not compute in.

    def __call__(self, raw: Any) -> Any:
        """Standardise inputs.

        Args:
            raw: A NumPy or JAX array [..., channels].

        Returns:
            A float32 array of the same shape and library.
        """
        return standardize(self.prepare(raw), self.as_array())

    def prepare(self, raw: Any) -> Any:
        """Do the host's part of standardising. `standardize` does the rest, with `as_array`.

        Args:
            raw: An array [..., channels] in the data's own units.

        Returns:
            `raw` itself, or with `on_host` its standardised values as float32.
        """
        if not self.on_host:
            return raw
        mean, std = self._stack()
        return ((np.asarray(raw, np.float64) - mean) / std).astype(np.float32)

    def as_array(self) -> np.ndarray:
        """Pack the statistics for `standardize`.

        A compiled program takes this array as an argument, so it can be reused for other data.

        Returns:
            The means and the standard deviations: [2, channels], or [2, columns, 1] by column.
            With `on_host` they are 0 and 1, since `prepare` has left nothing to do.
        """
        array = self._stack()
        if self.on_host:
            array[0], array[1] = 0, 1
        return array.astype(np.float32)

    def _stack(self) -> np.ndarray:
        array = np.array(np.broadcast_arrays(self.mean, self.std), np.float64)
        return array[..., None] if self.by_column else array


@dataclass(frozen=True)
class Extent:
    """How far the training data extended in each channel, so that other data can be checked."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    limit: tuple[float, ...]  # A value this far from the middle of that range is wild.
    # An example's size is its greatest absolute value. These are the least size other than 0, and
    # the size that one in fifty of those examples stays below.
    smallest: tuple[float, ...]
    small: tuple[float, ...]
    by_column: bool = False  # Whether the entries are those of a row's columns instead.


@dataclass(frozen=True)
class DataDescription:
    """All that a model knows of its data. Training makes it, and it is saved with the weights."""

    format: InputFormat
    task: Task
    normalization: Normalization | None = None  # None if a file held none, as Lasagne's do not.
    names_known: bool = True  # False if a file named no classes, so that they are just numbered.
    # False if a state dict did not tell its task. Only the body of such weights can be used.
    task_known: bool = True
    input_extent: Extent | None = None  # None in files of format version 1, and other programs'.
    target_extent: Extent | None = None  # Likewise. Only a regression has one.


def standardize(raw: Any, mean_and_std: Any) -> Any:
    """Subtract the mean and divide by the standard deviation.

    Args:
        raw: A NumPy or JAX array [..., channels].
        mean_and_std: As `Normalization.as_array` returns them.

    Returns:
        A float32 array of the same shape and library.
    """
    return (raw.astype(np.float32) - mean_and_std[0]) / mean_and_std[1]
