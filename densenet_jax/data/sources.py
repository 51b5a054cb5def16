"""Finding the reader for a source of data, and making a Dataset of what it reads."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from densenet_jax.data.columns import are_features
from densenet_jax.data.dataset import Augmentation, Dataset, Split
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, Request, Source
from densenet_jax.data.named.cifar import CIFAR10, CIFAR100
from densenet_jax.data.named.digits import read_digits
from densenet_jax.data.named.downloads import data_folder
from densenet_jax.data.named.mnist import FASHION_MNIST, MNIST
from densenet_jax.data.named.svhn import read_svhn
from densenet_jax.data.readers.arrays import from_arrays, read_arrays
from densenet_jax.data.readers.pairs import from_pairs
from densenet_jax.data.readers.twins import TABLE_ENDINGS, training_file, twin_of
from densenet_jax.data.targets import choose_task, targets_for
from densenet_jax.errors import UserError
from densenet_jax.files.paths import PathLike, expand_home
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
    columns = (target,) if isinstance(target, str) else tuple(target or ())
    usual = usual_target(format, known_task)
    name = _name(source)
    found = _read(name, Request(format, columns, usual, image_size), data_dir, twin=test is None)
    if columns and not found.format.target_columns:
        raise UserError(f"--target names a table's columns, but {name} is no table; leave it out")
    if image_size is not None and found.format.shape[:-1] != (image_size, image_size):
        raise UserError(f"--image-size is for picture files, and {name} is not; leave it out")
    if test is not None:
        found = _with_test(found, _read(_name(test), _like(found), data_dir, twin=False))
    elif "validation" in found.splits and "test" not in found.splits:
        splits = {"train": found.splits["train"], "test": found.splits["validation"]}
        note = f"there is no test split, so {splits['test'].origin} is the test data"
        found = replace(found, splits=splits, notes=(*found.notes, note))
    return _assemble(name, found, task, known_task)


def as_dataset(
    train: Any,
    val: Any = None,
    *,
    task: str | None = None,
    known_task: Task | None = None,
    format: InputFormat | None = None,
    role: str = "validation",  # What messages call `val`.
) -> Dataset:
    """A Dataset of a Dataset, an (x, y) tuple of arrays, or any source of (x, y) pairs."""
    if isinstance(train, Dataset):
        dataset = train if known_task is None else _with_task(train, known_task)
    else:
        found = _from_python(train, "the data", format)
        dataset = _assemble("arrays", found, task, known_task)
    if val is None:
        return dataset
    if isinstance(val, Dataset):
        examples = _relabelled(val, val.test or val.train, dataset.task)
    else:
        examples = _held_out(_from_python(val, f"the {role} data", dataset.format))
    return replace(dataset, validation=_split(examples, dataset.task, dataset.format.shape))


def usual_target(format: InputFormat | None, task: Task | None) -> tuple[str, ...]:
    """The columns where a table for a model would hold its targets. A class names no column."""
    if format and format.target_columns:
        return format.target_columns
    return task.names if task and task.kind != "classification" else ()


def read_file(path: Path, request: Request) -> Source:
    """Readers are imported late, so that the named sets need none of their libraries."""
    if path.suffix.lower() == ".npz":
        return read_arrays(path, request)
    if path.suffix.lower() == ".ts":
        from densenet_jax.data.readers.ts import read_ts

        return read_ts(path, request)
    if path.suffix.lower() in TABLE_ENDINGS:
        from densenet_jax.data.readers.tables import read_tabular

        return read_tabular(path, request)
    raise UserError(f"{path} is of no known kind; give a folder, .npz, .ts, .csv, .tsv or .txt")


def _name(source: PathLike) -> str:
    """`Path("./mnist")` drops its dot, and must not become the named set."""
    name = os.fspath(source)
    return f"./{name}" if name in NAMED and isinstance(source, Path) and source.exists() else name


def _read(name: str, request: Request, data_dir: PathLike | None, twin: bool) -> Source:
    if name in NAMED:
        return NAMED[name](data_folder(data_dir))
    if name.startswith("tfds:"):
        from densenet_jax.data.named.tfds import read_tfds

        return read_tfds(name.removeprefix("tfds:"), request, data_dir)
    path = expand_home(name)
    if not name or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on some names)
        raise UserError(f"{name!r} is no file or folder, nor one of {', '.join(NAMED)}, tfds:NAME")
    if path.is_dir():
        archived = training_file(path)
        if archived is None:
            from densenet_jax.data.readers.folders import read_folder

            return read_folder(path, request)
        path, twin = archived, True
    source = read_file(path, request)
    if twin and "test" not in source.splits and (other := twin_of(path)):
        source = _with_test(source, read_file(other, _like(source)))
        source = replace(source, notes=(*source.notes, f"the test data is {other}"))
    return source


def _from_python(source: Any, origin: str, expected: InputFormat | None) -> Source:
    if isinstance(source, str | os.PathLike):
        raise UserError(f"{origin} must be arrays or (x, y) pairs; load_dataset reads files")
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], tuple):
        return from_arrays(source[0], source[1], origin, expected)
    return from_pairs(source, origin, expected)


def _with_task(dataset: Dataset, task: Task) -> Dataset:
    splits: dict[str, Any] = {
        name: _split(_relabelled(dataset, split, task), task, dataset.format.shape)
        for name in ("train", "validation", "test")
        if (split := getattr(dataset, name))
    }
    return replace(dataset, task=task, **splits)


def _relabelled(dataset: Dataset, split: Split, task: Task) -> Examples:
    """`split` with labels that `task` can match by name."""
    names = dataset.task.names
    if dataset.task.kind == "classification":
        return Examples(dataset.name, split.inputs, split.targets, names)
    order = task.names if sorted(task.names) == sorted(names) else names
    columns = {name: column for column, name in enumerate(names)}
    return Examples(dataset.name, split.inputs, split.targets[:, [columns[name] for name in order]])


def _like(source: Source) -> Request:
    return Request(source.format, usual_target=source.format.target_columns)


def _held_out(source: Source) -> Examples:
    return next(
        source.splits[name] for name in ("test", "validation", "train") if name in source.splits
    )


def _with_test(source: Source, other: Source) -> Source:
    splits = {**source.splits, "test": _held_out(other)}
    return replace(source, splits=splits, notes=tuple(dict.fromkeys(source.notes + other.notes)))


def _assemble(name: str, source: Source, kind: str | None, known_task: Task | None) -> Dataset:
    shape = source.format.shape
    task = known_task or choose_task(
        source.splits["train"], kind or source.kind, source.target_names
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
        not source.series and are_features(splits["train"].inputs, source.format),
    )


def _split(examples: Examples, task: Task, shape: tuple[int, ...]) -> Split:
    if examples.inputs.shape[1:] != shape:
        raise UserError(
            f"{examples.origin} has examples of shape {examples.inputs.shape[1:]} but the "
            f"training examples are {shape}; make them alike"
        )
    return Split(examples.inputs, targets_for(task, examples))
