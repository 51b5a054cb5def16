"""Refusing data whose numbers would ruin a model or a score: another scale, or wild values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from densenet_jax.data.columns import are_features
from densenet_jax.data.dataset import Dataset, Inputs, Split
from densenet_jax.data.description import DataDescription, Extent, InputFormat
from densenet_jax.data.examples import Examples
from densenet_jax.data.extents import find_peaks, find_wild, find_wild_beside, measure_extent
from densenet_jax.data.reading import Reading
from densenet_jax.data.scales import (
    Reference,
    are_byte_pictures,
    compare_scales,
    estimate_extent,
    measure_inputs,
    name_place,
    recall_reference,
)
from densenet_jax.errors import UserError
from densenet_jax.tasks import Regression, Task

MOST_NAMED = 3  # Rows, and columns of each.


@dataclass
class Screen:
    """Checks examples against the training data, or against each other if they are that data."""

    format: InputFormat
    reading: Reading
    reference: Reference | None = None
    task: Task | None = None
    target_extent: Extent | None = None
    by_column: bool = False  # Without a reference: whether the inputs are separate features.
    notes: list[str] = field(default_factory=list)

    def find_rows(
        self,
        origin: str,
        inputs: Inputs,
        name_row: Callable[[int], str],
        targets: np.ndarray | None = None,
    ) -> np.ndarray | None:
        """Refuse examples on another scale or with wild values, unless the user has settled that.

        Args:
            origin: What messages call the examples.
            inputs: [examples, *spatial, channels].
            name_row: Says where an example is.
            targets: Their targets, if they have any.

        Returns:
            The positions of the examples to go on with, or None for all.
        """
        if not len(inputs):
            return None
        difference = self.reference and compare_scales(inputs, self.reference)
        if difference and not self.reading.any_scale:
            raise UserError(
                f"{origin} {difference}; bring it to that scale, or give --any-scale to take it "
                "as it is"
            )
        if difference:
            self.notes.append(f"{origin} {difference}")
        in_inputs = self._find_in_inputs(inputs, bool(difference))
        in_targets = self._find_in_targets(targets, len(inputs))
        wild = in_inputs.any(1) | in_targets.any(1)
        if not (rows := np.flatnonzero(wild).tolist()):
            return None

        def describe(row: int) -> str:
            cells = self._name_inputs(inputs, row, in_inputs[row])
            if self.task and targets is not None:
                names, places = self.task.names, np.flatnonzero(in_targets[row])
                cells += [f"{targets[row, i]:.7g} in the target {names[i]!r}" for i in places]
            return f"{name_row(row)} has {' and '.join(cells[:MOST_NAMED])}"

        found = (
            f"{len(rows):,} example(s) hold values far beyond all others, such as a code for a "
            f"missing value ({'; '.join(map(describe, rows[:MOST_NAMED]))})"
        )
        if self.reading.wild_values is None:
            drop = "--wild-values drop to leave them out, or " * (not wild.all())
            raise UserError(
                f"{found}; mend them, or give {drop}--wild-values keep if they are real"
            )
        if self.reading.wild_values == "keep":
            self.notes.append(f"kept, as --wild-values says: {found}")
            return None
        if wild.all():
            raise UserError(f"{found}, which leaves none; mend them, or give --wild-values keep")
        self.notes.append(f"left out, as --wild-values says: {found}")
        return np.flatnonzero(~wild)

    def check_split(self, split: Split, origin: str, examples: Examples | None = None) -> Split:
        """Screen one split.

        Args:
            split: The split.
            origin: What messages call it, if there are no `examples`.
            examples: The split as it was read, which knows the file and the rows.

        Returns:
            The split, without any examples that are to be dropped.
        """
        examples = examples or Examples(origin, split.inputs, split.targets)
        rows = self.find_rows(examples.origin, split.inputs, examples.name_row, split.targets)
        return split if rows is None else split[rows]

    def _find_in_inputs(self, inputs: Inputs, on_other_scale: bool) -> np.ndarray:
        if not isinstance(inputs, np.ndarray) or are_byte_pictures(inputs):
            return np.zeros((len(inputs), 0), bool)
        peaks = find_peaks(inputs, self._is_by_column())
        if self.reference and not on_other_scale:
            return find_wild_beside(peaks, self.reference.extent)
        return find_wild(peaks)

    def _find_in_targets(self, targets: np.ndarray | None, count: int) -> np.ndarray:
        if targets is None or not isinstance(self.task, Regression):
            return np.zeros((count, 0), bool)
        peaks = find_peaks(targets, True)
        if self.target_extent and not self.reading.any_scale:
            return find_wild_beside(peaks, self.target_extent)
        return find_wild(peaks)

    def _is_by_column(self) -> bool:
        return self.reference.extent.by_column if self.reference else self.by_column

    def _name_inputs(self, inputs: Inputs, row: int, wild: np.ndarray) -> list[str]:
        """Name one example's wild values. In a channel, those are the furthest from its median."""
        cells = []
        for place in np.flatnonzero(wild)[:MOST_NAMED].tolist():
            example, by_column = np.asarray(inputs)[row].astype(np.float64), self._is_by_column()
            values = example[place] if by_column else example[..., place].ravel()
            value = values[np.abs(values - np.median(values)).argmax()]
            places = [place]
            if not by_column and example.shape[1:] == (1,):
                by_column, places = True, np.flatnonzero(values == value)[:MOST_NAMED].tolist()
            cells += [f"{value:.7g} in {name_place(self.format, by_column, i)}" for i in places]
        return cells


