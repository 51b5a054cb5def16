"""Finding the reader for a source of data, and making a Dataset of what it reads."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from densenet_jax.data.arrays import from_arrays, read_arrays
from densenet_jax.data.cifar import CIFAR10, CIFAR100
from densenet_jax.data.dataset import Augmentation, Dataset, Split
from densenet_jax.data.digits import read_digits
from densenet_jax.data.downloads import data_folder
from densenet_jax.data.examples import Examples, Request, Source
from densenet_jax.data.mnist import FASHION_MNIST, MNIST
from densenet_jax.data.preprocessing import InputFormat
from densenet_jax.data.svhn import read_svhn
from densenet_jax.data.targets import choose_task, targets_for
from densenet_jax.errors import UserError
from densenet_jax.files import PathLike
from densenet_jax.tasks import Task

NAMED: dict[str, Callable[[Path], Source]] = {
    "cifar10": CIFAR10,
    "cifar100": CIFAR100,
    "svhn": read_svhn,
    "mnist": MNIST,
    "fashion-mnist": FASHION_MNIST,
    "digits": read_digits,
}


def load_dataset(
    source: PathLike,
    *,
    test: PathLike | None = None,
    data_dir: PathLike | None = None,
    task: str | None = None,
    target: Sequence[str] | None = None,
    image_size: int | None = None,
    format: InputFormat | None = None,
    known_task: Task | None = None,
) -> Dataset:
    """Read a named data set, `tfds:NAME`, a file or a folder.

    `test` replaces the source's test split. With a model's `format`, pictures and tables are read
    as they were for that model. With its `known_task`, labels are mapped to that task's by name.
    """
    request = Request(
        format, (target,) if isinstance(target, str) else tuple(target or ()), image_size
    )
    name, found = _read(source, request, data_dir)
    if test is not None:
        _, other = _read(test, Request(found.format), data_dir)
        found = _joined(found, "test", other)
    return _assemble(name, found, task, known_task)


def as_dataset(
    train: Any, val: Any = None, *, task: str | None = None, known_task: Task | None = None
) -> Dataset:
    """A Dataset of a Dataset, an (x, y) tuple of arrays, or any source of (x, y) pairs."""
    if isinstance(train, Dataset):
        return train
    found = from_arrays(*train, "the training data", None)
    if val is not None:
        found = _joined(found, "validation", from_arrays(*val, "the validation data", found.format))
    return _assemble("arrays", found, task, known_task)


def _read(source: PathLike, request: Request, data_dir: PathLike | None) -> tuple[str, Source]:
    name = os.fspath(source)
    if name in NAMED:
        return name, NAMED[name](data_folder(data_dir))
    return name, read_arrays(Path(name), request)


def _joined(source: Source, split: str, other: Source) -> Source:
    examples = other.splits.get("test", other.splits["train"])
    return replace(source, splits={**source.splits, split: examples})


def _assemble(name: str, source: Source, kind: str | None, known_task: Task | None) -> Dataset:
    shape = source.format.shape
    task = known_task or choose_task(
        source.splits["train"], kind or source.kind, source.format.target_columns
    )
    splits = {name: _split(examples, task, shape) for name, examples in source.splits.items()}
    return Dataset(
        name,
        task,
        source.format,
        splits["train"],
        splits.get("test"),
        splits.get("validation"),
        source.augmentation or Augmentation(shift=max(1, min(shape[:-1]) // 16)),
        source.augment_by_default,
        source.notes,
    )


def _split(examples: Examples, task: Task, shape: tuple[int, ...]) -> Split:
    if examples.inputs.shape[1:] != shape:
        raise UserError(
            f"{examples.origin} has examples of shape {examples.inputs.shape[1:]} but the "
            f"training examples are {shape}; make them alike"
        )
    return Split(examples.inputs, targets_for(task, examples))
