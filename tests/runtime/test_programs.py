"""What the compiled training step is made of."""

import re

import jax
import pytest
from jax.sharding import Mesh

from benchmarks.cases import CIFAR, CLASSES
from benchmarks.programs import BATCH, STEPS, measure_program, trace_steps
from densenet_jax.architectures import architecture
from densenet_jax.nn.outline import outline
from densenet_jax.runtime.devices import AXIS
from densenet_jax.runtime.memory import training_memory
from densenet_jax.training.defaults import FOR_FEATURES


@pytest.mark.parametrize(("platform", "target"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_an_accelerators_step_has_no_loop_over_tiles_and_no_call_to_the_host(platform, target):
    design = architecture("densenet-bc", depth=16, dropout=0.2)
    traced = trace_steps(design, Mesh(jax.devices()[:2], (AXIS,)), platform)
    program = traced.lower(lowering_platforms=(target,)).as_text()
    steps = str(traced.jaxpr)
    assert steps.count("while[") == 1  # This is the loop over the turns of a dispatch.
    # XLA removes a loop of length 1.
    assert set(re.findall(r"length=(\d+)", steps)) <= {"1", str(STEPS)}
    assert "stablehlo.convolution" in program
    assert "callback" not in program


def test_scratch_memory_grows_with_depth_and_is_near_the_estimate():
    mesh, scratch = Mesh(jax.devices()[:1], (AXIS,)), {}
    for layers in (8, 16):
        design = architecture(blocks=(layers,), growth_rate=2, stem_channels=2)
        used = trace_steps(design, mesh, "cpu").lower().compile().memory_analysis()
        scratch[layers] = used.temp_size_in_bytes
        estimate = training_memory(design, outline(design, CIFAR, CLASSES), BATCH)
        assert 0.6 < estimate / scratch[layers] < 1.6
    assert scratch[16] < 2.1 * scratch[8]


@pytest.mark.parametrize(
    ("design", "shape", "formulation"),
    [
        (architecture(stem="imagenet", blocks=(1,), stem_channels=48), (96, 96, 96, 1), "fast"),
        (architecture(stem="imagenet", blocks=(1,), stem_channels=48), (1024, 1024, 3), "fast"),
        (architecture(blocks=(4,)), (64, 64, 64, 1), "fast"),
        (architecture(blocks=(4,), kernel_size=15), (500_000, 1), "fast"),
        (architecture("wrn-10-2"), (64, 64, 64, 1), "fast"),
        (architecture(blocks=(2,)), (64, 64, 64, 1), "standard"),
        (FOR_FEATURES, (60_000, 1), "fast"),
    ],
    ids=["volume", "picture", "small-stem", "signal", "wrn", "standard", "table"],
)
def test_one_large_example_takes_about_the_estimate(design, shape, formulation):
    mesh = Mesh(jax.devices()[:1], (AXIS,))
    lowered = trace_steps(design, mesh, "cpu", formulation, shape, batch=1).lower()
    # The compiler holds many copies of a program's constants, so they must not grow with the input.
    assert len(lowered.as_text()) < 30e6
    # The memory is laid out before the machine code is made, so that need not be optimised.
    used = sum(measure_program(lowered.compile({"xla_backend_optimization_level": 0})))
    estimate = training_memory(design, outline(design, shape, CLASSES), 1, formulation)
    assert 0.7 < estimate / used < 1.6
