"""Inputs to predict on, read exactly as a model's training data was."""

import os
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, Request, is_picture, list_names
from densenet_jax.data.readers.arrays import (
    channels_last,
    check_scale,
    is_tensor,
    raw_values,
    to_numpy,
)
from densenet_jax.data.readers.folders import find_pictures
from densenet_jax.data.readers.picture_stream import picture_source
from densenet_jax.data.sources import read_file, usual_target
from densenet_jax.errors import UserError
from densenet_jax.files.npz import read_npz
from densenet_jax.files.paths import expand_home
from densenet_jax.tasks import Task

Named = tuple[list[str], Inputs]


def read_inputs(
    inputs: Any, format: InputFormat, task: Task | None = None, notes: list[str] | None = None
) -> Named:
    """A name for each example, and the raw inputs [examples, *format.shape], in order.

    `inputs` is an array of one example or many, or one or more paths or PIL images. What was
    skipped or assumed is added to `notes`.
    """
    notes = [] if notes is None else notes
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not items:
        raise UserError("there is nothing to predict on; give at least one input")
    request = Request(format, usual_target=usual_target(format, task), labelled=False)
    if not any(isinstance(item, str | os.PathLike | Image.Image) for item in items):
        sizes_differ = len({np.shape(item) for item in items}) > 1
        if not sizes_differ:
            return _from_array(inputs, "the array", request)
    parts: list[Named] = []
    found = [each for item in items for each in _expanded(item, notes)]
    for pictures, group in groupby(enumerate(found), lambda entry: _is_picture(entry[1])):
        if pictures:
            parts.append(_from_pictures(dict(group), request, notes))
        else:
            parts += [_from_other(item, index, request, notes) for index, item in group]
    if len(parts) == 1:
        return parts[0]
    arrays = [read(part, np.arange(len(part))) for _, part in parts]
    return [name for names, _ in parts for name in names], np.concatenate(arrays)


def _expanded(item: Any, notes: list[str]) -> list[Any]:
    """A folder's pictures, or the item itself. Paths become text."""
    if not isinstance(item, str | os.PathLike):
        return [item]
    path = expand_home(item)
    if not path.exists():
        raise UserError(f"{item} does not exist; check the path")
    skipped: list[Path] = []
    pictures = find_pictures(path, skipped) if path.is_dir() else [str(path)]
    if not pictures:
        raise UserError(f"{item} holds no pictures; name its tables or arrays one by one")
    if skipped:
        notes.append(
            f"skipped {len(skipped):,} file(s) that are no pictures: {list_names(skipped)}"
        )
    return pictures


def _is_picture(item: Any) -> bool:
    return isinstance(item, Image.Image) or (isinstance(item, str) and is_picture(item))


def _from_pictures(pictures: dict[int, Any], request: Request, notes: list[str]) -> Named:
    names = [item if isinstance(item, str) else f"picture {i}" for i, item in pictures.items()]
    items: Any = list(pictures.values())
    source = picture_source({"train": Examples(names[0], items, np.empty(0))}, request)
    notes += source.notes
    return names, source.splits["train"].inputs


def _from_other(item: Any, index: int, request: Request, notes: list[str]) -> Named:
    if not isinstance(item, str):
        return _from_array(item, f"array {index}", request)
    path = Path(item)
    if path.suffix.lower() == ".npy":
        return _from_array(_read_npy(path), item, request)
    if path.suffix.lower() == ".npz":
        arrays = {name.lower(): array for name, array in read_npz(path).items()}
        usual: list[str] = [name for name in ("x_test", "x", "x_train") if name in arrays]
        if not usual and len(arrays) != 1:
            raise UserError(f"{path} has the arrays {list_names(list(arrays))}; name the inputs x")
        name = (usual or list(arrays))[0]
        return _from_array(arrays[name], f"{path} ({name})", request)
    source = read_file(path, request)
    notes += source.notes
    examples = source.splits["train"]
    return [examples.place(row) for row in range(len(examples.inputs))], examples.inputs


def _read_npy(path: Path) -> np.ndarray:
    try:
        return np.array(np.lib.format.open_memmap(path, "r"))  # Checks the size; never unpickles.
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is not a whole .npy file of plain numbers: {error}") from error


def _from_array(given: Any, origin: str, request: Request) -> Named:
    format = request.format
    assert format is not None
    array = to_numpy(given, origin)
    tensor = is_tensor(given[0] if isinstance(given, list | tuple) else given)
    batches = [batch for batch in (array, array[None]) if 2 <= batch.ndim <= 5 and batch.size]
    views = [channels_last(batch, origin, tensor, format) for batch in batches]
    for view in views:
        if view.shape[1:] == format.shape:
            inputs = np.ascontiguousarray(raw_values(view, origin))
            check_scale(inputs, origin, format)
            return _row_names(origin, len(inputs)), inputs
    for view in views:
        photographs = view.dtype == np.uint8 and view.ndim == 4 and view.shape[-1] in (1, 3, 4)
        if format.short_side and photographs and min(view.shape[1:3]) > 4:
            images = [Image.fromarray(x[..., 0] if x.shape[-1] == 1 else x) for x in view]
            _, pictures = _from_pictures(dict(enumerate(images)), request, [])
            return _row_names(origin, len(view)), pictures
    raise UserError(
        f"{origin} has the shape {array.shape}, but the model's examples are {format.shape}"
    )


def _row_names(origin: str, count: int) -> list[str]:
    return [f"{origin}, row {row}" for row in range(count)]
