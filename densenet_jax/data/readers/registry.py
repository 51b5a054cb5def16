"""The table of readers, and the choice of a reader for a path or a Python object.

To read a new format, write `read_x(path, request) -> RawDataset` in a file of this folder and add
a row to `READERS`. Training, `evaluate` and `predict` then all take it.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from densenet_jax.data.examples import RawDataset, Request
from densenet_jax.data.readers.array_files import read_npy_file, read_npz_file
from densenet_jax.data.readers.arrays import read_arrays
from densenet_jax.data.readers.companions.finding import find_inputs_file, find_other_split
from densenet_jax.data.readers.companions.labels import find_labels, read_with_labels
from densenet_jax.data.readers.companions.twins import find_test_file, find_training_file
from densenet_jax.data.readers.pairs import read_pairs
from densenet_jax.data.readers.pictures.scanners import refuse_scanner_files
from densenet_jax.data.readers.recordings import find_recordings, read_recording_folder
from densenet_jax.data.readers.tables.reader import read_tabular
from densenet_jax.data.readers.ts import read_ts
from densenet_jax.errors import UserError
from densenet_jax.files.paths import expand_home


class Reader(NamedTuple):
    """One file format."""

    endings: tuple[str, ...]  # In lower case. The empty one is for names without an ending.
    read: Callable[[Path, Request], RawDataset]
    in_archives: bool = False  # Whether to look for it in a folder of a time-series archive.


# An archive's folder may hold the same data in several formats. The first ending here is read.
READERS = (
    Reader((".ts",), read_ts, in_archives=True),
    Reader((".tsv", ".txt", ".csv", ".tab", ".dat", ".data", ""), read_tabular, in_archives=True),
    Reader((".npz",), read_npz_file),
    Reader((".npy",), read_npy_file),
)


def read_file(path: Path, request: Request) -> RawDataset:
    """Read one file with the reader for its ending.

    Args:
        path: The file.
        request: How to read it.

    Returns:
        Its examples.
    """
    refuse_scanner_files([path])
    for reader in READERS:
        if path.suffix.lower() in reader.endings:
            return reader.read(path, request).add_files(path)
    known = ", ".join(ending for reader in READERS for ending in reader.endings if ending)
    raise UserError(f"{path} is of no known kind; give a folder, or one of {known}")


def read_path(path: Path, request: Request, find_twin: bool) -> RawDataset:
    """Read a file with those that belong to it, or a folder of any layout.

    Args:
        path: A file or folder that exists.
        request: How to read it.
        find_twin: Whether a file `X_TRAIN` takes the `X_TEST` beside it as its test split. In an
            archive's folder it always does.

    Returns:
        The splits that were found.
    """
    if path.is_dir():
        return _read_folder(path, request)
    if labels := find_labels(path, request):
        return _read_pairs_of_files(path, labels, request, find_twin)
    raw = read_file(path, request)
    if find_twin and "test" not in raw.splits and (twin := find_test_file(path)):
        raw = raw.take_split_from(read_file(twin, request.for_test_data(raw.format)))
        return raw.add_note(f"the test data is {twin}")
    return raw


def _read_folder(folder: Path, request: Request) -> RawDataset:
    found = find_recordings(folder)
    endings = [ending for each in READERS if each.in_archives for ending in each.endings]
    inputs_file = None if found.has_pictures else find_inputs_file(folder)
    if training_file := inputs_file or find_training_file(folder, endings):
        return read_path(training_file, request, find_twin=True)
    # A few text files among many others, such as a scanner's, are not what the folder is for.
    if 3 * sum(file.parent != folder for file in found.recordings) > len(found.others):
        return read_recording_folder(folder, found, request)
    from densenet_jax.data.readers.pictures.folders import read_folder  # Imports Pillow.

    return read_folder(folder, request)


def _read_pairs_of_files(path: Path, labels: Path, request: Request, find_test: bool) -> RawDataset:
    """Read inputs with their labels, and the like pairs of the other splits."""
    raw = read_with_labels(path, labels, request, read_file)
    for role in () if request.held_out else ("validation", "test")[: 1 + find_test]:
        if not (inputs := find_other_split(path, role)):
            continue
        alike = request.for_test_data(raw.format)
        if role == "test" and (given := request.reading.test_labels):
            own: Path | None = expand_home(given)
            raw = replace(raw, obeys=raw.obeys | {"test_labels"})
        else:
            alike = replace(alike, reading=replace(alike.reading, labels=None))
            own = find_other_split(labels, role) or find_labels(inputs, alike)
        if own:
            raw = raw.take_split_from(read_with_labels(inputs, own, alike, read_file), role)
            raw = raw.add_note(f"the {role} data is {inputs}")
        else:
            advice = "; --test-labels names them" if role == "test" else ""
            raw = raw.add_note(f"{inputs} is not used, since it has no labels{advice}")
    return raw


def _are_unequal_signals(pairs: Sequence[Any]) -> bool:
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        return False
    shapes = {getattr(x, "shape", ()) for x, _ in pairs}
    batched = any(np.ndim(y) for _, y in pairs[:1])
    return len(shapes) > 1 and all(len(shape) in (1, 2) for shape in shapes) and not batched


def read_object(source: object, origin: str, request: Request) -> RawDataset:
    """Read data that a Python program passes.

    Args:
        source: A tuple (x, y) of arrays, or anything that gives (x, y) pairs.
        origin: What messages call it.
        request: How to read it.

    Returns:
        Its examples, as the split "train".
    """
    if isinstance(source, str | os.PathLike):
        raise UserError(f"{origin} must be arrays or (x, y) pairs; load_dataset reads files")
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], tuple):
        return read_arrays(source[0], source[1], origin, request)
    if isinstance(source, list | tuple) and _are_unequal_signals(source):
        x, y = zip(*source, strict=True)
        return read_arrays(x, y, origin, request)
    return read_pairs(source, origin, request)
