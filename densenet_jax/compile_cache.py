"""Keeping compiled programs between runs."""

import os
from contextlib import suppress
from functools import cache

import jax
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
        status = folder.stat()
        if os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o077):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
            compilation_cache.reset_cache()  # JAX decides once, at its first compilation.
