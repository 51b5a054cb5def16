"""However a run is stopped, the same command ends as an unbroken run does."""

import os
import shutil
import signal
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.cli.main import main
from densenet_jax.files.npz import read_npz
from densenet_jax.runtime import signals
from densenet_jax.training.saving import checkpointer, checkpoints
from tests.training.runs import (
    CHECKPOINT,
    FLAGS,
    OUTPUTS,
    Listener,
    assert_same_results,
    contents,
    finish,
    fit,
    names,
    read_model,
    start,
)

HERE = Path(__file__).parent


def every_state(folder, run, monkeypatch):
    """Copies of `folder` as a kill would leave it, before and after each rename of `run`."""
    copies, replace = [], Path.replace

    def copy():
        copies.append(shutil.copytree(folder, folder.with_name(f"state{len(copies)}")))

    def replace_between_copies(source, target):
        if target.name != CHECKPOINT:
            copy()
        replace(source, target)
        copy()

    with monkeypatch.context() as patch:
        patch.setattr(checkpointer, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Path, "replace", replace_between_copies)
        run(folder)
    return copies


def test_every_state_on_disk_resumes_to_the_same_bits(tmp_path, data, unbroken, monkeypatch):
    (folder := tmp_path / "run").mkdir()
    states = every_state(folder, partial(fit, data=data), monkeypatch)
    assert_same_results(folder, unbroken)
    places = set()
    for state in states:
        saved = read_npz(state / CHECKPOINT)
        places.add((len(saved["errors"]), len(saved["checkpoint/losses"])))
        fit(state, data, observer=(listener := Listener()))
        assert listener.notes[0].startswith(f"resuming from {state / CHECKPOINT}")
        assert_same_results(state, unbroken)
    # Within an epoch, between two, before the statistics are measured, and at the very end.
    assert places >= {(0, 1), (1, 0), (1, 2), (2, 3), (3, 0)}


@pytest.mark.parametrize("frozen", [False, True])
def test_fine_tuning_in_place_resumes_from_every_state(
    frozen, tmp_path, data, unbroken, monkeypatch
):
    def tune(folder, restart=False):
        options = {"freeze_body": frozen, "augment": not frozen, "epochs": 2}
        fit(folder, data, weights=folder / "w.npz", restart=restart, **options)

    folder = shutil.copytree(unbroken, tmp_path / "run")
    for state in every_state(folder, partial(tune, restart=True), monkeypatch):
        tune(state)
        assert_same_results(state, folder)
    before, after = read_model(unbroken / "w.npz"), read_model(folder / "w.npz")
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed
    assert all("head" in name for name in changed) == frozen


def test_real_processes_killed_one_after_another(tmp_path, data, unbroken, monkeypatch, capsys):
    flags = [*FLAGS, f"--dataset={data}", "--devices=2"]
    older = Path(
        shutil.copy(HERE.parents[1] / "weights/version1.npz", tmp_path / "w.npz")
    ).read_bytes()

    def run(name, moment, *more):  # With the tests' own devices, it finds their compiled programs.
        return finish(start(tmp_path, name, moment, *flags, *more, JAX_NUM_CPU_DEVICES="4"))

    status, printed, noted = run("SIGINT", "compiling", "--restart")
    assert status == 130, noted
    advice = "run the same command without --restart to resume"
    assert noted.endswith(f"after step 3: saved {CHECKPOINT}; {advice}\n")
    assert "waited" not in printed
    assert names(tmp_path) == [CHECKPOINT, "w.npz"]

    assert run("SIGKILL", "write 2")[0] == -signal.SIGKILL
    assert any(name.endswith(".tmp") for name in names(tmp_path))
    assert len(dn.load_history(tmp_path / CHECKPOINT)) >= 1
    assert run("SIGKILL", "measuring statistics")[0] == -signal.SIGKILL
    assert (tmp_path / "w.npz").read_bytes() == older

    monkeypatch.chdir(tmp_path)
    assert main(flags) == 0
    assert f"resuming from {CHECKPOINT} in epoch 3, step 9" in capsys.readouterr().err
    assert_same_results(tmp_path, unbroken)


@pytest.fixture
def handlers():
    """The signals as a terminal leaves them, whatever started the tests."""
    usual = {each: signal.signal(each, signal.default_int_handler) for each in signals.SIGNALS}
    yield
    for number, handler in usual.items():
        signal.signal(number, handler)


@pytest.mark.usefixtures("handlers")
@pytest.mark.parametrize(
    ("number", "activity", "step"),
    [
        (signal.SIGINT, "epoch 1/3", 1),
        (signal.SIGTERM, "epoch 3/3", 7),
        (signal.SIGHUP, "validating", 3),
        (signal.SIGTERM, "measuring statistics", 9),
        (signal.SIGINT, "testing", 9),
    ],
)
def test_a_signal_saves_and_stops(number, activity, step, tmp_path, data, unbroken):
    def twice():  # As `timeout` sends it.
        signal.raise_signal(number)
        signal.raise_signal(number)

    with pytest.raises(KeyboardInterrupt, match=f"after step {step}: saved") as caught:
        fit(tmp_path, data, observer=Listener(activity, twice))
    assert caught.value.signal_number == number
    assert signal.getsignal(number) is signal.default_int_handler
    assert names(tmp_path) == [CHECKPOINT, *["w.npz"] * (activity == "testing")]
    fit(tmp_path, data, observer=(listener := Listener()))
    assert listener.notes[0].endswith(f"step {step}")
    assert_same_results(tmp_path, unbroken)


