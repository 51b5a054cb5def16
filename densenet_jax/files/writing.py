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
from densenet_jax.files.paths import PathLike, locate


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is whole and on the disk.

    Args:
        path: The file to write or replace. After an error it is as it was.

    Yields:
        A hidden temporary file beside it, open for writing.
    """
    target = _require_plain_file(path)
    temporary = _name_temporary(target)
    try:
        with temporary.open("x+b") as file:
            with suppress(OSError):  # If the old file was private, so is the new one.
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise _explain_failure(path, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_writable(path: PathLike) -> None:
    """Refuse now a path that `replace_atomically` would fail on after hours of work.

    Args:
        path: The file that will be written.
    """
    temporary = _name_temporary(_require_plain_file(path))
    try:
        temporary.touch()
        temporary.unlink(missing_ok=True)
    except OSError as error:
        raise _explain_failure(path, error) from error


def refuse_overwriting(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is also an input, under any name.

    Args:
        output: The existing file that will be replaced.
        inputs: The files that are read.
    """
    status = locate(output).path.stat()
    for path in inputs:  # There may be a million pictures, so each gets just one system call.
        with suppress(OSError):
            if os.path.samestat(status, os.stat(os.path.expanduser(path))):  # noqa: PTH111, PTH116
                raise UserError(
                    f"{output} is also an input, and would be lost: choose another output"
                )


def remove_leftovers(path: PathLike) -> None:
    """Remove the temporary files that killed writers left behind.

    Args:
        path: The file that they were writing. No writer of it may be at work now.
    """
    target = locate(path).path
    for leftover in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.tmp"):
        with suppress(OSError):  # The file may belong to another user.
            leftover.unlink()


def make_folder(path: PathLike) -> Path:
    """Make a folder and those above it, if they are missing.

    Args:
        path: The folder.

    Returns:
        Its resolved path.
    """
    folder = locate(path).path
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {path}: {error.strerror}") from error
    return folder


def _require_plain_file(path: PathLike) -> Path:
    """Refuse a folder, a pipe or a device, since renaming would put a file in its place."""
    target = locate(path).path
    if os.path.exists(target) and not target.is_file():  # noqa: PTH110 (Path.exists may raise.)
        raise UserError(f"cannot write {path}: it is not a plain file; give a file's name")
    return target


def _name_temporary(target: Path) -> Path:
    return target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")


def _explain_failure(path: PathLike, error: OSError) -> UserError:
    return UserError(f"cannot write {path}: {error.strerror or error}; mend that or choose another")
