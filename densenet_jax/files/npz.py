"""NumPy's `.npz` files, without pickles."""

import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from densenet_jax.errors import UserError
from densenet_jax.files.paths import PathLike, locate
from densenet_jax.files.writing import replace_atomically

MAX_NPZ_BYTES = 64 << 30
# NumPy 2.0 and 2.1 did not know this argument of `savez`, and stored it as an array of our files.
STRAY_KEY = "allow_pickle"


def write_npz(path: PathLike, arrays: Mapping[str, Any], comment: str = "") -> None:
    """Write or replace one file.

    Args:
        path: The file's name, which is taken as it is.
        arrays: Arrays or lists of numbers or text, by name.
        comment: Text for the zip archive's comment, which NumPy's readers ignore.
    """
    with replace_atomically(path) as file:
        np.savez(file, **arrays)
        if comment:
            with zipfile.ZipFile(file, "a") as archive:
                archive.comment = comment.encode()


def write_npz_files(files: Mapping[PathLike, Mapping[str, Any]]) -> None:
    """Write all files before replacing any, so that a full disk leaves the old ones together.

    Args:
        files: For each path, its arrays by name.
    """
    with ExitStack() as stack:
        for path, arrays in files.items():
            file = stack.enter_context(replace_atomically(path))
            np.savez(file, **arrays)
            file.flush()


def read_npz(path: PathLike) -> dict[str, np.ndarray]:
    """Read a whole file. Pickled objects are refused, so reading runs no code.

    Args:
        path: The file.

    Returns:
        Its arrays by name.
    """
    try:
        with locate(path).path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            assert archive.zip is not None
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_NPZ_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_NPZ_BYTES >> 30} GiB")
            return {name: np.asarray(archive[name]) for name in archive.files if name != STRAY_KEY}
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # Damage raises many types of error in zipfile and NumPy.
        raise UserError(f"{path} is not a whole .npz file of plain arrays: {error}") from error
