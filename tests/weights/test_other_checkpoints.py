"""State dicts in other projects' spellings, which do not say what their outputs mean."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import densenet_jax as dn
from densenet_jax.errors import UserError
from densenet_jax.tasks import MultiLabel
from densenet_jax.weights.adapting import adapt_variables
from densenet_jax.weights.loading import load_weights
from densenet_jax.weights.state_dicts import to_tensors
from tests.weights.models import TORCHVISION_LIKE, assert_same_variables, random_model

SPELLINGS = {
    "chexnet": lambda key: "module.densenet121." + key.replace("classifier", "classifier.0"),
    "after dropout": lambda key: key.replace("classifier", "classifier.1"),
    "monai": lambda key: re.sub(r"(layer\d+)", r"\1.layers", key).replace(
        "classifier", "class_layers.out"
    ),
    "own module": lambda key: key.replace("features", "net.body").replace("classifier", "fc"),
}


@pytest.fixture(scope="module")
def model():
    return random_model(replace(TORCHVISION_LIKE, epsilon=1e-5))


@pytest.fixture
def file(model, tmp_path):
    save_file(to_tensors(model.variables), tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_wrapped_networks_load(model, file, spell):
    save_file({spell(key): x for key, x in to_tensors(model.variables).items()}, file)
    assert_same_variables(dn.load(file, task="multilabel").variables, model.variables)


def test_a_pth_tar_loads(model, tmp_path):
    torch = pytest.importorskip("torch")
    state = {key: torch.tensor(x) for key, x in to_tensors(model.variables).items()}
    torch.save({"epoch": 3, "state_dict": state}, path := tmp_path / "model.pth.tar")
    assert_same_variables(dn.load(path, task="multilabel").variables, model.variables)


def test_a_head_of_several_layers_is_refused(model, file):
    save_file(to_tensors(model.variables) | {"classifier.3.weight": np.ones((2, 3))}, file)
    with pytest.raises(UserError, match="2 dense layers"):
        load_weights(file)


@pytest.mark.parametrize("count", [1, 14])
def test_the_task_is_asked_for_and_then_decides_the_probabilities(model, file, count):
    head = {"classifier.weight": np.zeros((count, 6)), "classifier.bias": np.full(count, -5.0)}
    save_file(to_tensors(model.variables) | head, file)
    with pytest.raises(UserError, match="--task multilabel") as refusal:
        dn.load(file)
    assert ("--task classification" in str(refusal.value)) == (count > 1)
    decoded = dn.load(file, task="multilabel").task.decode(np.full((1, count), -5.0))
    np.testing.assert_allclose(decoded, 1 / (1 + np.exp(5)), rtol=1e-5)


def test_a_config_may_settle_the_task(file):
    config = {"problem_type": "multi_label_classification"}
    file.with_name("config.json").write_text(json.dumps(config))
    assert dn.load(file).task.kind == "multilabel"


def test_fine_tuning_asks_only_if_the_head_could_be_kept(model, file):
    def adapt(names, task=None):
        weights = load_weights(file, task)
        format = weights.data.format
        return adapt_variables(weights, weights.architecture, MultiLabel(names), format, "torch", 0)

    assert "replaced the head" in adapt(("a", "b"))[1][0]
    with pytest.raises(UserError, match="--task multilabel"):
        adapt(("a", "b", "c"))
    assert_same_variables(adapt(("a", "b", "c"), "multilabel")[0], model.variables)