@pytest.mark.usefixtures("handlers")
def test_a_later_second_ctrl_c_is_not_held_back(monkeypatch):
    def press_twice():
        with signals.catch_signals():
            signal.raise_signal(signal.SIGINT)
            monkeypatch.setattr(signals, "PATIENCE_SECONDS", -1)
            signal.raise_signal(signal.SIGINT)
            pytest.fail("it was held back")

    with pytest.raises(KeyboardInterrupt, match="without saving"):
        press_twice()


@pytest.mark.usefixtures("handlers")
def test_nohup_keeps_a_run_going(tmp_path, data):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    fit(tmp_path, data, observer=Listener("epoch 2/3", partial(signal.raise_signal, signal.SIGHUP)))
    assert names(tmp_path) == OUTPUTS


def test_a_signal_before_the_first_step_leaves_nothing(tmp_path, data):
    listener = Listener()
    listener.planned = lambda _: os.kill(os.getpid(), signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, data, observer=listener)
    assert names(tmp_path) == []


def test_a_run_works_outside_the_main_thread(tmp_path, data, unbroken):
    thread = threading.Thread(target=fit, args=(tmp_path, data))
    thread.start()
    thread.join()
    assert_same_results(tmp_path, unbroken)


def test_any_other_error_costs_no_steps(tmp_path, data):
    outputs = {"save_weights": None, "save_errors": None, "checkpoint": tmp_path / "own"}
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, data, observer=Listener("epoch 2/3", lambda: 1 / 0), **outputs)
    fit(tmp_path, data, observer=(listener := Listener()), **outputs)
    assert listener.notes[0].endswith("in epoch 2, step 4")
    assert names(tmp_path) == []


def test_restart_ignores_the_checkpoint_and_warns_against_repeating_it(stopped, data, unbroken):
    (stopped / CHECKPOINT).write_bytes(b"damaged")
    listener = Listener("epoch 1/3", partial(signal.raise_signal, signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt, match=r"after step 1: .* without --restart"):
        fit(stopped, data, restart=True, observer=listener)
    fit(stopped, data)
    assert_same_results(stopped, unbroken)


@pytest.mark.parametrize(
    ("step_seconds", "saved_steps"),
    [(0.1, [3, 60]), (50, [*range(3, 61, 3)]), (120, sorted({*range(2, 61, 3), *range(3, 61, 3)}))],
    ids=["quick epochs share a write", "every epoch", "and within long ones"],
)
def test_when_checkpoints_are_written(step_seconds, saved_steps, tmp_path, data, monkeypatch):
    """On a clock of our own, on which a write takes a second."""
    clock, written = SimpleNamespace(now=0.0), []

    lay_out = checkpoints.to_arrays

    def write(checkpoint, plan):
        clock.now += 1
        written.append(checkpoint.position.step)
        return lay_out(checkpoint, plan)

    def progress(activity, *_):
        clock.now += step_seconds * activity.startswith("epoch")

    monkeypatch.setattr(checkpointer, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(checkpoints, "to_arrays", write)
    listener = Listener()
    listener.progress = progress
    fit(tmp_path, data, epochs=20, observer=listener)
    assert sorted(set(written)) == saved_steps


def test_a_checkpoint_is_a_model_and_a_history_too(stopped, data, unbroken):
    before = contents(stopped)
    assert dn.load(stopped / CHECKPOINT, devices=2).evaluate(data)["examples"] == 17
    so_far, whole = dn.load_history(stopped / CHECKPOINT), dn.load_history(unbroken / "e.npz")
    np.testing.assert_array_equal(so_far.errors, whole.errors[:1])
    assert contents(stopped) == before


def test_version_1_files_open_and_resume(tmp_path, data):
    """Never write these two again: they stand for the files that users hold."""
    history = dn.load_history(HERE / "version1_history.npz")
    assert history.columns == ("training loss", "L2 loss", "validation loss", "validation error")
    assert (history.settings["epochs"], history.test["examples"]) == (3, 17)
    assert history.errors.shape == (3, 4)
    assert history.rates.shape == history.seconds.shape == (3,)

    shutil.copy(HERE / "version1_checkpoint.npz", tmp_path / CHECKPOINT)
    run = fit(tmp_path, data, observer=(listener := Listener()))
    assert listener.notes[0].endswith("in epoch 2, step 4")
    assert run.history.seconds[0] == dn.load_history(HERE / "version1_checkpoint.npz").seconds[0]
    np.testing.assert_allclose(run.history.errors, history.errors, rtol=0, atol=1e-4)
