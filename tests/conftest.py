"""Settings and fixtures that all tests share."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_matmul_precision", "highest")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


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
