"""Settings and fixtures that all tests share."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from densenet_jax.cli.main import main

jax.config.update("jax_num_cpu_devices", 4)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Tests and their subprocesses share compiled programs, and leave the user's folders alone."""
    compiled = os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(tmp_path_factory.mktemp("jax"))
    jax.config.update("jax_compilation_cache_dir", compiled)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compiled)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
        patch.setenv("DENSENET_JAX_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def reference_data():
    """The folder of real data sets and reference outputs, which the repository does not hold."""
    folder = os.environ.get("DENSENET_JAX_TEST_DATA")
    if not folder:
        pytest.skip("DENSENET_JAX_TEST_DATA does not name a folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def cifar10_dir(reference_data, tmp_path_factory):
    """A data folder that holds the real `cifar-10-batches-bin`."""
    folder = tmp_path_factory.mktemp("cifar10")
    subprocess.run([sys.executable, reference_data / "unpack_cifar10.py", folder], check=True)
    return folder


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs in an empty folder, and returns standard output, or the one line of a refusal."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        out, err = capsys.readouterr()
        if status:
            assert (out, err.count("\n")) == ("", 1)
        return err if status else out

    return run
