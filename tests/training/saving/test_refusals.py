"""What goes wrong is named, and harms no good file."""

import errno
import json
import re
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.cli.main import main
from densenet_jax.files.npz import read_npz, write_npz
from densenet_jax.files.writing import check_writable
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving import checkpointer
from tests.training.runs import (
    CHECKPOINT,
    FLAGS,
    MODEL,
    Listener,
    assert_same_results,
    contents,
    examples,
    fit,
    names,
)


def assert_refused(folder, data, cause, **changes):
    before = contents(folder)
    with pytest.raises(dn.UserError, match=f"cannot resume: .*{cause}.*--restart"):
        fit(folder, data, **changes)
    assert contents(folder) == before


def test_other_settings_are_named(stopped, data, unbroken):
    for cause, changes in {
        "epochs 3, not 4": {"epochs": 4},
        "learning rate 0.003, not 0.01": {"learning_rate": 0.01},
        "seed 0, not 1": {"seed": 1},
        "batch size 11, not 7": {"batch_size": 7},
        "recipe quick, not paper": {"recipe": "paper"},
        "augmentation .*, not None": {"augment": False},
        "dropout 0.2, not 0.1": {"model": replace(MODEL, dropout=0.1)},
        "precision float32, not bfloat16": {"precision": "bfloat16"},
        "training examples 35, not 34": {"train_limit": 34},
        "validation examples 17, not 0": {"validate": False},
        "loaded weights None, not": {"weights": unbroken / "w.npz"},
    }.items():
        assert_refused(stopped, data, cause, **changes)


def test_other_data_is_named_but_a_moved_copy_resumes(stopped, unbroken, tmp_path_factory):
    path = tmp_path_factory.mktemp("moved") / "copy.npz"
    for name, split in ("x_train", "training"), ("y_train", "training"), ("x_test", "validation"):
        arrays = examples()
        arrays[name].flat[0] += 1
        np.savez(path, **arrays)
        assert_refused(stopped, path, f"other {split} data")
    np.savez(path, **examples())
    fit(stopped, path)
    assert_same_results(stopped, unbroken)


def test_a_refusal_is_one_line_of_the_command(stopped, data, monkeypatch, capsys):
    monkeypatch.chdir(stopped)
    flags = [*FLAGS, f"--dataset={data}", "--devices=2", "--eta=0.01"]
    assert main(flags) == 2
    assert re.fullmatch(r"error: cannot resume: .*learning rate.*\n", capsys.readouterr().err)
    assert main([*flags, "--restart"]) == 0


