"""The table of readers, and the choice of a reader for a path or a Python object.

To read a new format, write `read_x(path, request) -> RawDataset` in a file of this folder and add
a row to `READERS`. Training, `evaluate` and `predict` then all take it.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from densenet_jax.data.examples import RawDataset, Request
from densenet_jax.data.readers.array_files import read_npy_file, read_npz_file
from densenet_jax.data.readers.arrays import read_arrays
from densenet_jax.data.readers.pairs import read_pairs
from densenet_jax.data.readers.tables.reader import read_tabular
from densenet_jax.data.readers.ts import read_ts
from densenet_jax.data.readers.twins import find_test_file, find_training_file
from densenet_jax.errors import UserError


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
    for reader in READERS:
        if path.suffix.lower() in reader.endings:
            return reader.read(path, request).add_files(path)
    known = ", ".join(ending for reader in READERS for ending in reader.endings if ending)
    raise UserError(f"{path} is of no known kind; give a folder, or one of {known}")


def read_path(path: Path, request: Request, find_twin: bool) -> RawDataset:
    """Read a file, the folder of a time-series archive, or a folder of pictures.

    Args:
        path: A file or folder that exists.
        request: How to read it.
        find_twin: Whether a file `X_TRAIN` takes the `X_TEST` beside it as its test split. In an
            archive's folder it always does.

    Returns:
        The splits that were found.
    """
    if path.is_dir():
        endings = [ending for each in READERS if each.in_archives for ending in each.endings]
        if training_file := find_training_file(path, endings):
            return read_path(training_file, request, find_twin=True)
        from densenet_jax.data.readers.pictures.folders import read_folder  # Imports Pillow.

        return read_folder(path, request)
    raw = read_file(path, request)
    if find_twin and "test" not in raw.splits and (twin := find_test_file(path)):
        raw = raw.take_test_from(read_file(twin, request.for_test_data(raw.format)))
        return raw.add_note(f"the test data is {twin}")
    return raw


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
    return read_pairs(source, origin, request)
