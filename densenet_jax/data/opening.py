"""Opening data: one call reads all the splits of a run, and checks them against each other.

Data flows one way. A name, path or Python object goes to its reader, which returns a
`RawDataset`. `assembling.py` interprets the labels and returns a `Dataset`.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeGuard

from densenet_jax.data.aligning import align_columns, align_dataset
from densenet_jax.data.assembling import assemble_dataset, change_task, make_split, restore_labels
from densenet_jax.data.dataset import Dataset, Split
from densenet_jax.data.description import DataDescription, InputFormat
from densenet_jax.data.examples import RawDataset, Request
from densenet_jax.data.named.downloads import find_data_folder
from densenet_jax.data.named.registry import NAMED
from densenet_jax.data.precision import settle_precision
from densenet_jax.data.readers.registry import read_object, read_path
from densenet_jax.data.reading import Reading
from densenet_jax.data.screening import screen_test_data, screen_training_data
from densenet_jax.data.targets import fill_labels
from densenet_jax.errors import UserError
from densenet_jax.files.paths import Location, PathLike, expand_home

_FOR_A_DATASET = ("task", "wild_values", "any_scale")
_FOR_ANY_DATA = (*_FOR_A_DATASET, "groups", "blank_as", "uncertain_as")  # No reader obeys these.
_FOR_PYTHON_DATA = (*_FOR_ANY_DATA, "axes", "input_shape", "lengths", "group")


def load_dataset(source: PathLike, *, test: PathLike | None = None, **reading: Any) -> Dataset:
    """Read a named data set, `tfds:NAME`, a file or a folder.

    Args:
        source: The name or path.
        test: A name or path whose examples replace the source's test split.
        **reading: The fields of `Reading`, such as `target`.

    Returns:
        The data set, with the splits that the source has.
    """
    stored = _StoredData(_spell(source), test, Reading.from_keywords(reading))
    raw = stored.read(Request())
    dataset = assemble_dataset(stored.name, raw, stored.reading.task)
    return screen_training_data(dataset, stored.reading, raw.splits, raw.series)


def open_data(
    data: object,
    val: object = None,
    test: object = None,
    *,
    trained_on: DataDescription | None = None,
    **settings: Any,
) -> Dataset:
    """Open all the data of a training run. An argument that could have no effect is refused.

    Args:
        data: A Dataset, a name or path, arrays (x, y), or any source of (x, y) pairs.
        val: Validation data: a Dataset, arrays or pairs.
        test: Test data, likewise. It may be a name or path if `data` is one.
        trained_on: The description in the weights that are to be trained further, if any.
        **settings: The fields of `Reading`.

    Returns:
        One data set, whose splits agree in shape, scale and classes.
    """
    reading = Reading.from_keywords(settings)
    task = reading.task
    format = trained_on.format if trained_on else None
    raw = None
    if _is_path(data):
        test_path, test = (test, None) if _is_path(test) else (None, test)
        stored = _StoredData(_spell(data), test_path, reading)
        raw = _read_for_training(stored, format)
        dataset = assemble_dataset(stored.name, raw, task)
    else:
        _refuse_unused(reading, data)
        if isinstance(data, Dataset):
            dataset = data = align_columns(data, format) if format else data
        else:
            raw = _read_python_data(data, Request(reading=reading, earlier=format))
            dataset = assemble_dataset("arrays", raw, task)
    if task not in (None, dataset.task.kind):
        raise UserError(
            f"{dataset.name} was read for {dataset.task.kind}: tell load_dataset the task"
        )
    if val is not None:
        split = _open_split(val, "validation", dataset)
        dataset = replace(dataset, validation=split, files=dataset.files + _list_files(val))
    if test is not None:
        split = _open_split(test, "test", dataset)
        dataset = replace(dataset, test=split, files=dataset.files + _list_files(test))
    if dataset is data and not (reading.wild_values or reading.any_scale):
        return dataset  # It was screened when it was loaded, and nothing has been added.
    replaced = {role for role, given in (("validation", val), ("test", test)) if given is not None}
    sources = {role: x for role, x in raw.splits.items() if role not in replaced} if raw else {}
    return screen_training_data(dataset, reading, sources, bool(raw and raw.series))


def open_test_data(
    data: object,
    trained_on: DataDescription,
    *,
    test: PathLike | None = None,
    **settings: Any,
) -> Dataset:
    """Open data to score a model on, reading inputs and labels as its training data's were.

    Args:
        data: As for `open_data`.
        trained_on: The description that the model keeps.
        test: As for `load_dataset`.
        **settings: The fields of `Reading`. The task matters only if the model's file named no
            outputs.

    Returns:
        The data set, with the model's task. If the model's file named no outputs, and the data has
        as many as the model, the data set keeps its own names.
    """
    reading, raw = Reading.from_keywords(settings), None
    if _is_path(data):
        stored = _StoredData(_spell(data), test, reading, to_score=True)
        if trained_on.names_known:
            raw = stored.read(Request().match_model(trained_on))
            dataset = assemble_dataset(stored.name, raw, trained_on.task)
        else:
            raw = stored.read(Request().match_format(trained_on.format))
            dataset = _match_task(assemble_dataset(stored.name, raw, reading.task), trained_on)
    else:
        if test is not None:
            raise UserError("test is for data that is given by name or path: leave it out")
        _refuse_unused(reading, data)
        if isinstance(data, Dataset):
            dataset = _match_task(
                align_dataset(data, trained_on.format, trained_on.task), trained_on
            )
        else:
            raw = _read_python_data(data, Request(trained_on.format, reading))
            dataset = assemble_dataset("arrays", raw, trained_on.task)
    # Weights without statistics take those of the training split, so then any scale is right.
    if trained_on.normalization or not dataset.test:
        return screen_test_data(dataset, trained_on, reading, raw.splits if raw else {})
    return dataset


@dataclass(frozen=True)
class _StoredData:
    """Data that is given by name or path, with the options of `load_dataset`."""

    name: str
    test: PathLike | None
    reading: Reading
    to_score: bool = False  # Whether only its held-out split is wanted.

    def read(self, request: Request) -> RawDataset:
        """Read the source and its test data.

        Args:
            request: The format to read it in. The user's options are added to it.

        Returns:
            The splits. A source with validation data but no test data is tested on the former.
        """
        name, request = self.name, replace(request, reading=self.reading)
        raw = self._read_one(name, request, find_twin=self.test is None)
        _refuse_unobeyed(self.reading, raw, name, self.test is not None)
        if self.test is not None:
            alike = request.for_test_data(raw.format)
            raw = raw.take_split_from(self._read_one(_spell(self.test), alike, find_twin=False))
        elif "validation" in raw.splits and "test" not in raw.splits:
            test = raw.splits["validation"]
            raw = replace(raw, splits={"train": raw.splits["train"], "test": test})
            raw = raw.add_note(f"there is no test split, so {test.origin} is the test data")
        return _complete(
            raw, request, "test" if self.to_score and "test" in raw.splits else "train"
        )

    def _read_one(self, name: str, request: Request, find_twin: bool) -> RawDataset:
        if name in NAMED:
            return NAMED[name](find_data_folder(self.reading.data_dir))
        if name.startswith("tfds:"):
            from densenet_jax.data.named.tfds import read_tfds  # Imports Pillow.

            return read_tfds(name.removeprefix("tfds:"), request, self.reading.data_dir)
        path = expand_home(name)
        if not name or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on some names.)
            raise UserError(
                f"{name!r} is no file or folder, nor one of {', '.join(NAMED)}, tfds:NAME"
            )
        return read_path(path, request, find_twin)


def _read_python_data(data: object, request: Request, origin: str = "the data") -> RawDataset:
    raw = read_object(data, origin, request)
    if request.reading.group not in (None, "none"):
        raise UserError("group names a column or files; for arrays and pairs, pass groups")
    _refuse_unobeyed(request.reading, raw, origin)
    return _complete(raw, request, "train")


def _refuse_unobeyed(reading: Reading, raw: RawDataset, name: str, has_test: bool = False) -> None:
    """Refuse any setting that had no effect on how a source was read."""
    holds = {
        "data_dir": True,
        "target": bool(raw.format.target_columns),
        "image_size": raw.format.shape[:-1] == (reading.image_size,) * 2,
        "lengths": raw.format.lengths == reading.lengths,
        "group": reading.group == "none",
        "labels": reading.labels == "none",
        "test_labels": has_test,
    }
    for setting in reading.given:
        if not (setting in _FOR_ANY_DATA or setting in raw.obeys or holds.get(setting)):
            raise UserError(
                f"--{setting.replace('_', '-')} has no meaning for {name}: leave it out"
            )


def _complete(raw: RawDataset, request: Request, grouped: str) -> RawDataset:
    """Apply the settings that hold for any source. `groups` are those of the split `grouped`."""
    reading, stored = request.reading, None if request.chooses_format else request.format
    raw = settle_precision(raw, request)
    if reading.groups is not None:
        raw = raw.add_groups(grouped, reading.groups, "groups")
    blank, uncertain = reading.blank_as, reading.uncertain_as
    if stored:
        blank = stored.blank_as if blank is None else blank
        uncertain = stored.uncertain_as if uncertain is None else uncertain
    if blank is None and uncertain is None:
        return raw
    splits = {role: fill_labels(each, blank, uncertain) for role, each in raw.splits.items()}
    format = replace(raw.format, blank_as=blank, uncertain_as=uncertain)
    counted = {"a blank label": blank, "a label of -1": uncertain}
    note = ", and ".join(f"{what} counts as {x}" for what, x in counted.items() if x is not None)
    return replace(raw, splits=splits, format=format).add_note(note)


def _is_path(value: object) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def _spell(source: PathLike) -> str:
    """Return a name or path as text, the way that the user typed it."""
    name = source.typed if isinstance(source, Location) else os.fspath(source)
    # `Path("./mnist")` drops its dot, but still means the user's folder and not the named set.
    return f"./{name}" if name in NAMED and isinstance(source, Path) and source.exists() else name


def _refuse_unused(reading: Reading, data: object) -> None:
    """Refuse the settings that Python data could not obey. A Dataset has been read already."""
    usable = _FOR_A_DATASET if isinstance(data, Dataset) else _FOR_PYTHON_DATA
    if unused := [name for name in reading.given if name not in usable]:
        raise UserError(f"{unused[0]} is for data that is given by name or path: leave it out")


def _read_for_training(stored: _StoredData, format: InputFormat | None) -> RawDataset:
    """Read data in the `format` of loaded weights if that suits it, and else in its own."""
    if format is None:
        return stored.read(Request())
    if format.takes_pictures:
        return stored.read(Request(earlier=format).match_format(format))
    return stored.read(Request(earlier=format))


def _open_split(given: object, role: str, dataset: Dataset) -> Split:
    """Make a split of `dataset` from validation or test data that was passed beside it."""
    if isinstance(given, Dataset):
        given = align_dataset(given, dataset.format, dataset.task)
        examples = restore_labels(given, given.held_out, dataset.task)
    else:
        examples = _read_python_data(given, Request(dataset.format), f"the {role} data").held_out
    return make_split(examples, dataset.task, dataset.format.shape)


def _list_files(given: object) -> tuple[str, ...]:
    return given.files if isinstance(given, Dataset) else ()


def _match_task(dataset: Dataset, trained_on: DataDescription) -> Dataset:
    """Give `dataset` the model's task, unless it supplies the names that the model lacks."""
    own, wanted = dataset.task, trained_on.task
    if not trained_on.names_known and (own.kind, len(own.names)) == (
        wanted.kind,
        len(wanted.names),
    ):
        return dataset
    return change_task(dataset, wanted)
