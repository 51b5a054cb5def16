"""timm's published DenseNets, from the hub, against timm's own results."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from densenet_jax.data.dataset import read
from densenet_jax.data.inputs import read_inputs
from densenet_jax.files.npz import read_npz
from densenet_jax.weights.exporting import export_weights
from densenet_jax.weights.loading import load_weights
from tests.weights.models import outputs

PHOTOGRAPHS = 4


@pytest.fixture(scope="module", params=["tv_in1k", "ra_in1k"])
def published(request):
    repository = f"timm/densenet121.{request.param}"
    try:
        path = hf_hub_download(repository, "model.safetensors")
    except OSError as error:
        pytest.skip(f"the hub is out of reach: {error}")
    return request.param, load_weights(f"hf:{repository}"), load_file(path)


def test_photographs_get_timms_probabilities(reference_data, published):
    tag, model, _ = published
    folder = reference_data / "imagenet"
    reference = read_npz(folder / "timm_logits.npz")
    paths = [folder / name for name in reference["files"][:PHOTOGRAPHS]]
    raw = read(read_inputs(paths, model.data)[1], np.arange(PHOTOGRAPHS))
    ours = model.data.task.decode(outputs(model, model.data.normalization(raw)))
    theirs = model.data.task.decode(reference[f"logits_{tag}"][:PHOTOGRAPHS])
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_import_then_export_gives_the_same_tensors(published, tmp_path):
    _, model, original = published
    export_weights(model, "torch", tmp_path / "out.safetensors")
    exported = load_file(tmp_path / "out.safetensors")
    assert exported.keys() == original.keys()
    for key in (key for key in original if not key.endswith("num_batches_tracked")):
        np.testing.assert_array_equal(exported[key], original[key], err_msg=key, strict=True)
