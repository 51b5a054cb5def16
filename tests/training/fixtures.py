import signal

import numpy as np
import pytest

from tests.training.runs import Listener, examples, fit


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("examples") / "data.npz"
    np.savez(path, **examples())
    return path


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, data):
    """The folder of a run that nothing disturbed."""
    folder = tmp_path_factory.mktemp("unbroken")
    fit(folder, data)
    return folder


@pytest.fixture
def stopped(tmp_path, data):
    """The folder of a run that SIGTERM stopped in its second epoch."""
    with pytest.raises(KeyboardInterrupt):
        fit(
            tmp_path,
            data,
            observer=Listener("epoch 2/3", lambda: signal.raise_signal(signal.SIGTERM)),
        )
    return tmp_path


@pytest.fixture(autouse=True)
def single_steps(monkeypatch):
    """Dispatches end within an epoch, at places that do not depend on the machine's speed."""
    monkeypatch.setattr("densenet_jax.training.batches.DISPATCH_SECONDS", 0)
    monkeypatch.setattr("densenet_jax.training.batches.LONGEST_DISPATCH_SECONDS", 0)
