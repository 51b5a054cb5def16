"""Reading and writing torchvision's and timm's state dicts."""

import argparse
import json
import re
import sys
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from huggingface_hub import constants as hub_settings
from safetensors.numpy import load_file, save_file

from densenet_jax.data.description import InputFormat, Normalization
from densenet_jax.tasks import Regression
from densenet_jax.weights.exporting import export_weights
from densenet_jax.weights.loading import load_weights
from densenet_jax.weights.state_dicts import to_tensors
from tests.weights.models import (
    PLAIN,
    TORCHVISION_LIKE,
    assert_refused,
    assert_same_model,
    assert_same_variables,
    outputs,
    random_inputs,
    random_model,
)

DESIGN = replace(TORCHVISION_LIKE, epsilon=1e-5)
CONFIG = {
    "label_names": ["ant", "bee", "wasp"],
    "pretrained_cfg": {
        "input_size": [3, 96, 96],
        "crop_pct": 0.9,
        "interpolation": "bilinear",
        "mean": [0.5, 0.25, 0],
        "std": [1, 1, 0.5],
    },
}


@pytest.fixture(scope="module")
def model():
    return random_model(DESIGN)


@pytest.fixture
def file(model, tmp_path):
    save_file(to_tensors(model.variables), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def module(model, torch):
    from benchmarks import torch_models

    module = torch_models.build(DESIGN, model.data.format.shape, 3)
    torch_models.load_variables(module, model.variables)
    return module.eval()


def test_a_home_folder_that_the_shell_left_unexpanded(model, file, monkeypatch):
    monkeypatch.setenv("HOME", str(file.parent))
    assert_same_variables(load_weights(f"~/{file.name}").variables, model.variables)


@pytest.mark.parametrize("prefix", ["", "module."])
@pytest.mark.parametrize("dot", ["", "."])
def test_every_spelling_of_the_keys_loads(model, module, torch, prefix, dot, tmp_path):
    state = {
        prefix + re.sub(r"(layer\d\.(norm|conv))", rf"\1{dot}", key): tensor
        for key, tensor in module.state_dict().items()
    }
    assert f"{prefix}features.denseblock1.denselayer1.norm{dot}1.weight" in state
    torch.save(state, tmp_path / "model.pth", _use_new_zipfile_serialization=not dot)
    loaded = load_weights(tmp_path / "model.pth")
    assert loaded.architecture == DESIGN
    assert_same_variables(loaded.variables, model.variables)


def test_a_training_checkpoint_loads(model, module, torch, tmp_path):
    content = {"epoch": 3, "args": argparse.Namespace(lr=0.1), "state_dict": module.state_dict()}
    torch.save(content, tmp_path / "LAST.PT")
    assert_same_variables(load_weights(tmp_path / "LAST.PT").variables, model.variables)


def test_a_pickle_cannot_run_code_or_claim_memory(torch, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for value in (Payload(), torch.zeros(1).expand(10**9, 1024)):
        torch.save({"classifier.weight": value}, tmp_path / "model.pth")
        assert_refused(load_weights, tmp_path / "model.pth", match="not a whole state dict")
    assert not (tmp_path / "ran").exists()


def test_a_pickle_without_pytorch_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "model.bin").touch()
    assert_refused(load_weights, tmp_path / "model.bin", match="needs PyTorch")


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_loads(file, dtype):
    tensors = {key: value.astype(dtype) for key, value in load_file(file).items()}
    save_file(tensors, file)
    bias = load_weights(file).variables["params"]["head_output"]["bias"]
    np.testing.assert_array_equal(bias, tensors["classifier.bias"].astype(np.float32), strict=True)


def test_a_missing_tensor_is_named(file):
    tensors = load_file(file)
    for key in (key for key in tensors if not key.endswith("num_batches_tracked")):
        save_file({name: value for name, value in tensors.items() if name != key}, file)
        assert_refused(load_weights, file, match=f"lacks the tensor {key}")


def test_other_and_truncated_files_are_refused(file):
    save_file(load_file(file) | {"features.conv1.weight": np.ones(1)}, file)
    assert_refused(load_weights, file, match="timm's deep stem")
    file.write_bytes(file.read_bytes()[:-1])
    assert_refused(load_weights, file, match="not a whole .safetensors file")
    save_file({"layer1.0.conv1.weight": np.ones(3)}, file)
    assert_refused(load_weights, file, match="not a torchvision or timm DenseNet")
    assert_refused(load_weights, file.with_name("absent.pth"), match="cannot read .*absent.pth")


@pytest.mark.parametrize("config", [None, {"architecture": "mine", "mean": "of another program"}])
def test_without_timms_config_the_preprocessing_is_imagenets(file, config):
    if config:
        file.with_name("config.json").write_text(json.dumps(config))
    loaded = load_weights(file)
    assert loaded.data.format == InputFormat((224, 224, 3), short_side=256, full_depth=True)
    assert loaded.data.normalization.mean == pytest.approx((123.675, 116.28, 103.53))
    assert loaded.data.normalization.std == pytest.approx((58.395, 57.12, 57.375))
    assert (loaded.data.task.names, loaded.data.names_known) == (("0", "1", "2"), False)


def test_a_config_beside_the_file_is_used(file):
    file.with_name("config.json").write_text(json.dumps(CONFIG | {"global_pool": "max"}))
    loaded = load_weights(file)
    assert loaded.data.format == InputFormat((96, 96, 3), 106, "bilinear", full_depth=True)
    assert loaded.data.normalization == Normalization((127.5, 63.75, 0), (255, 255, 127.5))
    assert (loaded.data.task.names, loaded.data.names_known) == (("ant", "bee", "wasp"), True)
    assert loaded.architecture.pooling == "max"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "Expecting"),
        (json.dumps(CONFIG | {"label_names": ["ant"]}), "names 1 classes, and the weights have 3"),
        (json.dumps({"pretrained_cfg": {"crop_mode": "squash"}}), "square crop from the centre"),
        (json.dumps({"pretrained_cfg": {"std": [0, 0, 0]}}), "above 0"),
        (json.dumps({"pretrained_cfg": {"mean": "a"}}), "Expected `array`, got `str`"),
        ('{"pretrained_cfg": {"crop_pct": NaN}}', "not a finite number"),
        (json.dumps(CONFIG["pretrained_cfg"]), "belongs under the key pretrained_cfg"),
    ],
)
def test_a_bad_config_is_refused(file, text, message):
    file.with_name("config.json").write_text(text)
    assert_refused(load_weights, file, match=f"config.json: .*{message}")


