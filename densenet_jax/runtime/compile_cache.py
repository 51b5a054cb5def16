"""Keeping compiled programs between runs."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax
from filelock import FileLock
from jax.experimental.compilation_cache import compilation_cache
from platformdirs import user_cache_path

MAX_BYTES = 2 << 30


@cache
def enable() -> None:
    """Use a private folder, since whoever can write a compiled program can run code.

    A folder that the user has given JAX stays in force. Without a safe one, nothing is cached.
    """
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = user_cache_path("densenet-jax") / "compiled"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "nt" or (_is_ours(folder, 0o077) and _is_ours(folder.parent, 0o002)):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
            compilation_cache.reset_cache()  # JAX decides once, at its first compilation.
            _remove_unfinished(folder)


def disable() -> None:
    """Neither read nor write any cache in this process, even one that the user has given JAX."""
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()


def _is_ours(folder: Path, forbidden_modes: int) -> bool:
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & forbidden_modes


def _remove_unfinished(folder: Path) -> None:
    """JAX writes an entry in place and then its time of use, and never mends either.

    Half an entry would be compiled afresh in every run, and a missing time fails every later write.
    """
    with FileLock(folder / ".lockfile", timeout=1):  # JAX holds it while it writes.
        for entry in folder.glob("*-cache"):
            used, status = entry.with_name(f"{entry.name.removesuffix('cache')}atime"), entry.stat()
            if not (status.st_size and used.exists() and used.stat().st_mtime >= status.st_mtime):
                entry.unlink()
                used.unlink(missing_ok=True)
