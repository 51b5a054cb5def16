"""The cache of compiled programs is private, repairs itself, and never holds a run up."""

import errno
import fcntl
import os

import jax
import numpy as np
import pytest
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh

from densenet_jax.runtime import compile_cache, hosts

enable = compile_cache.enable.__wrapped__  # As at the start of a process.


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where the cache will be, in a JAX that has none yet and would cache any program."""
    monkeypatch.setattr(compile_cache, "user_cache_path", lambda name: tmp_path / name)
    usual = dict(jax.config.values)
    changes = {
        "jax_enable_compilation_cache": True,
        "jax_compilation_cache_dir": None,
        "jax_compilation_cache_max_size": -1,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in changes.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
    yield tmp_path / "densenet-jax" / "compiled"
    for name in changes:
        jax.config.update(name, usual[name])
    compilation_cache.reset_cache()


def test_the_folder_is_private(folder):
    enable()
    assert jax.config.jax_compilation_cache_dir == str(folder)
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("fault", ["open", "open parent", "another's"])
def test_a_folder_that_others_could_write_to_is_not_used(fault, folder, monkeypatch):
    folder.mkdir(0o700, parents=True)
    if fault == "another's":
        monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    else:
        (folder if fault == "open" else folder.parent).chmod(0o777)
    enable()
    assert jax.config.jax_compilation_cache_dir is None


def test_the_users_own_folder_stays_in_force(folder, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    enable()
    assert jax.config.jax_compilation_cache_dir == str(tmp_path)
    assert not folder.exists()


def test_a_killed_writers_entry_is_written_again(folder):
    def new_process():
        jax.config.update("jax_compilation_cache_dir", None)
        enable()
        assert jax.jit(lambda x: x + 1)(np.float32(1)) == 2  # JAX warns of a damaged entry.
        (entry,) = folder.glob("*lambda*-cache")
        return entry, entry.stat()

    entry, written = new_process()
    assert new_process()[1].st_mtime_ns == written.st_mtime_ns
    os.truncate(entry, written.st_size // 2)
    next(folder.glob("*lambda*-atime")).unlink()
    assert new_process()[1].st_size > written.st_size // 2


@pytest.mark.parametrize("code", ["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
@pytest.mark.parametrize("users_own", [False, True])
def test_a_file_system_without_locks_gives_no_error_and_no_warning(
    code, users_own, folder, tmp_path, monkeypatch, recwarn
):
    def refuse(*_):
        raise OSError(getattr(errno, code), code)

    monkeypatch.setattr(fcntl, "flock", refuse)
    if users_own:
        jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    enable()
    assert jax.jit(lambda x: x + 1)(np.float32(1)) == 2
    assert recwarn.list == []
    assert bool(list(tmp_path.rglob("*-cache"))) == users_own  # JAX takes no lock in that folder.


@pytest.mark.parametrize("users_own", [False, True])
@pytest.mark.parametrize(
    ("platform", "count", "cached"), [("gpu", 2, False), ("gpu", 1, True), ("tpu", 2, True)]
)
def test_gpu_hosts_all_compile_even_what_host_0_has_cached(
    platform, count, cached, users_own, folder, tmp_path, monkeypatch
):
    def is_found_in_cache():
        events = []
        with monkeypatch.context() as patch:
            patch.setattr("jax._src.monitoring.record_event", events.append)
            jax.jit(lambda x: x + 1).lower(np.float32(1)).compile()
        return "/jax/compilation_cache/cache_hits" in events

    if users_own:
        jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    enable()
    assert [is_found_in_cache(), is_found_in_cache()] == [False, True]
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: platform)
        patch.setattr(jax, "process_count", lambda: count)
        patch.setattr(multihost_utils, "process_allgather", lambda value: [value] * count)
        hosts.connect(Mesh(jax.devices()[:2], ("devices",)))
    assert is_found_in_cache() == cached
