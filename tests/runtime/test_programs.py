"""What the compiled training step is made of."""

import re

import jax
import pytest
from jax.sharding import Mesh

from benchmarks.cases import CIFAR, CLASSES
from benchmarks.programs import BATCH, STEPS, traced_steps
from densenet_jax.architectures import architecture
from densenet_jax.nn.outline import outline
from densenet_jax.runtime.devices import AXIS
from densenet_jax.runtime.memory import training_memory


@pytest.mark.parametrize(("platform", "target"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_an_accelerators_step_has_no_loop_over_tiles_and_no_call_to_the_host(platform, target):
    design = architecture("densenet-bc", depth=16, dropout=0.2)
    traced = traced_steps(design, Mesh(jax.devices()[:2], (AXIS,)), platform)
    program = traced.lower(lowering_platforms=(target,)).as_text()
    steps = str(traced.jaxpr)
    assert steps.count("while[") == 1  # Over turns.
    assert set(re.findall(r"length=(\d+)", steps)) <= {
        "1",
        str(STEPS),
    }  # XLA inlines a length of 1.
    assert "stablehlo.convolution" in program
    assert "callback" not in program


def test_scratch_memory_grows_with_depth_and_is_near_the_estimate():
    mesh, scratch = Mesh(jax.devices()[:1], (AXIS,)), {}
    for layers in (8, 16):
        design = architecture(blocks=(layers,), growth_rate=2, stem_channels=2)
        used = traced_steps(design, mesh, "cpu").lower().compile().memory_analysis()
        scratch[layers] = used.temp_size_in_bytes
        estimate = training_memory(design, outline(design, CIFAR, CLASSES), BATCH)
        assert 0.6 < estimate / scratch[layers] < 1.6
    assert scratch[16] < 2.1 * scratch[8]
