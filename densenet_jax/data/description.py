"""The description of data that a model keeps: how inputs are read and scaled, and the task."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from densenet_jax.tasks import Task


@dataclass(frozen=True)
class InputFormat:
    """How a file or a table's row becomes a raw array. Pictures are on a scale of 0 to 255."""

    shape: tuple[int, ...]  # [*spatial, channels]
    # A picture's short side is scaled to this, and its centre cut out. None: to cover `shape`.
    short_side: int | None = None
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    columns: tuple[str, ...] = ()  # A table's input columns in order, if it had a header.
    target_columns: tuple[str, ...] = ()  # Likewise its targets.
    stretch: bool = False  # Whether series of any length are resampled to `shape`.
    pixels: bool = True  # False if the values have a scale of their own, which no picture shares.

    @property
    def takes_pictures(self) -> bool:
        """Whether picture files can be read in this format."""
        return self.pixels and len(self.shape) == 3 and self.shape[-1] in (1, 3)


@dataclass(frozen=True)
class Normalization:
    """Per channel, in the units of the raw arrays."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    by_column: bool = False  # Per column instead, for rows [columns, 1] of separate features.

    def __call__(self, raw: Any) -> Any:
        """Standardise a NumPy or JAX array [..., channels], to float32."""
        return standardize(raw, self.as_array())

    def as_array(self) -> np.ndarray:
        """[2, channels] or [2, columns, 1]. As an argument, it lets programs be reused."""
        array = np.array(np.broadcast_arrays(self.mean, self.std), np.float32)
        return array[..., None] if self.by_column else array


@dataclass(frozen=True)
class DataDescription:
    """All that a model knows of its data. Training makes it, and it is saved with the weights."""

    format: InputFormat
    task: Task
    normalization: Normalization | None = None  # None if a file held none, as Lasagne's do not.
    names_known: bool = True  # False if a file named no classes, so that they are just numbered.


def standardize(raw: Any, mean_and_std: Any) -> Any:
    return (raw.astype(np.float32) - mean_and_std[0]) / mean_and_std[1]