def test_a_damaged_checkpoint_is_refused(stopped, data):
    path = stopped / CHECKPOINT
    whole, good = path.read_bytes(), read_npz(path)
    for content in (
        b"",
        whole[: len(whole) // 2],
        whole.replace("fingerprints".encode("utf-32-le"), bytes(48)),
    ):
        path.write_bytes(content)
        assert_refused(stopped, data, "not a whole")

    def described(**changes):
        description = json.loads(str(good["checkpoint/description"])) | changes
        return {"checkpoint/description": json.dumps(description)}

    slot, losses = "checkpoint/optimizer/1", "checkpoint/losses"
    for cause, changes in [
        ("optimiser", {slot: good[slot][:-1]}),
        ("optimiser", {slot: good[slot].astype(str)}),
        ("optimiser", described(slots=0)),
        ("non-finite", {slot: good[slot] * np.nan}),
        ("losses", {losses: good[losses][None]}),
        ("step", described(step=5)),
        ("history", {"history/columns": np.array(list("abcd"))}),
        ("newer", described(version=2)),
        ("not a whole checkpoint", {slot: None}),
        ("not a checkpoint", {"history/description": None}),
    ]:
        write_npz(
            path, {key: value for key, value in (good | changes).items() if value is not None}
        )
        assert_refused(stopped, data, cause)


def test_no_flipped_bit_changes_an_array_unnoticed(stopped):
    path = stopped / CHECKPOINT
    whole, good, refused = path.read_bytes(), read_npz(path), 0
    for place in range(0, len(whole), 41):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        try:
            for name, array in read_npz(path).items():
                np.testing.assert_array_equal(array, good[name], strict=True)
        except dn.UserError:
            refused += 1
    assert refused > len(whole) / 41 / 2


@pytest.mark.parametrize("victim", [CHECKPOINT, "w.npz", "e.npz"])
def test_a_full_disk_harms_no_file(victim, tmp_path, data, unbroken, monkeypatch):
    savez = np.savez

    def fill_up(file, **arrays):
        if f".{victim}." in file.name:
            file.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(file, **arrays)

    fit(tmp_path, data, seed=1)
    terminate = Listener("epoch 2/3", lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, data, restart=True, observer=terminate)
    before = contents(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill_up)
        with pytest.raises(dn.UserError, match=f"cannot write .*{victim}: No space left"):
            fit(tmp_path, data)
    after = contents(tmp_path)
    assert after.keys() == before.keys()
    # They are written in this order. The victim and those after it are as they were.
    order = [CHECKPOINT, "w.npz", "e.npz"]
    assert [name for name in order if after[name] == before[name]] == order[order.index(victim) :]
    fit(tmp_path, data)
    assert_same_results(tmp_path, unbroken)


def test_a_second_run_on_any_of_the_files_is_refused(tmp_path, data, unbroken):
    tried = []

    def intrude():
        for changes in {}, {"save_weights": tmp_path / "other"}, {"restart": True}:
            with pytest.raises(dn.UserError, match="another run is writing"):
                fit(tmp_path, data, **changes)
            tried.append(changes)

    fit(tmp_path, data, observer=Listener("epoch 2/3", intrude))
    assert len(tried) == 3
    assert_same_results(tmp_path, unbroken)


def test_a_non_finite_loss_keeps_the_last_good_state(tmp_path, data, unbroken, monkeypatch):
    older = Path(shutil.copy(unbroken / "w.npz", tmp_path)).read_bytes()
    with pytest.raises(dn.UserError, match=r"finite in epoch 1: .*--eta\) below 1e\+30$"):
        fit(tmp_path, data, learning_rate=1e30, restart=True)
    assert contents(tmp_path) == {"w.npz": older}

    monkeypatch.setattr(checkpointer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Plan, "rates", lambda _, steps: np.where(np.array(steps) < 4, 0.01, np.nan))
    with pytest.raises(dn.UserError, match=r"finite in epoch 2: .*last good state, of step 4"):
        fit(tmp_path, data, restart=True)
    assert (tmp_path / "w.npz").read_bytes() == older
    assert np.isfinite(dn.load(tmp_path / CHECKPOINT, devices=2).evaluate(data)["loss"])


def test_outputs_that_cannot_be_written_are_refused_at_once(tmp_path, data):
    copy = shutil.copy(data, tmp_path)
    for cause, changes in [
        ("would hold the weights and the errors", {"save_errors": tmp_path / "w"}),
        ("would hold the errors and the checkpoint", {"save_errors": tmp_path / CHECKPOINT}),
        ("is also an input", {"save_weights": copy}),
        ("No such file", {"save_errors": tmp_path / "absent" / "e.npz"}),
        ("not a file's name", {"save_weights": tmp_path}),
        ("too long", {"save_weights": tmp_path / ("w" * 245)}),
    ]:
        with pytest.raises(dn.UserError, match=cause):
            fit(tmp_path, copy, observer=Listener("epoch 1/3", pytest.fail), **changes)
        assert names(tmp_path) == ["data.npz"]


def test_a_replaced_file_keeps_its_link_and_its_privacy(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (target := tmp_path / "target").touch(0o600)
    (tmp_path / "link").symlink_to(target)
    check_writable("~/link")
    write_npz("~/link", {"a": 1})
    assert read_npz(target) == {"a": 1}
    assert target.stat().st_mode & 0o777 == 0o600
    assert names(tmp_path) == ["link", "target"]


def test_a_model_too_large_is_refused_before_it_is_allocated(tmp_path, data, monkeypatch):
    monkeypatch.setattr("densenet_jax.training.plan.initial_variables", pytest.fail)
    huge = dn.architecture(blocks=(4,), growth_rate=30_000, kernel_size=15)
    with pytest.raises(dn.UserError, match=r"needs about [\d,.]+ GB .* is free: reduce the batch"):
        fit(tmp_path, data, model=huge)
    assert names(tmp_path) == []
