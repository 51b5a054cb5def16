"""`Dataset`, the one type that every source of data becomes, and its parts."""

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
    varies: bool = False  # Whether the source has random transforms of its own.

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def read(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> np.ndarray:
        """Read some examples.

        Args:
            indices: Their positions [count].
            seeds: One uint32 for each, to apply the source's own augmentation. None applies none.

        Returns:
            The raw examples [count, *spatial, channels].
        """

    @abstractmethod
    def __getitem__(self, indices: np.ndarray) -> Self:
        """Select examples without reading them."""

    @abstractmethod
    def fingerprint(self) -> bytes:
        """Summarise the examples, so that a run is never resumed on other data.

        Returns:
            A digest that changes when the examples do.
        """

    def with_augmentation(self, in_full: bool) -> Self:
        """Turn on what reading with seeds does, for a stream that has a choice.

        Args:
            in_full: Whether to do all that suits the examples, or only an asked-for crop.

        Returns:
            A stream of the same examples.
        """
        return self

    def digest_examples(self) -> np.ndarray | None:
        """Identify each example by its content, if that is known without reading it again.

        Returns:
            uint64 [examples], which does not depend on the size that the examples are read at.
            None leaves it to the caller to read the examples and digest their values.
        """
        return None


Inputs = np.ndarray | Stream


def read(inputs: Inputs, indices: np.ndarray, seeds: np.ndarray | None = None) -> np.ndarray:
    """Read some examples of an array or a stream.

    Args:
        inputs: All the examples.
        indices: The positions [count] of those to read.
        seeds: As for `Stream.read`. An array ignores them.

    Returns:
        The raw examples [count, *spatial, channels].
    """
    return inputs.read(indices, seeds) if isinstance(inputs, Stream) else inputs[indices]


@dataclass(frozen=True, eq=False)
class SourceRows:
    """Where a split's examples were read, so that a message can name one after any selection."""

    origin: str  # What messages call the file or array.
    numbers: np.ndarray  # [examples]: each one's line in a text file, or else its position.

    def __getitem__(self, indices: np.ndarray) -> "SourceRows":
        return SourceRows(self.origin, self.numbers[indices])


@dataclass(frozen=True, eq=False)
class Split:
    """The training, validation or test examples. Indexing it with positions selects some."""

    inputs: Inputs  # Raw, uint8, float32 or float64: [examples, *spatial, channels].
    targets: np.ndarray  # As the data set's task describes them.
    # [examples] of text. Equal text means one patient or recording, whose examples must stay on one
    # side of any split. None if there are no such groups.
    groups: np.ndarray | None = None
    # uint64 [examples], once `identify_examples` has set them. A digest stands for an example's
    # values. A place stands for its position in a named set or a source with random transforms.
    digests: np.ndarray | None = None
    places: np.ndarray | None = None
    source_rows: SourceRows | None = None  # None for a split that was not read from a source.

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, indices: np.ndarray) -> "Split":
        parts = {name: part[indices] for name, part in vars(self).items() if part is not None}
        return Split(**parts)

    def keep(self, rows: np.ndarray) -> "Split":
        """Select examples, without copying anything if they are all selected.

        Args:
            rows: Their positions, in rising order.

        Returns:
            The examples.
        """
        return self if len(rows) == len(self) else self[rows]


@dataclass(frozen=True)
class Augmentation:
    """What is done on the device to each training example, after it has been standardised."""

    flip: bool = False  # Whether to mirror the last spatial axis of half the examples.
    shift: int = 0  # The most places to move an example, either way, along each spatial axis.
    fill: Literal["zero", "reflect"] = "zero"  # What fills the places that a shift leaves empty.


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples in splits, with the task that their targets pose and the format of their inputs."""

    name: str  # "cifar10", "digits", "tfds:NAME", a path, or "arrays".
    task: Task
    format: InputFormat
    train: Split  # For a source without splits, this holds all its examples.
    test: Split | None = None
    validation: Split | None = None
    augmentation: Augmentation = Augmentation()  # What suits this data when augmentation is on.
    augment_by_default: bool = False
    notes: tuple[str, ...] = ()  # What the user should be told, such as which files were skipped.
    separate_columns: bool = False  # Whether each example is a row of features, not a signal.
    # The absolute path of every file that it was read from, so that no output replaces one.
    files: tuple[str, ...] = field(default=(), repr=False)
    paper_set: PaperSet | None = None  # Which of the papers' data sets it is, if any.
    # Whether it is a named set in the order of its official files. TFDS has an order of its own.
    official_order: bool = False
    any_scale: bool = False  # Whether it may be on another scale than weights that it trains.

    @property
    def is_named(self) -> bool:
        """Whether it is a published set that is given by name, and not the user's own data."""
        return self.official_order or self.name.startswith("tfds:")

    @property
    def held_out(self) -> Split:
        """The split to score a model on: the test split, or all of a source without splits."""
        return self.test or self.train
