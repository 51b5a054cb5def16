"""The public functions that tie the parts together."""

import os
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, TypeGuard

from densenet_jax.architectures import Architecture
from densenet_jax.data.columns import same_names
from densenet_jax.data.dataset import Dataset
from densenet_jax.data.readers.arrays import check_scale
from densenet_jax.data.readers.twins import twin_of
from densenet_jax.data.sources import as_dataset, load_dataset
from densenet_jax.errors import UserError, require_choice
from densenet_jax.files.paths import PathLike, expand_home
from densenet_jax.model import Model
from densenet_jax.nn.computing import Formulation, Precision
from densenet_jax.runtime import devices as local
from densenet_jax.runtime import hosts
from densenet_jax.training.defaults import ModelRequest
from densenet_jax.training.loop import Run, train
from densenet_jax.training.observer import Observer
from densenet_jax.training.options import Options
from densenet_jax.training.plan import make_plan
from densenet_jax.training.saving.outputs import Outputs
from densenet_jax.weights.loading import load_weights
from densenet_jax.weights.weights import Weights


def load(
    source: PathLike,
    *,
    formulation: Formulation = "fast",
    precision: Precision = "float32",
    devices: int | None = None,
) -> Model:
    """The model in our `.npz`, the Lasagne recipe's, a PyTorch state dict, or `hf:OWNER/NAME`."""
    local.prepare(devices)
    return Model(load_weights(source), formulation, precision, devices)


def fit(
    model: Architecture | ModelRequest | str | None,
    data: Any,
    val: Any = None,
    *,
    task: str | None = None,
    target: Sequence[str] | None = None,
    image_size: int | None = None,
    test: Any = None,
    data_dir: PathLike | None = None,
    weights: Model | PathLike | None = None,
    save_weights: PathLike | None = None,
    save_errors: PathLike | None = None,
    checkpoint: PathLike | None = None,
    restart: bool = False,
    observer: Observer | None = None,
    **options: Any,
) -> Run:
    """Train `model`: an architecture, a model's name, or None for one that suits the data.

    `data` is a Dataset, arrays (x, y), any source of such pairs, or a name or path, which is read
    by `load_dataset` with `target`, `image_size` and `data_dir`. `val` is scored after each epoch,
    and `test` at the end. `weights` are trained further. With any output or `checkpoint`, an
    unfinished run resumes, unless `restart`. `options` are the fields of `Options`.
    """
    for name in options:
        require_choice("option", name, [field.name for field in fields(Options)])
    chosen = Options(**options)
    if chosen.validate is None:
        chosen = replace(chosen, validate=val is not None)
    if chosen.validate == "test" and val is not None:
        raise UserError('validate="test" would leave val unused: leave one of them out')
    if model is None or isinstance(model, str):
        model = ModelRequest(model)
    if not isinstance(model, Architecture | ModelRequest):
        raise UserError(
            f"a {type(model).__name__} is no architecture or model's name; "
            "to train a model further, pass None and weights=model"
        )
    if isinstance(model, ModelRequest) and (model.name or (weights is None and model.changes)):
        model.describe()  # A mistake is named before the data is read.
    local.prepare(chosen.devices)
    outputs = Outputs.of(save_weights, save_errors, checkpoint)
    named = [each.name if isinstance(each, Dataset) else each for each in (data, val, test)]
    inputs = [file for each in named if _is_path(each) for file in _files_of(each)]
    with outputs.claimed(inputs, None if isinstance(weights, Model) else weights):
        with hosts.fail_together():
            loaded = None
            if weights is not None:
                loaded = weights.weights if isinstance(weights, Model) else load_weights(weights)
            reading = {"target": target, "image_size": image_size, "data_dir": data_dir}
            dataset = _gathered(data, val, test, task, loaded, reading)
            plan = make_plan(model, dataset, loaded, chosen)
        return train(plan, outputs, observer or Observer(), restart)


def _gathered(
    data: Any,
    val: Any,
    test: Any,
    task: str | None,
    loaded: Weights | None,
    reading: dict[str, Any],
) -> Dataset:
    """One Dataset of all three. An argument that could have no effect is refused."""
    if _is_path(data):
        test_path, test = (test, None) if _is_path(test) else (None, test)
        data = _read_for(loaded, data, task=task, test=test_path, **reading)
    elif unused := [name for name, value in reading.items() if value is not None]:
        raise UserError(f"{unused[0]} is for data that is given by name or path: leave it out")
    dataset = as_dataset(data, val, task=task, format=loaded.data.format if loaded else None)
    if task not in (None, dataset.task.kind):
        raise UserError(
            f"{dataset.name} was read for {dataset.task.kind}: tell load_dataset the task"
        )
    if test is not None:
        dataset = replace(dataset, test=as_dataset(dataset, test, role="test").validation)
    for role, split in ("validation", dataset.validation), ("test", dataset.test):
        if split:
            check_scale(split.inputs, f"the {role} data", dataset.format)
    return dataset


def _is_path(value: Any) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def _files_of(source: PathLike) -> list[PathLike]:
    """`source`, and the test file that is read with it."""
    path = expand_home(source)
    twin = twin_of(path) if os.path.isfile(path) else None  # noqa: PTH113
    return [source, twin] if twin else [source]


def _read_for(weights: Weights | None, source: PathLike, **options: Any) -> Dataset:
    """Pictures as `weights` saw theirs, and a table's columns in their order if they are theirs."""
    format = weights.data.format if weights else None
    if format and format.pixels and len(format.shape) == 3 and format.shape[-1] in (1, 3):
        return load_dataset(source, format=format, **options)
    dataset = load_dataset(source, **options)
    columns = dataset.format.columns
    if format and columns != format.columns and same_names(columns, format.columns):
        return load_dataset(source, format=format, **options)
    return dataset