def screen_for_model(trained_on: DataDescription, reading: Reading) -> Screen:
    """Prepare to check data against what a model was trained on.

    Args:
        trained_on: The description that the model keeps.
        reading: What the user has said.

    Returns:
        The screen.
    """
    task, extent = trained_on.task, trained_on.target_extent
    if extent is None and isinstance(task, Regression) and task.std != (1.0,):
        extent = estimate_extent(np.array(np.broadcast_arrays(task.mean, task.std)))
    return Screen(trained_on.format, reading, recall_reference(trained_on), task, extent)


def screen_training_data(
    dataset: Dataset, reading: Reading, sources: Mapping[str, Examples], series: bool = False
) -> Dataset:
    """Check the training examples against each other, and the other splits against them.

    Args:
        dataset: All the data of a run.
        reading: What the user has said.
        sources: The splits as they were read, by role, as far as they are known.
        series: Whether the source declares its examples to be signals.

    Returns:
        The data set, with notes on what was kept or dropped, and that choice in its format.
    """
    format, task = dataset.format, dataset.task
    reading = _recall_choices(reading, dataset)
    screen = Screen(format, reading, task=task, by_column=dataset.separate_columns)
    train = dataset.train
    if "train" in sources:  # A Dataset's was screened when it was loaded.
        train = screen.check_split(train, "the training data", sources["train"])
    if train is not dataset.train:  # A wild value can make features look like a signal, or back.
        screen.by_column = not series and are_features(train.inputs, format)
    others = {role: x for role in ("validation", "test") if (x := getattr(dataset, role))}
    if others:
        screen.reference = Reference(format, measure_inputs(train.inputs, screen.by_column))
        screen.target_extent = measure_targets(task, train.targets)
    for role, split in others.items():
        others[role] = screen.check_split(split, f"the {role} data", sources.get(role))
    return replace(
        dataset,
        format=replace(format, wild_values=reading.wild_values),
        train=train,
        any_scale=bool(reading.any_scale),
        separate_columns=screen.by_column,
        notes=tuple(dict.fromkeys((*dataset.notes, *screen.notes))),
        **others,
    )


def screen_test_data(
    dataset: Dataset, trained_on: DataDescription, reading: Reading, sources: Mapping[str, Examples]
) -> Dataset:
    """Check the examples that a model is to be scored on.

    Args:
        dataset: The data, read for the model.
        trained_on: The description that the model keeps.
        reading: What the user has said. Wild values are otherwise treated as they were in training.
        sources: As for `screen_training_data`.

    Returns:
        The data set, with notes on what was kept or dropped.
    """
    own, wanted = dataset.format.shape, trained_on.format.shape
    if own != wanted and not (len(own) == len(wanted) > 2 and own[-1] == wanted[-1]):
        return dataset  # `Model.match_data` refuses it, naming the shapes.
    reading = _recall_choices(reading, dataset)
    wild_values = reading.wild_values or trained_on.format.wild_values
    screen = screen_for_model(trained_on, replace(reading, wild_values=wild_values))
    role = "test" if dataset.test else "train"
    split = screen.check_split(dataset.held_out, dataset.name, sources.get(role))
    dataset = replace(dataset, test=split) if dataset.test else replace(dataset, train=split)
    return replace(dataset, notes=(*dataset.notes, *screen.notes))


def _recall_choices(reading: Reading, dataset: Dataset) -> Reading:
    """Add what the user said when the data set was loaded."""
    wild_values = reading.wild_values or dataset.format.wild_values
    return replace(
        reading, wild_values=wild_values, any_scale=reading.any_scale or dataset.any_scale
    )


def measure_targets(task: Task, targets: np.ndarray) -> Extent | None:
    """Measure the extent of training targets.

    Args:
        task: Their task.
        targets: As the task describes them.

    Returns:
        The extent of a regression's targets, and None for any other task.
    """
    return measure_extent(find_peaks(targets, True)) if isinstance(task, Regression) else None
