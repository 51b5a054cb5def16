"""Opening inputs to predict on, which are read exactly as a model's training data was."""

import os
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.data.description import DataDescription, InputFormat
from densenet_jax.data.examples import Examples, RawDataset, Request, is_picture, list_names
from densenet_jax.data.precision import settle_precision
from densenet_jax.data.readers.arrays import read_unlabelled_array
from densenet_jax.data.readers.pictures.finding import FoundPictures
from densenet_jax.data.readers.pictures.stream import read_pictures
from densenet_jax.data.readers.recordings import TEXT_ENDINGS, find_recordings, read_recordings
from densenet_jax.data.readers.registry import read_file
from densenet_jax.data.reading import PREDICTING_NAMES, Reading
from densenet_jax.data.screening import Screen, screen_for_model
from densenet_jax.errors import UserError, require_choice
from densenet_jax.files.paths import expand_home


class NamedInputs(NamedTuple):
    """Examples to predict on, in the order in which they were given."""

    names: list[str]  # A picture's path, or a file and a row.
    inputs: Inputs  # Raw: [examples, *spatial, channels].


class _Recordings(NamedTuple):
    """Files that each hold one example."""

    origin: str
    files: list[Path]


def read_inputs(
    inputs: Any,
    trained_on: DataDescription,
    notes: list[str] | None = None,
    **settings: Any,
) -> NamedInputs:
    """Read whatever a user gives a model to predict on.

    Args:
        inputs: An array of one example or many, or one or more PIL images or paths to pictures,
            folders, tables and array files.
        trained_on: The description that the model keeps.
        notes: A list to which is added what was skipped or assumed.
        **settings: The fields of `Reading` that `PREDICTING_NAMES` lists.

    Returns:
        The examples, and a name for each.
    """
    notes = [] if notes is None else notes
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not items:
        raise UserError("there is nothing to predict on; give at least one input")
    for name in settings:
        require_choice("option", name, PREDICTING_NAMES)
    # Inputs are dropped only on request, since a caller counts on an answer for each.
    if trained_on.format.wild_values == "keep" and not settings.get("wild_values"):
        settings["wild_values"] = "keep"
    reading = Reading(**settings)
    screen = replace(screen_for_model(trained_on, reading), notes=notes)
    request = Request(reading=reading, labelled=False).match_model(trained_on)
    only_arrays = not any(isinstance(item, str | os.PathLike | Image.Image) for item in items)
    if reading.lengths and len(trained_on.format.shape) != 2:
        raise UserError("--lengths is for signals, and this model takes none: leave it out")
    if reading.white_level and (only_arrays or not trained_on.format.takes_pictures):
        raise UserError("--white-level is for picture files, and these are none: leave it out")
    if only_arrays and len({np.shape(item) for item in items}) == 1:
        return _name_rows(read_unlabelled_array(inputs, "the array", request), screen)

    parts: list[NamedInputs] = []
    found = [each for item in items for each in _expand_folder(item, trained_on.format, notes)]
    # Neighbouring pictures are read together, so that they are decoded in parallel.
    for are_pictures, group in groupby(enumerate(found), lambda entry: _is_picture(entry[1])):
        if are_pictures:
            parts.append(_read_picture_group(dict(group), request, notes))
            continue
        for index, item in group:
            if isinstance(item, _Recordings):
                raw = read_recordings(item.files, item.origin, request)
                parts.append(_name_rows(raw, screen, list(map(str, item.files))))
                continue
            if isinstance(item, str):
                raw = read_file(Path(item), request)
            else:
                raw = read_unlabelled_array(item, f"array {index}", request)
            parts.append(_name_rows(raw, screen))
    if len(parts) == 1:
        return parts[0]
    arrays = [read(part.inputs, np.arange(len(part.inputs))) for part in parts]
    return NamedInputs([name for part in parts for name in part.names], np.concatenate(arrays))


def _expand_folder(item: Any, format: InputFormat, notes: list[str]) -> list[Any]:
    """Return a folder's pictures or recordings, or else the item itself, with a path as text."""
    if not isinstance(item, str | os.PathLike):
        return [item]
    path = expand_home(item)
    if not path.exists():
        raise UserError(f"{item} does not exist; check the path")
    if format.channel_columns and path.is_dir() and (found := find_recordings(path)).recordings:
        if others := found.others:
            notes.append(f"skipped {len(others):,} file(s) of another kind: {list_names(others)}")
        return [_Recordings(str(path), found.recordings)]
    if format.channel_columns and path.is_file() and path.suffix.lower() in TEXT_ENDINGS:
        return [_Recordings(str(path), [path])]
    if not path.is_dir():
        return [str(path)]
    pictures = FoundPictures(path, format.skip)
    if not pictures.names:
        raise UserError(f"{item} holds no pictures; name its tables or arrays one by one")
    notes += pictures.describe_left_out()
    return [str(path / name) for name in pictures.names]


def _is_picture(item: object) -> bool:
    return isinstance(item, Image.Image) or (isinstance(item, str) and is_picture(item))


def _read_picture_group(
    pictures: dict[int, Any], request: Request, notes: list[str]
) -> NamedInputs:
    """Read paths and PIL images, which are keyed by their position among all the inputs."""
    names = [item if isinstance(item, str) else f"picture {i}" for i, item in pictures.items()]
    # They are decoded later, perhaps after the working folder has changed.
    items: Any = [os.path.abspath(x) if isinstance(x, str) else x for x in pictures.values()]  # noqa: PTH100
    raw = read_pictures({"train": Examples(names[0], items, np.empty(0))}, request)
    notes += raw.notes
    return NamedInputs(names, raw.splits["train"].inputs)


def _name_rows(raw: RawDataset, screen: Screen, names: list[str] | None = None) -> NamedInputs:
    """Name a source's examples, and check their numbers. The notes go to those of `screen`."""
    screen.notes += raw.notes
    examples = settle_precision(raw, Request(screen.format)).splits["train"]
    names = names or [examples.name_row(row) for row in range(len(examples.inputs))]
    rows = screen.find_rows(examples.origin, examples.inputs, names.__getitem__)
    if rows is None:
        return NamedInputs(names, examples.inputs)
    return NamedInputs([names[row] for row in rows], examples.inputs[rows])
