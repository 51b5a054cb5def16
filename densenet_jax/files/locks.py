"""Locks that the system releases when their process ends, however that happens."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from densenet_jax.errors import UserError
from densenet_jax.files.paths import Location


@contextmanager
def lock_output(output: Location) -> Iterator[None]:
    """Keep other runs off a file within the context, and refuse if one is already on it.

    On a file system without locks, the run goes on without one. A plain marker file would outlive
    a killed job, and keep that job from resuming.

    Args:
        output: The file, which need not exist yet.
    """
    if not supports_locks(output.path.parent):
        yield
        return
    lock_file = output.path.with_name(f".{output.path.name}.lock")
    lock = FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise UserError(f"another run is writing {output}: stop it, or choose another") from error
    except OSError as error:
        raise UserError(f"cannot write beside {output}: {error.strerror}") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file; there `release` does it.
            lock_file.unlink()
        lock.release()


def supports_locks(folder: Path) -> bool:
    """Tell whether files in a folder can be locked. On some cluster file systems they cannot.

    Args:
        folder: One that we may write in.

    Returns:
        Whether `flock` works there.
    """
    if sys.platform == "win32":
        return True
    import fcntl

    # We ask the system directly. Without locks, `filelock` raises, warns or waits, by its version.
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
