"""Reading and writing the Lasagne recipe's files, against files that it wrote itself."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from densenet_jax.architectures import architecture
from densenet_jax.files.npz import read_npz, write_npz
from densenet_jax.tasks import MultiLabel
from densenet_jax.weights import lasagne
from densenet_jax.weights.exporting import export_weights
from densenet_jax.weights.loading import load_weights
from tests.weights.models import PETS, PLAIN, assert_refused, outputs, random_inputs, random_model

RUNS = Path(__file__).parents[1] / "oracles/lasagne"
FAST = RUNS / "fast_L10_k4" / "final.npz"


def probabilities(model, train, test):
    mean, std = train.mean((0, 1, 2)), train.std((0, 1, 2))
    return model.data.task.decode(outputs(model, ((test - mean) / std).astype(np.float32)))


@pytest.mark.parametrize("run", ["fast_L10_k4", "standard_L10_k4"])
def test_a_file_gives_the_originals_probabilities(run):
    model, data = load_weights(RUNS / run / "final.npz"), read_npz(RUNS / run / "data.npz")
    assert model.architecture == architecture(depth=10, growth_rate=4, epsilon=1e-4)
    assert (model.data.normalization, model.data.names_known) == (None, False)
    np.testing.assert_allclose(
        probabilities(model, data["x_train"], data["x_test"]),
        np.load(RUNS / run / "test_probabilities.npy"),
        atol=1e-5,
    )


def test_import_then_export_gives_the_file_back_whatever_its_zip_order(tmp_path):
    original = read_npz(FAST)
    write_npz(tmp_path / "sorted.npz", dict(sorted(original.items())))
    export_weights(load_weights(tmp_path / "sorted.npz"), "lasagne", tmp_path / "out.npz")
    exported = read_npz(tmp_path / "out.npz")
    assert exported.keys() == original.keys()
    for key, array in original.items():
        np.testing.assert_allclose(exported[key], array, rtol=1e-6, strict=True)


def test_an_export_keeps_the_outputs_despite_other_statistics_and_epsilon(tmp_path):
    model = random_model()
    # Below the recipe's epsilon, so that no variance can take up the difference.
    model.variables["batch_stats"]["block1_layer1_norm"]["var"][0] = 1e-6
    model.variables["params"]["block1_layer1_norm"]["scale"][0] = 1e-2
    export_weights(model, "lasagne", tmp_path / "out.npz")
    loaded, x = load_weights(tmp_path / "out.npz"), random_inputs()
    assert loaded.architecture == replace(PLAIN, epsilon=1e-4)
    np.testing.assert_allclose(outputs(loaded, x), outputs(model, x), atol=2e-5)


def test_a_missing_or_misshapen_array_is_named():
    arrays = read_npz(FAST)
    for key in arrays:
        rest = {name: array for name, array in arrays.items() if name != key}
        assert_refused(lasagne.from_arrays, rest, "f", match=f"f lacks the tensor {key}:")
        grown = rest | {key: arrays[key][None]}
        assert_refused(lasagne.from_arrays, grown, "f", match=f"{key} has shape")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arr_2": np.zeros(16)}, "inv_std of block1_layer1_norm is not above 0"),
        ({"arr_3": np.full(16, np.inf)}, "NaN or infinity in arr_3"),
        ({"arr_47": np.ones(1)}, "holds 48 arrays"),
    ],
)
def test_a_damaged_file_is_refused(change, message):
    assert_refused(lasagne.from_arrays, read_npz(FAST) | change, "f", match=message)


@pytest.mark.parametrize(
    ("design", "task", "message"),
    [
        (architecture("wrn-10-1"), PETS, "WRN-10-1 is not a DenseNet"),
        (architecture("densenet-bc"), PETS, "bottleneck False, not True; compression"),
        (replace(PLAIN, blocks=(1, 2)), PETS, "all of one size"),
        (replace(PLAIN, pooling="max"), PETS, "pooling 'avg', not 'max'"),
        (PLAIN, MultiLabel(("a", "b", "c")), "classification, not multilabel"),
    ],
)
def test_a_model_that_the_recipe_cannot_build_is_refused(design, task, message, tmp_path):
    model = replace(random_model().with_data(task=task), architecture=design)
    assert_refused(export_weights, model, "lasagne", tmp_path / "out.npz", match=message)
    assert not list(tmp_path.iterdir())
