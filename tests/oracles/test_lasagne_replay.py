"""Runs of the original Lasagne program, repeated from its own initial weights."""

from pathlib import Path

import jax
import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.cli.main import main
from tests.oracles.comparing import count_devices

RUNS = Path(__file__).parent / "lasagne"


@pytest.mark.parametrize("formulation", ["fast", "standard"])
@pytest.mark.parametrize("case", ["fast_L10_k4", "standard_L10_k4"])
def test_every_epoch_has_the_originals_losses(case, formulation, tmp_path):
    folder, errors, weights = RUNS / case, tmp_path / "errors.npz", tmp_path / "weights.npz"
    flags = f"--recipe lasagne --no-augment --validate-test --epochs 8 --devices {count_devices()}"
    files = {
        "dataset": folder / "data.npz",
        "load-weights": folder / "initial.npz",
        "save-errors": errors,
        "save-weights": weights,
    }
    named = [f"--{flag}={path}" for flag, path in files.items()]
    assert main(["train", *flags.split(), f"--formulation={formulation}", *named]) == 0

    with np.load(errors) as ours, np.load(folder / "errors.npz") as theirs:
        assert (ours["errors"].shape, ours["errors"].dtype) == ((8, 4), np.float64)
        # The validation columns differ by design: the original averages 1 / deviation.
        np.testing.assert_allclose(ours["errors"][:, :2], theirs["errors"][:, :2], rtol=1e-4)
    trained, expected = (dn.load(path).variables for path in (weights, folder / "final.npz"))
    kernels = [
        {name: layer["kernel"] for name, layer in each["params"].items() if "kernel" in layer}
        for each in (trained, expected)
    ]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), *kernels)


def test_trained_weights_give_the_originals_probabilities(reference_data, cifar10_dir):
    folder = reference_data / "lasagne" / "trained_L16_k8"
    images = dn.load_dataset("cifar10", data_dir=cifar10_dir).test.inputs
    probabilities = dn.load(folder / "final.npz").predict(images)
    assert probabilities.shape == (10_000, 10)
    expected = np.load(folder / "test_probabilities.npy")
    np.testing.assert_allclose(probabilities, expected, rtol=0, atol=1e-4)
