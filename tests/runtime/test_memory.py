"""More cores never make a run too large, and large examples are worked on in bounded pieces."""

import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import psutil
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import densenet_jax as dn
from benchmarks.memory import CASES, measure_peak
from densenet_jax.data.description import Normalization
from densenet_jax.networks import build_network
from densenet_jax.nn.outline import outline
from densenet_jax.nn.variables import initial_variables
from densenet_jax.ops import parts
from densenet_jax.ops.convolution import convolve
from densenet_jax.ops.dense import tiling
from densenet_jax.ops.wide_convolution import convolve_wide
from densenet_jax.runtime import devices, hosts, inference, placement
from densenet_jax.runtime.inference import Runner
from densenet_jax.runtime.memory import choose_device_count, host_memory
from densenet_jax.runtime.placement import agree_on_mesh, place_training
from densenet_jax.training import batches
from tests.oracles.comparing import OUTPUTS, assert_close, make_variables
from tests.oracles.test_formulations import assert_same_convolution, results
from tests.training.runs import Listener, assert_same_results, fit

MODELS = ["densenet", "densenet-bc", "densenet121", "wrn-16-8", "wrn-28-10"]
SHAPES = [(32, 32, 3), (224, 224, 3), (4096, 1), (32, 32, 32, 1)]
UNSCALED = Normalization((0.0,), (1.0,))


def leave_free(free):
    """Make the system report that so many bytes of memory are available."""
    return mock.patch.object(psutil, "virtual_memory", return_value=SimpleNamespace(available=free))


def place(design, shape=(32, 32, 3), batch=128, devices=None, freeze_body=False):
    settings = {"formulation": "fast", "precision": "float32", "freeze_body": freeze_body}
    return place_training(design, shape, 10, batch, devices=devices, **settings)


@settings(max_examples=200)
@given(
    each=st.integers(1, 1 << 32),
    shared=st.integers(0, 1 << 35),
    cores=st.integers(1, 256),
    free=st.integers(0, 1 << 38),
    requested=st.booleans(),
)
def test_if_any_number_of_devices_fits_the_chosen_one_does(each, shared, cores, free, requested):
    needs = {count: shared + count * each for count in range(1, cores + 1)}
    chosen = choose_device_count(needs, free, requested)
    assert (needs[chosen] <= free) == (min(needs.values()) <= free)
    assert choose_device_count(needs, 2 * free, requested) >= chosen
    if not requested and chosen > 1:  # Further devices leave room for the estimate to be wrong.
        assert needs[chosen] - needs[1] <= (free - needs[1]) / 2


@settings(max_examples=60)
@given(
    model=st.sampled_from(MODELS),
    shape=st.sampled_from(SHAPES),
    batch=st.integers(1, 256),
    free=st.floats(27, 35).map(lambda power: int(2**power)),
    freeze_body=st.booleans(),
)
def test_a_run_that_fits_on_one_core_fits_on_more(model, shape, batch, free, freeze_body):
    design, fits = dn.architecture(model), set()
    on_host = host_memory(design, outline(design, shape, 10), batch)
    for cores in 1, 2, 3, None:
        try:
            with leave_free(free):
                mesh, each = place(design, shape, batch, cores, freeze_body)
        except dn.UserError:
            fits.add(False)
        else:
            fits.add(True)
            assert on_host + mesh.size * each <= free
    assert len(fits) == 1


def test_a_wide_resnet_fits_on_a_host_with_48_cores():
    script = """
import psutil, types, densenet_jax as dn
from densenet_jax.runtime.placement import place_training
for free in 8e9, 20e9, 200e9:
    psutil.virtual_memory = lambda: types.SimpleNamespace(available=free)
    mesh, each = place_training(dn.architecture("wrn-28-10"), (32, 32, 3), 10, 96, devices=None,
                                formulation="fast", precision="float32", freeze_body=False)
    assert mesh.size * each < free
    print(mesh.size)
"""
    # A container's own limit would otherwise count too.
    script = f"import {devices.__name__} as d; d.CONTAINER_LIMIT /= 'none'\n{script}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "48"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    few, more, all_of_them = map(int, printed.split())
    assert 1 <= few < more < all_of_them == 48


def test_a_requested_number_of_devices_is_used_if_it_fits_at_all():
    design = dn.architecture("wrn-16-8")
    on_host = host_memory(design, outline(design, (32, 32, 3), 10), 128)
    needed = on_host + 4 * place(design, devices=4)[1]
    with leave_free(needed):
        assert place(design, devices=4)[0].size == 4
        assert place(design)[0].size < 4
    with leave_free(needed - 1):
        assert place(design, devices=4)[0].size < 4


def test_all_hosts_take_the_smallest_number_that_any_chose(monkeypatch):
    monkeypatch.setattr(hosts, "gather", lambda own: np.array([own, [2], [3]]))
    assert agree_on_mesh(devices.global_mesh(4)) == devices.global_mesh(4, 2)


def test_a_run_that_is_short_of_memory_has_the_same_result(tmp_path_factory, data, unbroken):
    plans, listener = [], Listener()
    listener.planned = plans.append
    fit(tmp_path_factory.mktemp("alone"), data, devices=1, observer=listener)
    design, shape = plans[0].start.architecture, plans[0].dataset.format.shape
    stages = outline(design, shape, len(plans[0].dataset.task.names))
    with leave_free(plans[0].memory + host_memory(design, stages, plans[0].recipe.batch_size)):
        fit(folder := tmp_path_factory.mktemp("short"), data, devices=None, observer=listener)
    assert plans[1].mesh.size == 1
    assert_same_results(folder, unbroken, 1e-4)


