"""Keeping compiled programs between runs, in JAX's persistent cache."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax
from filelock import FileLock
from jax.experimental.compilation_cache import compilation_cache
from platformdirs import user_cache_path

from densenet_jax.files.locks import supports_locks

MAX_BYTES = 2 << 30


@cache
def enable() -> None:
    """Give JAX a folder for compiled programs, unless the user has given it one already.

    The folder must be private, because whoever can write a compiled program can run code. It must
    also support file locks, because JAX needs them to keep it within `MAX_BYTES`. If it does not
    meet both conditions, nothing is cached.
    """
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = user_cache_path("densenet-jax") / "compiled"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_suitable(folder):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
            compilation_cache.reset_cache()  # JAX reads these settings at its first compilation.
            _remove_unfinished(folder)


def disable() -> None:
    """Stop this process from reading or writing any cache, even in a folder that the user gave."""
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()


def _is_suitable(folder: Path) -> bool:
    # On Windows a user's folders are private, and have no modes to check.
    private = os.name == "nt" or (_is_ours(folder, 0o077) and _is_ours(folder.parent, 0o002))
    return private and supports_locks(folder)


def _is_ours(folder: Path, forbidden_modes: int) -> bool:
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & forbidden_modes


def _remove_unfinished(folder: Path) -> None:
    """Remove the entries that a process was writing when it was killed.

    JAX writes an entry in place, and then a second file with the time of its last use. It repairs
    neither. A truncated entry would be compiled again in every run, and a missing time would make
    every later write fail.
    """
    with FileLock(folder / ".lockfile", timeout=1):  # JAX holds this lock while it writes.
        for entry in folder.glob("*-cache"):
            used, status = entry.with_name(f"{entry.name.removesuffix('cache')}atime"), entry.stat()
            if not (status.st_size and used.exists() and used.stat().st_mtime >= status.st_mtime):
                entry.unlink()
                used.unlink(missing_ok=True)
