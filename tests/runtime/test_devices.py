"""Results depend neither on the number of devices nor on how the examples reach them."""

import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace

import jax
import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.data.dataset import Split, Stream
from densenet_jax.runtime import devices
from densenet_jax.runtime.batching import prefetch
from densenet_jax.runtime.devices import AXIS, global_mesh
from densenet_jax.training import batches as batching
from densenet_jax.training.batches import Batches
from densenet_jax.training.step import Batch, Constants, make_learner, steps_program
from tests.training.runs import Listener, assert_same_results, examples, fit


def planned(folder, data, **changes):
    plans, listener = [], Listener()
    listener.planned = plans.append
    fit(folder, data, observer=listener, **changes)
    return plans[0]


@pytest.mark.parametrize(("asked", "used"), [(1, 1), (None, 4)])
def test_any_number_of_devices_gives_the_same_result(asked, used, tmp_path, data, unbroken):
    assert planned(tmp_path, data, devices=asked).mesh.size == used
    assert_same_results(tmp_path, unbroken, 1e-4)


@pytest.mark.parametrize("devices", [1, 4])
def test_a_run_resumes_on_another_number_of_devices(devices, stopped, data, unbroken):
    fit(stopped, data, devices=devices, observer=(listener := Listener()))
    assert listener.notes[0].endswith("step 4")
    assert_same_results(stopped, unbroken, 1e-4)


def test_a_moved_file_predicts_the_same_on_one_device(tmp_path, data):
    model, x = fit(tmp_path, data).model, examples()["x_test"]
    moved = dn.load(shutil.move(tmp_path / "w.npz", tmp_path / "moved.npz"), devices=1)
    np.testing.assert_allclose(moved.predict(x), model.predict(x), rtol=0, atol=1e-6)


def test_more_devices_than_there_are_is_refused(tmp_path, data):
    with pytest.raises(dn.UserError, match="5 devices were asked for, and JAX has 4"):
        fit(tmp_path, data, devices=5)


def test_a_first_call_on_one_device_leaves_the_others_for_later():
    script = (
        "import joblib; joblib.cpu_count = lambda: 3; from densenet_jax.runtime import devices;"
        "print(len(devices.local_devices(1)), len(devices.local_devices()))"
    )
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"1 3\n"


def test_the_step_works_under_pmap(tmp_path, data):
    plan = planned(
        tmp_path,
        data,
    )
    batches, learner = Batches(plan, plan.dataset.train).load(range(3)), make_learner(plan)

    slots = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), learner.slot_shapes())
    state = learner.packing.state(plan.start.variables, slots)
    constants = Constants(plan.start.data.normalization.as_array(), plan.recipe.weight_decay)
    expected, outcome = steps_program(plan.mesh, False)(
        learner, plan.mesh, 1, devices.replicate(plan.mesh, state), constants, batches, 3
    )
    state = jax.tree.map(lambda x: np.stack([x, x]), state)
    step = jax.pmap(learner.step, AXIS, in_axes=(0, None, Batch(0, 0, 0, None, None)))
    for index in range(3):
        *split, key, rate = (np.asarray(field)[index] for field in batches)
        batch = Batch(*(each.reshape(2, -1, *each.shape[1:]) for each in split), key, rate)
        state, loss = jax.device_get(step(state, constants, batch))
        np.testing.assert_allclose(loss, outcome.losses[index], rtol=0, atol=1e-5)
    variables = learner.packing.variables(jax.tree.map(lambda x: x[1], state))
    for found, wanted in zip(
        *map(jax.tree.leaves, (variables, learner.packing.variables(jax.device_get(expected)))),
        strict=True,
    ):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5)


def test_whole_epochs_in_one_dispatch_give_the_same_bits_and_compile_nothing(
    tmp_path, data, unbroken, monkeypatch
):
    program = steps_program(global_mesh(2, 2), False)
    compiled = program._cache_size()
    monkeypatch.setattr(batching, "DISPATCH_SECONDS", 1e6)
    fit(tmp_path, data)
    assert_same_results(tmp_path, unbroken)
    assert program._cache_size() == compiled > 0


def test_inputs_that_stay_on_the_devices_give_the_same_bits(tmp_path, data, unbroken, monkeypatch):
    monkeypatch.setattr(batching, "stays_on_device", lambda *_: True)
    fit(tmp_path, data)
    assert_same_results(tmp_path, unbroken)


def test_an_accelerators_stride_throws_away_the_steps_past_an_epoch(
    tmp_path, data, unbroken, monkeypatch
):
    monkeypatch.setattr(batching, "choose_stride", lambda *_: 2)
    fit(tmp_path, data)
    assert_same_results(tmp_path, unbroken, 1e-5)


def test_an_accelerator_holds_only_inputs_that_fit(tmp_path, data, monkeypatch):
    plan = planned(tmp_path, data)
    monkeypatch.setattr(batching, "on_cpu", lambda _: False)
    for copies in 1, 3:
        free = plan.memory + copies * plan.dataset.train.inputs.nbytes
        monkeypatch.setattr(batching, "free_memory", lambda _, free=free: free)
        assert batching.stays_on_device(plan, plan.dataset.train) == (copies == 3)


class Rows(Stream):
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def read(self, indices, seeds=None):
        return self.array[indices]

    def __getitem__(self, indices):
        return Rows(self.array[indices])

    def fingerprint(self):
        return self.array.tobytes()


def test_a_stream_gives_the_same_bits_as_its_array(tmp_path, data, unbroken):
    whole = dn.load_dataset(data)
    train, test = (Split(Rows(each.inputs), each.targets) for each in (whole.train, whole.test))
    fit(tmp_path, replace(whole, train=train, test=test))
    # The range of a stream's values is measured on a sample.
    assert_same_results(tmp_path, unbroken, may_differ=["input_extent"])


def test_the_next_batch_loads_while_one_is_in_use():
    loaded = [threading.Event() for _ in range(3)]
    batches = prefetch(lambda index: loaded[index].set() or index, range(3))
    assert next(batches) == 0
    assert loaded[1].wait(60)
    assert not loaded[2].is_set()
    assert list(batches) == [1, 2]


def test_an_option_that_the_compiler_does_not_know_is_left_out(monkeypatch):
    monkeypatch.setitem(devices.CPU_COMPILER_OPTIONS, "xla_cpu_no_such_option", 1)
    assert devices.jit_for(global_mesh(2, 2), lambda x: 2 * x)(3) == 6