def test_four_large_volumes_train_and_test_within_1600_mb(tmp_path):
    assert measure_peak(CASES["volumes"], tmp_path) < 1.6e9


def accelerator(statistics):
    """Stand in for a mesh of one GPU that reports these statistics of its memory."""
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: statistics)
    return SimpleNamespace(devices=np.array([device]), local_devices=[device], size=1)


@pytest.mark.parametrize(
    ("statistics", "free"),
    [
        (None, None),
        ({}, None),
        ({"bytes_in_use": 5}, None),
        ({"bytes_limit": 1 << 40}, 1 << 40),
        ({"bytes_limit": 1 << 40, "bytes_in_use": 1 << 39}, 1 << 39),
    ],
)
def test_an_accelerator_need_not_report_its_memory(statistics, free, monkeypatch):
    mesh = accelerator(statistics)
    assert devices.free_memory(mesh) == free
    for name in "global_mesh", "first_devices":
        monkeypatch.setattr(placement, name, lambda *_: mesh)
    plan = SimpleNamespace(mesh=mesh, memory=place(dn.architecture())[1])
    examples = SimpleNamespace(inputs=np.zeros(8))
    assert batches.stays_on_device(plan, examples) == (free is not None)


def make_runner(design, shape, outputs):
    variables = initial_variables(design, shape, outputs, "fan-in", seed=0)
    return Runner(build_network(design, outputs), variables, UNSCALED)


def test_inference_takes_fewer_devices_and_smaller_batches_when_memory_is_short():
    design, shape, seen = dn.architecture(blocks=(1,), growth_rate=2), (16, 16, 1), []
    x = np.random.default_rng(0).standard_normal((64, *shape), np.float32)

    def spy(network, variables, x):
        seen.append((jax.lax.axis_size(devices.AXIS), len(x)))
        return inference.outputs(network, variables, x)

    expected = make_runner(design, shape, 3)(spy, x)
    with leave_free(1):
        assert_close(make_runner(design, shape, 3)(spy, x), expected)
    assert seen == [(4, 16), (1, 1)]


def test_a_dispatch_is_bounded_by_its_results_and_equal_chunks_compile_once():
    classes, traces, done = 100_000, [], []
    runner = make_runner(
        dn.architecture(blocks=(1,), growth_rate=1, stem_channels=1), (2, 1), classes
    )
    x, real_outputs = np.ones((600, 2, 1), np.float32), inference.outputs

    def outputs(network, variables, x):
        traces.append(len(x))
        return real_outputs(network, variables, x)

    with mock.patch.object(inference, "outputs", outputs):
        runner(outputs, x, lambda count, _: done.append(count), np.arange(300))
        with leave_free(1):  # The free memory may change between two chunks.
            found = runner(outputs, x, rows=np.arange(300, 600))
    assert found.shape == (300, classes)
    assert len(traces) == 1
    assert done[0] * classes * 4 <= 4 * inference.CPU_DISPATCH_BYTES
    assert done[0] < 300


@settings(max_examples=6)
@given(
    sides=st.lists(st.integers(1, 13), min_size=1, max_size=3),
    size=st.sampled_from([7, 3, 1]),
    reads=st.sampled_from([4, 200]),
)
@example([5, 12, 4], 7, 4)
@example([13], 1, 2)
def test_a_strided_convolution_has_the_same_gradients_in_slabs(sides, size, reads):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, *sides, 2), np.float32)
    kernel = rng.standard_normal((*[size] * len(sides), 2, 3), np.float32)
    with mock.patch.object(parts, "SLAB_READS", reads):
        assert_same_convolution(partial(convolve, stride=2, for_cpu=True), x, kernel, 2)


@pytest.mark.parametrize(("sides", "reads"), [((19,), 12), ((6, 13), 4), ((7, 3, 4), 400)])
def test_winograds_wide_convolution_is_the_same_in_slabs(sides, reads):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, *sides, 3), np.float32)
    kernel = rng.standard_normal((*[3] * len(sides), 3, 2), np.float32)

    def without_activation(x, kernel):
        return convolve_wide(lambda x, *_: x, x, None, np.float32(0), kernel)

    with mock.patch.object(parts, "SLAB_READS", reads):
        assert_same_convolution(without_activation, x, kernel)


def test_a_dense_block_on_one_large_tile_is_the_standard_one():
    design, shape = dn.architecture("densenet-bc", blocks=(1, 1), growth_rate=2), (8, 5, 1)
    variables, mask = make_variables(design, shape), np.ones(3, np.float32)
    x = np.random.default_rng(3).standard_normal((3, *shape), np.float32)
    with (
        mock.patch.object(tiling, "LARGE_TILE_PIXELS", 0),
        mock.patch.object(tiling, "MOST_CONSTANT_PIXELS", 0),
    ):
        fast = results(build_network(design, OUTPUTS), variables, x, mask)
    assert_close(fast, results(build_network(design, OUTPUTS, "standard"), variables, x, mask))
