"""The one type that every source of data becomes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from densenet_jax.data.description import InputFormat
from densenet_jax.data.named.papers import PaperSet
from densenet_jax.tasks import Task


class Stream(ABC):
    """Raw inputs that are read when they are needed, so memory does not grow with their number."""

    shape: tuple[int, ...]  # [examples, *spatial, channels], as an array's.
    dtype: np.dtype
    varies: bool = False  # Whether the source itself may give an example differently each time.

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def read(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> np.ndarray:
        """The examples at `indices`. With a uint32 seed for each, the source's own augmentation."""

    @abstractmethod
    def __getitem__(self, indices: np.ndarray) -> Self:
        """The stream of just these examples. Nothing is read."""

    @abstractmethod
    def fingerprint(self) -> bytes:
        """Changes when the examples do, so that a run never resumes on other data."""


Inputs = np.ndarray | Stream


def read(inputs: Inputs, indices: np.ndarray, seeds: np.ndarray | None = None) -> np.ndarray:
    """The raw examples [indices, *spatial, channels]."""
    return inputs.read(indices, seeds) if isinstance(inputs, Stream) else inputs[indices]


@dataclass(frozen=True, eq=False)
class Split:
    inputs: Inputs  # Raw, uint8 or float32: [examples, *spatial, channels].
    targets: np.ndarray  # As the data set's task describes them.

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, indices: np.ndarray) -> "Split":
        return Split(self.inputs[indices], self.targets[indices])


@dataclass(frozen=True)
class Augmentation:
    """What is done on the device to each normalised training example."""

    flip: bool = False  # Mirror the last spatial axis half the time.
    shift: int = 0  # Move by -shift..+shift along every spatial axis.
    fill: Literal["zero", "reflect"] = "zero"


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str  # "cifar10", "digits", "tfds:NAME", a path, or "arrays".
    task: Task
    format: InputFormat
    train: Split  # All the examples of a source that has no splits.
    test: Split | None = None
    validation: Split | None = None
    augmentation: Augmentation = Augmentation()  # What suits this data when augmentation is on.
    augment_by_default: bool = False
    notes: tuple[str, ...] = ()  # What the user should know about the reading: skipped files, say.
    separate_columns: bool = False  # Whether each example is a row of features, not a signal.
    # The absolute path of every file that it was read from, so that no output replaces one.
    files: tuple[str, ...] = field(default=(), repr=False)
    paper_set: PaperSet | None = None  # Which of the papers' data sets it is, if any.
    # Whether it is a named set in the order of its official files. TFDS has an order of its own.
    official_order: bool = False

    @property
    def held_out(self) -> Split:
        """The split to score a model on: the test split, or all of a source without splits."""
        return self.test or self.train
