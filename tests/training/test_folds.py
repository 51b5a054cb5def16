"""Cross-validation: its scores, its files, and resuming it."""

import signal

import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.files.npz import read_npz, write_npz
from densenet_jax.training.step import steps_program
from tests.training import runs, tiny
from tests.training.runs import CHECKPOINT, assert_same_results, contents, examples

FOLDS = {"folds": 3, "validate": False, "epochs": 2}


class Recorder(dn.Observer):
    """Notes each part of the run, and stops the run when part `stop_in` has trained an epoch."""

    def __init__(self, stop_in="no part"):
        self.stop_in, self.plans, self.notes = stop_in, [], []

    def note(self, text):
        self.notes.append(text)

    def fold_began(self, plan):
        self.plans.append(plan)

    def epoch_ended(self, history):
        if self.plans[-1].fold == self.stop_in:
            signal.raise_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("examples") / "data.npz"
    np.savez(path, **examples())
    return path


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, runs.fit(folder, data, **FOLDS)


def test_each_group_is_tested_once_by_a_model_that_never_saw_it():
    x, y = tiny.separable(72)
    groups, recorder = np.arange(72) % 18, Recorder()
    run = tiny.fit((x, y), groups=groups, folds=3, observer=recorder)
    *folds, final = recorder.plans
    assert sorted(int(g) for plan in folds for g in plan.dataset.test.groups) == sorted(groups)
    for plan in folds:
        assert not set(plan.dataset.train.groups) & set(plan.dataset.test.groups)
        mean = plan.dataset.train.inputs.mean((0, 1, 2))
        assert plan.start.data.normalization.mean == pytest.approx(mean, abs=1e-5)
    assert (final.fold, len(final.dataset.train), run.test) == (None, 72, {})

    pooled = run.cross_validation
    assert (pooled["examples"], pooled["groups"]) == (72, 18)
    errors, counts = ([each[name] for each in run.folds] for name in ("error", "examples"))
    assert pooled["error"] == pytest.approx(np.average(errors, weights=counts))
    assert pooled["lower error"] <= pooled["error"] < min(0.2, pooled["upper error"])
    alone = tiny.fit((x, y), groups=groups)
    np.testing.assert_array_equal(run.model.predict(x), alone.model.predict(x))


def test_the_folds_share_one_compiled_step():
    class Counter(Recorder):
        def epoch_ended(self, history):
            plan = self.plans[-1]
            ragged = plan.make_model(plan.start).network.has_ragged_products
            counts.add(steps_program(plan.mesh, ragged)._cache_size())

    counts = set()
    tiny.fit(tiny.separable(50), folds=3, epochs=1, observer=Counter())
    assert len(counts) == 1


def test_a_finished_run_is_returned_and_any_other_is_refused(unbroken, data):
    folder, first = unbroken
    before, recorder = contents(folder), Recorder()
    again = runs.fit(folder, data, observer=recorder, **FOLDS)
    assert recorder.plans == []
    assert (again.folds, again.cross_validation) == (first.folds, first.cross_validation)
    assert (again.test["examples"], again.cross_validation["examples"]) == (17, 35)
    for folds in 2, None:
        with pytest.raises(dn.UserError, match=f"folds 3, not {folds}"):
            runs.fit(folder, data, **FOLDS | {"folds": folds})
    assert contents(folder) == before


@pytest.mark.parametrize("part", [0, 2, None])
def test_a_stopped_run_resumes_in_its_fold(part, unbroken, data, tmp_path):
    with pytest.raises(KeyboardInterrupt, match="same command to resume"):
        runs.fit(tmp_path, data, observer=Recorder(stop_in=part), **FOLDS)
    run = runs.fit(tmp_path, data, observer=(recorder := Recorder()), **FOLDS)
    assert recorder.plans[0].fold == part
    assert "epoch 2" in recorder.notes[0]
    assert (run.folds, run.cross_validation) == (unbroken[1].folds, unbroken[1].cross_validation)
    assert_same_results(tmp_path, unbroken[0])


def test_a_checkpoint_that_lacks_a_folds_results_is_refused(data, tmp_path):
    with pytest.raises(KeyboardInterrupt, match="of fold 2"):
        runs.fit(tmp_path, data, observer=Recorder(stop_in=1), **FOLDS)
    arrays = read_npz(tmp_path / CHECKPOINT)
    del arrays["checkpoint/folds/0/answers"]
    write_npz(tmp_path / CHECKPOINT, arrays)
    with pytest.raises(dn.UserError, match="damaged: its folds"):
        runs.fit(tmp_path, data, **FOLDS)


def test_the_command_tests_every_example_and_trains_no_model_that_nobody_gets(command):
    x, y = tiny.separable(48)
    np.savez("a.npz", x=x, y=y)
    printed = command("train", "--dataset=a.npz", "--folds=3", "--epochs=2", *tiny.FLAGS)
    assert "Final model" not in printed
    summary = printed.partition("Cross-validation:")[2]
    assert summary.count("(16 examples)") == 3
    assert summary.count("test error:") == 1
    assert "(48 examples)" in summary.partition("95% intervals")[2]
