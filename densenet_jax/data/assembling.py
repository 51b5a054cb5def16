"""Turning what a reader found into a Dataset, whose splits all share one task and one shape."""

from dataclasses import replace

import numpy as np

from densenet_jax.data.columns import are_features, have_same_names, normalize_name
from densenet_jax.data.dataset import Augmentation, Dataset, SourceRows, Split
from densenet_jax.data.examples import Examples, RawDataset
from densenet_jax.data.named.papers import find_paper_set
from densenet_jax.data.named.registry import NAMED
from densenet_jax.data.targets import choose_task, make_targets
from densenet_jax.errors import UserError
from densenet_jax.tasks import Task


def assemble_dataset(name: str, raw: RawDataset, task: Task | str | None) -> Dataset:
    """Interpret the labels of every split.

    Args:
        name: The name or path that the user gave, or "arrays".
        raw: What the reader returned.
        task: A model's task, whose classes the labels must match. Or else the kind of task to
            make of the training labels, or None to let them decide.

    Returns:
        The data set.
    """
    if not isinstance(task, Task):
        task = choose_task(raw.splits["train"], task or raw.kind, raw.target_names)
    shape = raw.format.shape
    splits = {role: make_split(examples, task, shape) for role, examples in raw.splits.items()}
    return Dataset(
        name,
        task,
        raw.format,
        train=splits["train"],
        test=splits.get("test"),
        validation=splits.get("validation"),
        augmentation=raw.augmentation or Augmentation(shift=max(1, min(shape[:-1]) // 16)),
        augment_by_default=raw.augment_by_default,
        notes=raw.notes,
        separate_columns=not raw.series and are_features(splits["train"].inputs, raw.format),
        files=raw.files,
        paper_set=find_paper_set(name),
        official_order=name in NAMED,
    )


def make_split(examples: Examples, task: Task, shape: tuple[int, ...]) -> Split:
    """Check one split against the training data, and turn its labels into targets.

    Args:
        examples: The split as it was read.
        task: The training data's task.
        shape: The shape of one training example.

    Returns:
        The split.
    """
    if examples.inputs.shape[1:] != shape:
        raise UserError(
            f"{examples.origin} has examples of shape {examples.inputs.shape[1:]} but the "
            f"training examples are {shape}; make them alike"
        )
    targets = make_targets(task, examples)
    numbers = np.arange(len(targets)) if examples.rows is None else np.asarray(examples.rows)
    source_rows = SourceRows(examples.origin, numbers)
    return Split(examples.inputs, targets, examples.groups, source_rows=source_rows)


def change_task(dataset: Dataset, task: Task) -> Dataset:
    """Express a data set's targets in another task's classes or columns, matched by name.

    Args:
        dataset: The data set.
        task: A model's task.

    Returns:
        The same examples, with targets for `task`.
    """

    def convert(split: Split) -> Split:
        return make_split(restore_labels(dataset, split, task), task, dataset.format.shape)

    return replace(
        dataset,
        task=task,
        train=convert(dataset.train),
        validation=dataset.validation and convert(dataset.validation),
        test=dataset.test and convert(dataset.test),
    )


def restore_labels(dataset: Dataset, split: Split, task: Task) -> Examples:
    """Turn a split's targets back into labels, so that `make_split` can match them by name.

    Args:
        dataset: The data set, whose task names the targets.
        split: One of its splits.
        task: The task that the labels are meant for.

    Returns:
        The examples. If both tasks name the same columns, these are put in `task`'s order.
    """
    names = dataset.task.names
    if dataset.task.kind == "classification":
        return Examples(dataset.name, split.inputs, split.targets, names, groups=split.groups)
    order = task.names if have_same_names(task.names, names) else names
    columns = {normalize_name(name): column for column, name in enumerate(names)}
    columns |= {name: column for column, name in enumerate(names)}
    targets = split.targets[:, [columns.get(x, columns[normalize_name(x)]) for x in order]]
    return Examples(dataset.name, split.inputs, targets, groups=split.groups)