def test_a_thousand_outputs_get_imagenets_names_unless_the_config_has_others(file):
    head = {"classifier.weight": np.ones((1000, 6)), "classifier.bias": np.ones(1000)}
    save_file(load_file(file) | head, file)
    names = load_weights(file).data.task.names
    assert len(set(names)) == 1000
    assert [names[i].split(",")[0] for i in (1, 284, 867)] == [
        "goldfish",
        "Siamese cat",
        "trailer truck",
    ]
    assert (names[134], names[517]) == ("crane (bird)", "crane (machine)")
    names = [f"class {number}" for number in range(1000)]
    file.with_name("config.json").write_text(json.dumps({"pretrained_cfg": {"label_names": names}}))
    assert list(load_weights(file).data.task.names) == names


def test_an_export_loads_back_whole(model, tmp_path):
    model = replace(model, architecture=replace(DESIGN, dropout=0.2))
    export_weights(model, "torch", tmp_path / "out.safetensors")
    assert_same_model(load_weights(tmp_path / "out.safetensors"), model)


@pytest.mark.parametrize("epsilon", [1e-2, 1e-9])
def test_pytorch_loads_an_export_strictly_and_predicts_the_same(module, torch, epsilon, tmp_path):
    task = Regression(("a", "b", "c"), mean=(10.0, 0.0, -5.0), std=(2.0, 1.0, 0.5))
    model, x = random_model(replace(DESIGN, epsilon=epsilon), task=task), random_inputs()
    model.variables["batch_stats"]["stem_norm"]["var"][0] = 1e-6
    model.variables["params"]["stem_norm"]["scale"][0] = 1e-3
    export_weights(model, "torch", path := tmp_path / "out.safetensors")
    state = {key: torch.tensor(value) for key, value in load_file(path).items()}
    assert state.keys() == module.state_dict().keys()
    module.load_state_dict(state, strict=True)
    expected, loaded = task.decode(outputs(model, x)), load_weights(path)
    theirs = module(torch.from_numpy(x).movedim(-1, 1)).detach().numpy()
    np.testing.assert_allclose(theirs, expected, atol=2e-5)
    np.testing.assert_allclose(loaded.data.task.decode(outputs(loaded, x)), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("design", "shape", "message"),
    [
        (PLAIN, (8, 8, 3), "stem 'imagenet', not 'small'; bottleneck True, not False"),
        (replace(DESIGN, head_units=(4,)), (8, 8, 3), "head units"),
        (DESIGN, (8, 3), "2D inputs, not 1D"),
        (replace(DESIGN, stem_channels=5), (8, 8, 1), "3 channels, not 1"),
    ],
)
def test_a_model_that_torchvision_cannot_build_is_refused(model, design, shape, message, tmp_path):
    model = replace(model.with_data(format=InputFormat(shape)), architecture=design)
    assert_refused(export_weights, model, "torch", tmp_path / "out.safetensors", match=message)


def test_an_export_needs_a_known_format_and_a_true_suffix(model, tmp_path):
    assert_refused(export_weights, model, "onnx", tmp_path / "a", match="choose torch or lasagne")
    assert_refused(export_weights, model, "torch", tmp_path / "a.pth", match="ends in .safetensors")


def test_the_hubs_cache_needs_no_connection(model, file, tmp_path, monkeypatch):
    repository = tmp_path / "hub" / "models--owner--net"
    (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    (snapshot / "model.safetensors").symlink_to(file)
    (snapshot / "config.json").write_text(json.dumps(CONFIG))
    monkeypatch.setattr(hub_settings, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub_settings, "HF_HUB_OFFLINE", True)
    for source in ("hf:owner/net", f"hf:owner/net@{snapshot.name}"):
        loaded = load_weights(source)
        assert loaded.data.task.names == ("ant", "bee", "wasp")
        assert_same_variables(loaded.variables, model.variables)
    assert_refused(load_weights, "hf:owner/absent", match="cannot get hf:owner/absent")
    assert_refused(load_weights, "hf:a/b/c", match="does not name a model")
