"""Variables to compare two networks with, and the comparison."""

from contextlib import contextmanager, nullcontext
from functools import partial

import jax
import numpy as np

from densenet_jax.nn.variables import initial_variables

OUTPUTS = 3


def count_devices():
    """Two devices share a batch where there are two. A machine may have only one GPU."""
    return min(2, jax.local_device_count())


def on_the_cpu():
    """A context for code that is written for a CPU, and so must run there even beside a GPU."""
    return jax.default_device(jax.devices("cpu")[0])


@contextmanager
def as_users_run(network):
    """Trace and run `network` at the precision, and on the device, that it gets in training."""
    with on_the_cpu() if network.platform == "cpu" else nullcontext(), network.product_precision():
        yield


def apply_network(network, variables, x, **options):
    with as_users_run(network):
        return jax.jit(partial(network.apply, **options))(variables, x)


def make_variables(design, shape):
    """Initial variables with none left at 0 or 1, since such values would hide a mix-up."""
    rng = np.random.default_rng(0)

    def disturb(path, value):
        noise = 0 if path[-1].key == "kernel" else rng.uniform(-0.3, 0.3, value.shape)
        return (value + noise).astype(np.float32)

    return jax.tree.map_with_path(disturb, initial_variables(design, shape, OUTPUTS, "fan-in", 0))


def assert_close(ours, theirs, tolerance=1e-4):
    def check(path, our, their):
        limit = tolerance * max(1, np.abs(their).max())
        np.testing.assert_allclose(our, their, rtol=0, atol=limit, err_msg=str(path))

    jax.tree.map_with_path(check, ours, theirs)
