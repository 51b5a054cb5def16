"""What a reader is asked for (a `Request`), and what it returns (a `RawDataset`)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from densenet_jax.data.dataset import Augmentation, Inputs
from densenet_jax.data.description import DataDescription, InputFormat
from densenet_jax.data.reading import Reading
from densenet_jax.errors import UserError
from densenet_jax.files.paths import PathLike, locate

PICTURE_NAME = re.compile(r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[bgp]m)$", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """How a reader is to read its source."""

    format: InputFormat | None = None  # The format to produce. With None, the reader chooses one.
    reading: Reading = field(default_factory=Reading)  # What the user has said.
    usual_target: tuple[str, ...] = ()  # The columns to look for if the user named no target.
    labelled: bool = True  # False when predicting, where the targets need not be there.
    # The format of weights that are trained further. The data may have another, but where it leaves
    # its axes or lengths open, this one settles them.
    earlier: InputFormat | None = None
    # Whether this is the validation or test data of a source that was just read in `format`.
    held_out: bool = False
    labels_apart: bool = False  # Whether the labels are in another file, so that this has none.

    @property
    def target(self) -> tuple[str, ...]:
        """The target columns of a table, if the user named them."""
        return tuple(self.reading.target or ())

    @property
    def chooses_format(self) -> bool:
        """Whether this is the training data, which has a say in the format that the model keeps."""
        return self.format is None or self.earlier is not None

    def for_test_data(self, format: InputFormat) -> Self:
        """Ask for a second source, such as a test file, that is read like the first.

        Args:
            format: The format in which the first was read.

        Returns:
            This request, without the settings that the format now decides.
        """
        settled: dict[str, Any] = dict.fromkeys(("target", "image_size", "split", "groups"))
        reading = replace(self.reading, labels=self.reading.test_labels, **settled)
        return replace(self, reading=reading, earlier=None, held_out=True).match_format(format)

    def match_format(self, format: InputFormat) -> Self:
        """Ask for data that is read like other data, such as the training split.

        Args:
            format: The other data's format.

        Returns:
            This request, for that format and its target columns.
        """
        return replace(self, format=format, usual_target=format.target_columns)

    def match_model(self, trained_on: DataDescription) -> Self:
        """Ask for data that is read like a model's training data.

        Args:
            trained_on: The description that the model keeps.

        Returns:
            This request, for the model's format and target columns.
        """
        format, task = trained_on.format, trained_on.task
        # A model that was trained on arrays has no columns, but its labels or targets have names.
        names = () if task.kind == "classification" else task.names
        return replace(self, format=format, usual_target=format.target_columns or names)


@dataclass(frozen=True, eq=False)
class Examples:
    """One split, with its labels as the source spells them."""

    origin: str  # What messages call the file or array.
    inputs: Inputs
    labels: np.ndarray  # Numbers or text: [examples] or [examples, columns].
    classes: tuple[str, ...] = ()  # If the source declares classes, `labels` are indices into them.
    rows: Sequence[int] | None = None  # The line of each example, if the source is a text file.
    groups: np.ndarray | None = None  # As `Split.groups`.

    def name_row(self, index: int) -> str:
        """Say where an example is, for a message.

        Args:
            index: The example's position in `inputs`.

        Returns:
            Text such as "a.csv, row 7".
        """
        return f"{self.origin}, row {index if self.rows is None else self.rows[index]}"


@dataclass(frozen=True, eq=False)
class RawDataset:
    """All that a reader found in a source. Its labels have not been interpreted yet."""

    splits: dict[str, Examples]  # Always "train", and perhaps "validation" and "test".
    format: InputFormat
    kind: str | None = None  # The kind of task, if the source declares it.
    target_names: tuple[str, ...] = ()
    augmentation: Augmentation | None = None  # None stands for a small shift.
    augment_by_default: bool = False
    notes: tuple[str, ...] = ()
    series: bool = False  # Whether the file's format is one for time series.
    files: tuple[str, ...] = ()  # As `Dataset.files`.
    # The fields of `Reading` that this kind of source obeys. Any other that is set is refused.
    obeys: frozenset[str] = frozenset()

    @property
    def held_out(self) -> Examples:
        """The split to use when the whole source is given as test or validation data."""
        return self.splits.get("test") or self.splits.get("validation") or self.splits["train"]

    def add_note(self, note: str) -> Self:
        """Record something that the user should know about the reading.

        Args:
            note: One line.

        Returns:
            A copy that has the note.
        """
        return replace(self, notes=(*self.notes, note))

    def add_groups(self, role: str, groups: object, origin: str) -> Self:
        """Say which examples of one split belong together.

        Args:
            role: The split.
            groups: A number or text for each of its examples.
            origin: What messages call `groups`.

        Returns:
            A copy whose split has the groups, as text.
        """
        examples, values = self.splits[role], np.asarray(groups)
        count = len(examples.inputs)
        if values.shape not in ((count,), (count, 1)):
            raise UserError(
                f"{origin} has the shape {values.shape}; give one group for each of the "
                f"{count:,} examples of {examples.origin}"
            )
        if values.dtype.kind == "f" and np.isfinite(values).all() and not (values % 1).any():
            values = values.astype(np.int64)  # Patient 7.0 of one split is patient 7 of another.
        names = np.char.strip(values.ravel().astype(str))
        if (missing := np.isin(names, ("", "nan", "None", "<NA>"))).any():
            raise UserError(f"{origin}, row {missing.argmax()} names no group; fill it in")
        return replace(self, splits={**self.splits, role: replace(examples, groups=names)})

    def add_files(self, *paths: PathLike) -> Self:
        """Record files that were read, so that no output replaces them.

        Args:
            *paths: The files. They are resolved here.

        Returns:
            A copy that lists them.
        """
        return replace(self, files=(*self.files, *(str(locate(path).path) for path in paths)))

    def take_split_from(self, other: "RawDataset", role: str = "test") -> Self:
        """Use another source as the test or validation split.

        Args:
            other: The source, read in this one's format.
            role: Which split it becomes.

        Returns:
            A copy with that split, and with the notes and files of both. If its series
            are the longest, the others are padded to their length.
        """
        splits, format, notes = self.splits, self.format, self.notes + other.notes
        if format.pad and (more := other.format.shape[0] - format.shape[0]) > 0:
            format, widths = replace(format, shape=other.format.shape), ((0, 0), (0, more), (0, 0))
            splits = {
                name: replace(split, inputs=np.pad(np.asarray(split.inputs), widths, "mean"))
                for name, split in splits.items()
            }
            notes += (f"all series are padded to the {format.shape[0]} steps of the {role} data",)
        return replace(
            self,
            splits={**splits, role: other.held_out},
            format=format,
            notes=tuple(dict.fromkeys(notes)),
            files=self.files + other.files,
        )


def is_picture(name: str) -> bool:
    """Tell a picture file by its ending.

    Args:
        name: A file's name or path, or any cell of a table.

    Returns:
        Whether it ends like a picture that we can decode.
    """
    return PICTURE_NAME.search(name) is not None


def list_names(names: Sequence[object], most: int = 8) -> str:
    """List names in a message.

    Args:
        names: Classes, columns or paths.
        most: How many of them to show.

    Returns:
        The first few in quotes, and how many more there are.
    """
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more
