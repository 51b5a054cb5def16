"""Variables to compare two networks with, and the comparison."""

import jax
import numpy as np

from densenet_jax.nn.variables import initial_variables

OUTPUTS = 3


def disturbed_variables(design, shape):
    """With nothing left at 0 or 1, which would hide a mix-up."""
    rng = np.random.default_rng(0)

    def disturbed(path, value):
        noise = 0 if path[-1].key == "kernel" else rng.uniform(-0.3, 0.3, value.shape)
        return (value + noise).astype(np.float32)

    return jax.tree.map_with_path(disturbed, initial_variables(design, shape, OUTPUTS, "fan-in", 0))


def assert_close(ours, theirs, tolerance=1e-4):
    def check(path, our, their):
        limit = tolerance * max(1, np.abs(their).max())
        np.testing.assert_allclose(our, their, rtol=0, atol=limit, err_msg=str(path))

    jax.tree.map_with_path(check, ours, theirs)
