"""A finished run is not trained again, and no other run replaces it."""

import errno
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.cli.main import main
from densenet_jax.data.dataset import Split, Stream
from densenet_jax.training.saving import state_folder
from tests.training.runs import (
    CHECKPOINT,
    FLAGS,
    OUTPUTS,
    Listener,
    assert_same_results,
    contents,
    examples,
    fit,
    names,
    read_model,
)

HERE = Path(__file__).parent
OLD_WEIGHTS = HERE.parents[1] / "weights/version1.npz"
NO_OUTPUTS = {"save_weights": None, "save_errors": None}


@pytest.fixture
def finished(tmp_path, unbroken, monkeypatch):
    """The working folder, which holds both files of a finished run."""
    monkeypatch.chdir(shutil.copytree(unbroken, tmp_path / "finished"))
    return Path.cwd()


def no_training():
    listener = Listener()
    listener.progress = lambda *_: pytest.fail("it trained or tested")
    return listener


def stop_at(activity):
    return Listener(activity, lambda: signal.raise_signal(signal.SIGTERM))


def assert_refused(folder, data, cause, **changes):
    before = contents(folder)
    with pytest.raises(dn.UserError, match=cause):
        fit(folder, data, observer=no_training(), **changes)
    assert contents(folder) == before


@pytest.mark.parametrize("left_out", [[], ["--save-weights=w.npz"], ["--save-errors=e.npz"]])
def test_the_same_command_prints_the_stored_results(left_out, tmp_path, data, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = [flag for flag in FLAGS if flag not in left_out] + [f"--dataset={data}"]
    assert main([*flags, "--devices=2"]) == 0
    first, before = capsys.readouterr().out, contents(tmp_path)
    assert main([*flags, "--devices=1"]) == 0
    again, notes = capsys.readouterr()
    assert "this run is done" in notes
    assert "training loss" not in again
    assert again.partition("Final results:")[2] == first.partition("Final results:")[2] != ""
    assert contents(tmp_path) == before


def test_fit_returns_the_stored_run(tmp_path, data):
    first = fit(tmp_path, data, save_errors=None)
    again = fit(tmp_path, data, save_errors=None, observer=no_training())
    assert (again.test, again.baseline) == (first.test, first.baseline)
    np.testing.assert_array_equal(again.history.errors, first.history.errors)
    x = examples()["x_test"]
    np.testing.assert_array_equal(again.model.predict(x), first.model.predict(x))


def test_a_missing_file_is_made_from_the_other_if_it_can_be(finished, data, unbroken):
    (finished / "e.npz").unlink()
    fit(finished, data, observer=no_training())
    assert_same_results(finished, unbroken)

    (finished / "w.npz").unlink()
    run = fit(finished, data, save_weights=None, needs_model=False, observer=no_training())
    with pytest.raises(dn.UserError, match="only this run's history"):
        run.model.predict(data)
    assert fit(finished, data, save_weights=None).model.evaluate(data) == run.test
    fit(finished, data)
    assert_same_results(finished, unbroken)


@pytest.mark.parametrize("only", [{}, {"save_weights": None}, {"save_errors": None}], ids=str)
def test_any_other_run_is_refused_with_the_difference(only, finished, data, tmp_path):
    for cause, changes in {
        "seed 0, not 1": {"seed": 1},
        "epochs 3, not 4": {"epochs": 4},
        "precision float32, not tf32": {"precision": "tf32"},
        "loaded weights None, not": {"weights": "w.npz"},
        "learning rate 0.003, not 30": {"weights": "w.npz", "learning_rate": 30},
    }.items():
        assert_refused(finished, data, f"{cause}.*--restart", **only, **changes)
    arrays = examples()
    arrays["x_train"][0] += 1
    np.savez(tmp_path / "other.npz", **arrays)
    assert_refused(finished, tmp_path / "other.npz", "other training data.*--restart", **only)


def test_other_test_data_is_another_run(tmp_path, data):
    fit(tmp_path, data, validate=False)
    assert_refused(tmp_path, data, "on other test data", validate=False, test_limit=5)


def test_the_command_exits_2_until_restart_is_given(finished, data, capsys):
    flags = [*FLAGS, f"--dataset={data}", "--devices=2", "--seed=1"]
    assert main(flags) == 2
    assert capsys.readouterr().err.startswith(
        "error: w.npz holds a finished run with seed 0, not 1"
    )
    assert main([*flags, "--restart"]) == 0
    assert dn.load_history("w.npz").settings["seed"] == 1
    assert names(finished) == OUTPUTS


def test_files_that_cannot_show_whose_they_are_stay(tmp_path, data):
    shutil.copy(HERE / "version1_history.npz", tmp_path / "e.npz")
    assert_refused(tmp_path, data, "e.npz does not record its data.*--restart")
    np.savez(tmp_path / "e.npz", errors=np.ones((3, 2)))  # As the original writes it.
    assert_refused(tmp_path, data, "e.npz records no settings.*--restart")
    shutil.copy(OLD_WEIGHTS, tmp_path / "w.npz")
    assert_refused(tmp_path, data, "w.npz records no settings.*--restart")
    fit(tmp_path, data, restart=True)


def test_tuning_in_place_needs_restart_once_and_is_then_done(finished, data):
    tune = {"weights": "w.npz", "epochs": 2}
    first = fit(finished, data, restart=True, **tune)
    assert fit(finished, data, observer=no_training(), **tune).test == first.test


def test_a_checkpoint_gives_no_right_to_a_model_that_came_later(stopped, data, unbroken):
    shutil.copy(OLD_WEIGHTS, stopped / "w.npz")
    assert_refused(stopped, data, "w.npz records no settings.*move it away to resume")
    (stopped / "w.npz").unlink()
    fit(stopped, data)
    assert_same_results(stopped, unbroken)


@pytest.fixture
def noisy(data):
    class Noisy(Stream):
        varies = True

        def __init__(self, array):
            self.array, self.shape, self.dtype = array, array.shape, array.dtype

        def read(self, indices, seeds=None):
            return self.array[indices]

        def __getitem__(self, indices):
            return Noisy(self.array[indices])

        def fingerprint(self):
            return b""

    whole = dn.load_dataset(data)
    return replace(whole, train=Split(Noisy(whole.train.inputs), whole.train.targets))


def test_data_with_random_transforms_is_never_taken_for_the_same(tmp_path, noisy):
    fit(tmp_path, noisy)
    assert_refused(tmp_path, noisy, "random transforms cannot be compared")


@pytest.mark.parametrize("restart", [False, True])
def test_an_output_replaces_only_its_own_kind(restart, finished, data):
    shutil.copy(data, "set.npz")
    Path("notes.npz").write_text("mine")
    shutil.copy(HERE / "version1_checkpoint.npz", "run.npz")
    for cause, changes in [
        ("w.npz holds a model", {"save_errors": "w.npz"}),
        ("run.npz holds a checkpoint", {"save_errors": "run.npz"}),
        ("run.npz holds a checkpoint", {"save_weights": "run.npz"}),
        ("e.npz holds a history", {"save_weights": "e.npz"}),
        ("w.npz holds a model", {"checkpoint": "w.npz"}),
        ("set.npz exists, and is not a model", {"save_weights": "set.npz"}),
        ("notes.npz exists, and is not a checkpoint", {"checkpoint": "notes.npz"}),
    ]:
        assert_refused(finished, data, cause, restart=restart, **NO_OUTPUTS | changes)
    dataset = dn.load_dataset(data, test="set.npz")
    assert_refused(finished, dataset, "also an input", save_weights="set.npz", restart=restart)
    with pytest.raises(dn.UserError, match=r"w\.npz holds a model"):
        dn.load_history("e.npz").save("w.npz")


def test_paths_are_resolved_once(tmp_path, data, unbroken, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    leave = Listener("epoch 1/3", lambda: monkeypatch.chdir(data.parent))
    fit(tmp_path, data, save_weights="w", save_errors="~/e", observer=leave)
    assert_same_results(tmp_path, unbroken)


@pytest.mark.parametrize("keeps_checkpoint", [True, False])
def test_the_model_is_written_before_its_test(keeps_checkpoint, tmp_path, data, unbroken):
    def run_out_of_memory():
        raise MemoryError

    with pytest.raises(MemoryError):
        fit(tmp_path, data, observer=Listener("testing", run_out_of_memory))
    np.testing.assert_equal(read_model(tmp_path / "w.npz"), read_model(unbroken / "w.npz"))
    assert dn.load_history(tmp_path / "w.npz").test == {}
    if not keeps_checkpoint:
        (tmp_path / CHECKPOINT).unlink()
    run = fit(tmp_path, data, observer=Listener("epoch 1/3", pytest.fail))
    assert run.test == dn.load_history(unbroken / "e.npz").test
    assert_same_results(tmp_path, unbroken)


def test_a_run_with_only_a_history_resumes_when_weights_are_added(tmp_path, data, unbroken):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, data, save_weights=None, observer=stop_at("epoch 2/3"))
    fit(tmp_path, data, observer=(listener := Listener()))
    assert listener.notes[0].endswith("e.checkpoint.npz in epoch 2, step 4")
    assert_same_results(tmp_path, unbroken)


def test_a_file_with_its_runs_record_stays_readable(tmp_path, data):
    """Never write this file again: it stands for those that users hold."""
    shutil.copy(HERE / "version1_finished.npz", tmp_path / "w.npz")
    run = fit(tmp_path, data, observer=no_training())
    found = run.model.evaluate(data)  # That release stored no intervals.
    assert {name: found[name] for name in ("examples", "loss", "error")} == pytest.approx(
        run.test, abs=1e-5
    )


@pytest.fixture
def kept(tmp_path_factory, monkeypatch):
    """The state folder, where every run now counts as a long one."""
    home = tmp_path_factory.mktemp("state")
    monkeypatch.setattr(state_folder, "user_state_path", lambda *_, **__: home)
    monkeypatch.setattr(state_folder, "LONG_RUN_SECONDS", 0)
    return home / "runs"


def test_a_short_run_without_outputs_keeps_nothing(kept, tmp_path, data, monkeypatch):
    monkeypatch.setattr(state_folder, "LONG_RUN_SECONDS", 1e9)
    with pytest.raises(KeyboardInterrupt, match="no output was named"):
        fit(tmp_path, data, observer=stop_at("epoch 2/3"), **NO_OUTPUTS)
    fit(tmp_path, data, **NO_OUTPUTS)
    assert not kept.exists()


@pytest.mark.parametrize("outputs", [NO_OUTPUTS, {"save_weights": None}], ids=["none", "errors"])
def test_a_long_runs_model_is_kept(outputs, kept, tmp_path, data, unbroken):
    fit(tmp_path, data, observer=(listener := Listener()), **outputs)
    (model,) = kept.iterdir()
    assert f"the model is in {model}" in listener.notes[-1]
    assert kept.stat().st_mode & 0o777 == 0o700
    np.testing.assert_equal(read_model(model), read_model(unbroken / "w.npz"))
    fit(tmp_path, data, observer=no_training())
    assert_same_results(tmp_path, unbroken)


@pytest.mark.parametrize("then", [NO_OUTPUTS, {}], ids=["same command", "with outputs"])
def test_a_stopped_long_run_resumes(then, kept, tmp_path, data, unbroken, monkeypatch):
    with pytest.raises(KeyboardInterrupt, match=f"after step 4: saved {kept}"):
        fit(tmp_path, data, observer=stop_at("epoch 2/3"), **NO_OUTPUTS)
    monkeypatch.setattr(state_folder, "LONG_RUN_SECONDS", 1e9)
    fit(tmp_path, data, seed=1, observer=(listener := Listener()), **NO_OUTPUTS)
    assert "resuming" not in listener.notes[0]
    fit(tmp_path, data, observer=(listener := Listener()), **then)
    assert listener.notes[0].endswith("in epoch 2, step 4")
    (model,) = [*kept.iterdir(), *tmp_path.glob("w.npz")]
    np.testing.assert_equal(read_model(model), read_model(unbroken / "w.npz"))


@pytest.mark.parametrize(("bound", "left"), [({"MOST_FILES": 2}, 2), ({"MOST_BYTES": 1}, 1)])
def test_the_state_folder_keeps_only_the_latest(bound, left, kept, tmp_path, data, monkeypatch):
    monkeypatch.setattr(state_folder, *next(iter(bound.items())))
    kept.mkdir()
    (kept / "notes.txt").write_text("mine")
    for seed in range(3):
        fit(tmp_path, data, seed=seed, **NO_OUTPUTS)
    seeds = sorted(dn.load_history(path).settings["seed"] for path in kept.glob("*.npz"))
    assert seeds == [0, 1, 2][-left:]
    assert (kept / "notes.txt").exists()


def test_a_state_folder_that_cannot_be_written_stops_nothing(kept, tmp_path, data):
    kept.touch()
    assert fit(tmp_path, data, observer=(listener := Listener()), **NO_OUTPUTS).test
    assert sum("will not be kept" in note for note in listener.notes) == 1


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_trains_and_resumes(
    number, stopped, data, unbroken, monkeypatch
):
    def refuse(*_):
        raise OSError(number, "no locks here")

    monkeypatch.setattr("fcntl.flock", refuse)
    (stopped / ".w.npz.lock").write_text("left by a killed job on another machine")
    fit(stopped, data)
    (stopped / ".w.npz.lock").unlink()
    assert_same_results(stopped, unbroken)


@pytest.mark.parametrize("outputs", [{"save_weights": None}, NO_OUTPUTS], ids=["errors", "none"])
def test_an_abandoned_checkpoint_never_replaces_a_result(outputs, kept, tmp_path, data, noisy):
    for source in data, noisy:
        with pytest.raises(KeyboardInterrupt):
            fit(tmp_path, source, restart=True, observer=stop_at("epoch 2/3"), **outputs)
        abandoned = contents(tmp_path)
        fit(tmp_path, source, restart=True)
        assert names(tmp_path) == OUTPUTS
        for name in abandoned.keys() - OUTPUTS:
            (tmp_path / name).write_bytes(abandoned[name])
        if source is data:
            fit(tmp_path, source, observer=no_training())
    assert_refused(tmp_path, noisy, "random transforms cannot be compared")


def test_long_runs_on_random_data_keep_a_checkpoint_each(kept, tmp_path, noisy):
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt, match="pass that file as `checkpoint`"):
            fit(tmp_path, noisy, observer=stop_at("epoch 2/3"), **NO_OUTPUTS)
    first, _ = kept.iterdir()
    fit(tmp_path, noisy, checkpoint=first, observer=(listener := Listener()))
    assert listener.notes[0].endswith("step 4")


