"""What a reader is asked for, and what it hands back before the labels are interpreted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densenet_jax.data.dataset import Augmentation, Inputs
from densenet_jax.data.description import InputFormat

PICTURE_NAME = re.compile(r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[bgp]m)$", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    format: InputFormat | None = None  # That of a model, or of the training data, to read as.
    target: tuple[str, ...] = ()  # A table's target columns.
    usual_target: tuple[str, ...] = ()  # Those to take, if they are there, when none are named.
    image_size: int | None = None
    labelled: bool = True  # False when predicting: targets need not be there.


@dataclass(frozen=True, eq=False)
class Examples:
    """One split as its source spells it."""

    origin: str  # The file or array that messages name.
    inputs: Inputs
    labels: np.ndarray  # Numbers or text: [examples] or [examples, columns].
    classes: tuple[str, ...] = ()  # If the source declares them; `labels` then are indices.
    rows: Sequence[int] | None = None  # Each example's line in a text file.

    def place(self, index: int) -> str:
        return f"{self.origin}, row {index if self.rows is None else self.rows[index]}"


@dataclass(frozen=True, eq=False)
class Source:
    splits: dict[str, Examples]  # "train", and perhaps "validation" and "test".
    format: InputFormat
    kind: str | None = None  # The task, if the source declares it.
    target_names: tuple[str, ...] = ()
    augmentation: Augmentation | None = None  # None: a small shift.
    augment_by_default: bool = False
    notes: tuple[str, ...] = ()
    series: bool = False  # Whether the file's format is one for time series.


def is_picture(name: str) -> bool:
    return PICTURE_NAME.search(name) is not None


def list_names(names: Sequence[object], most: int = 8) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more
