"""Writing files so that no crash leaves half of one."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from densenet_jax.errors import UserError
from densenet_jax.files.paths import PathLike, locate, same_file


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is whole and on the disk."""
    target = _plain_file(path)
    temporary = _temporary_beside(target)
    try:
        with temporary.open("xb") as file:
            with suppress(OSError):  # A private file stays private.
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise _write_error(path, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_writable(path: PathLike) -> None:
    """Refuse now a path that `replace_atomically` would fail on after hours of work."""
    temporary = _temporary_beside(_plain_file(path))
    try:
        temporary.touch()
        temporary.unlink(missing_ok=True)
    except OSError as error:
        raise _write_error(path, error) from error


def refuse_overwriting(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an `output` that is one of the `inputs`."""
    if any(same_file(output, path) for path in inputs):
        raise UserError(f"{output} is also an input, and would be lost: choose another output")


def remove_leftovers(path: PathLike) -> None:
    """Remove the temporary files that killed writers of `path` left. No writer may be at work."""
    target = locate(path).path
    for leftover in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.tmp"):
        with suppress(OSError):  # It may be another user's.
            leftover.unlink()


def make_folder(path: PathLike) -> Path:
    """Make the folder `path` and those above it, if they are missing."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {path}: {error.strerror}") from error
    return Path(path)


def _plain_file(path: PathLike) -> Path:
    """Refuse a pipe or a device, since renaming would put a plain file in its place."""
    target = locate(path).path
    if os.path.exists(target) and not target.is_file():  # noqa: PTH110 (Path.exists may raise.)
        raise UserError(f"cannot write {path}: it is not a plain file; give a file's name")
    return target


def _temporary_beside(target: Path) -> Path:
    return target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")


def _write_error(path: PathLike, error: OSError) -> UserError:
    return UserError(f"cannot write {path}: {error.strerror or error}; mend that or choose another")