def test_a_damaged_file_in_the_state_folder_stops_nothing(kept, tmp_path, data, unbroken):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, data, observer=stop_at("epoch 2/3"), **NO_OUTPUTS)
    next(kept.iterdir()).write_bytes(b"damaged")
    fit(tmp_path, data)
    assert_same_results(tmp_path, unbroken)


def test_a_long_run_is_saved_before_a_note_that_may_block(kept, tmp_path, data):
    def block(text):
        if "saves itself" in text:
            signal.raise_signal(signal.SIGTERM)
            pytest.fail("the signal was held back")

    listener = Listener()
    listener.note = block
    with pytest.raises(KeyboardInterrupt, match=f"saved {kept}"):
        fit(tmp_path, data, observer=listener, **NO_OUTPUTS)
    assert len(names(kept)) == 1


def test_tuning_a_copy_of_the_output_is_another_run(finished, data):
    fit(finished, data, weights="w.npz", restart=True)
    assert_refused(finished, data, "loaded weights", weights=shutil.copy("w.npz", "best.npz"))


def test_renamed_columns_are_other_data(tmp_path, data):
    whole = dn.load_dataset(data)
    tables = [replace(whole, format=replace(whole.format, columns=(*x,))) for x in ("ab", "ba")]
    fit(tmp_path, tables[0])
    assert_refused(tmp_path, tables[1], "other column names")
