"""Every product is as precise as was asked for, whatever the user has made JAX's default.

No accelerator is needed, because the precision is written into the lowered program.
"""

import re
from functools import partial
from typing import get_args

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import densenet_jax as dn
from densenet_jax.data.dataset import Augmentation
from densenet_jax.networks import build_network
from densenet_jax.nn.computing import Precision, product_type
from densenet_jax.nn.fast_layers import ARRANGED
from densenet_jax.nn.losses import LOSSES
from densenet_jax.nn.variables import variable_shapes
from densenet_jax.training.state import Packing
from densenet_jax.training.step import Batch, Constants, Learner

DENSENET = dn.architecture(
    "densenet-bc", blocks=(1, 1), growth_rate=2, stem="imagenet", head_units=(4,), dropout=0.2
)
WIDE = dn.architecture("wrn-10-1", dropout=0.2)
X = np.zeros((2, 16, 16, 3), np.float32)
PLATFORMS = {"cuda": "gpu", "tpu": "tpu"}  # JAX's names for lowering, and for devices.
CASES = [
    (DENSENET, "fast", "float32", "cuda", "HIGHEST"),
    (DENSENET, "fast", "float32", "tpu", "HIGHEST"),
    (DENSENET, "fast", "tf32", "cuda", "HIGH"),
    (DENSENET, "fast", "bfloat16", "tpu", "DEFAULT"),
    (DENSENET, "standard", "float32", "tpu", "HIGHEST"),
    (WIDE, "fast", "float32", "cuda", "HIGHEST"),
    (WIDE, "fast", "tf32", "tpu", "HIGH"),
    (WIDE, "standard", "float32", "cuda", "HIGHEST"),
]
for_each_case = pytest.mark.parametrize(
    ("design", "formulation", "precision", "target", "expected"), CASES, ids=str
)


def find_precisions(program):
    """The precisions of all products in StableHLO text. One that names none has the default."""
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", program)
    names = (re.findall(r"\b(?:DEFAULT|HIGH|HIGHEST)\b", each) or ["DEFAULT"] for each in products)
    return set().union(*names)


def lower_against_the_default(function, arguments, target, expected):
    with jax.default_matmul_precision("highest" if expected != "HIGHEST" else "bfloat16"):
        traced = jax.jit(function).trace(*arguments)
        return traced.lower(lowering_platforms=(target,)).as_text()


@for_each_case
def test_a_training_step_with_muon(design, formulation, precision, target, expected):
    network = build_network(design, 3, formulation, precision).clone(platform=PLATFORMS[target])
    variables = variable_shapes(design, X.shape[1:], 3)
    packing, augmentation = Packing.of(variables, False), Augmentation(flip=True, shift=2)
    learner = Learner(network, LOSSES["classification"], "muon", augmentation, packing, len(X))
    state = jax.eval_shape(packing.state, variables, learner.slot_shapes())
    constants = Constants(np.ones((2, 3), np.float32), np.float32(0))
    batch = Batch(X, np.int32([0, 1]), np.uint32([0, 1]), np.uint32([0, 0]), np.float32(0.1))
    mesh, whole = Mesh(jax.devices()[:1], ("devices",)), PartitionSpec()
    step = jax.shard_map(learner.step, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    program = lower_against_the_default(step, (state, constants, batch), target, expected)
    assert find_precisions(program) == {expected}


@for_each_case
def test_the_bare_module(design, formulation, precision, target, expected):
    network = build_network(design, 3, formulation, precision).clone(platform=PLATFORMS[target])

    def use_in_every_way(variables, x):
        train = partial(network.apply, rngs={"dropout": jax.random.key(0)}, mutable="batch_stats")
        maps = network.apply(variables, x, method="feature_maps")
        results = [
            network.apply(variables, x, mutable=ARRANGED),
            network.apply(variables, maps, method="head"),
            train(variables, x, True),
        ]
        if formulation == "standard":  # The fast one's gradient needs `product_precision`.
            results.append(
                jax.grad(lambda variables: train(variables, x, True)[0].sum())(variables)
            )
        return results

    arguments = variable_shapes(design, X.shape[1:], 3), X
    program = lower_against_the_default(use_in_every_way, arguments, target, expected)
    assert find_precisions(program) == {expected}


def test_every_program_of_a_run_and_of_its_model(tmp_path, monkeypatch):
    """The networks take their paths for a GPU, and JAX writes out each program that it compiles."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    # No other test has this model, so JAX has no program for it, and none will reuse these.
    design = dn.architecture(blocks=(1,), growth_rate=2, stem_channels=2, epsilon=1.25e-5)
    x = np.random.default_rng(0).standard_normal((8, 6, 1), np.float32)
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    try:
        with jax.default_matmul_precision("bfloat16"):
            model = dn.fit(design, (x, np.arange(8) % 2), recipe="quick", epochs=1, devices=1).model
            model.predict(x)
            dn.activation_maps(model, x)
    finally:
        jax.config.update("jax_dump_ir_to", "")
    found = {path.name: find_precisions(path.read_text()) for path in tmp_path.glob("*.mlir")}
    with_products = {name: precisions for name, precisions in found.items() if precisions}
    assert len(with_products) >= 4  # The step, the statistics, the prediction and the maps.
    assert with_products == {name: {"HIGHEST"} for name in with_products}


def test_only_a_cpu_multiplies_in_another_type_than_was_asked_for():
    found = {
        platform: [product_type(precision, platform) for precision in get_args(Precision)]
        for platform in ("cpu", "gpu", "tpu")
    }
    assert found["cpu"] == ["float32", "float32", "bfloat16"]
    assert found["gpu"] == found["tpu"] == ["float32", "tf32", "bfloat16"]
