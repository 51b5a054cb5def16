"""The jobs on an offline GPU machine: what travels, and how work stops and goes on."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks.offline import ROOT, SetupError, cifar, state
from benchmarks.offline.job import Job, Outcome
from benchmarks.offline.stages import PYTEST


@pytest.fixture
def small_cifar(tmp_path, monkeypatch):
    """Sheets of one picture each stand in for the real ones. Returns their folder and content."""
    monkeypatch.setattr(cifar, "GRID", 1)
    (folder := tmp_path / "source").mkdir()
    pictures = np.random.default_rng(0).integers(256, size=(24, 32, 32, 3), dtype=np.uint8)
    for name, picture in zip(cifar.SHEETS, pictures, strict=True):
        Image.fromarray(picture).save(folder / name, lossless=True)
    np.save(folder / cifar.LABELS, labels := np.arange(24, dtype=np.uint8) % 10)
    return folder, np.column_stack([labels, np.moveaxis(pictures, -1, 1).reshape(24, -1)])


def test_cifar_arrives_part_by_part_and_a_damaged_part_is_asked_for_again(small_cifar, tmp_path):
    source, records = small_cifar
    parts = cifar.pack_parts(source, tmp_path / "kit", 30_000)
    assert [part.name for part in parts] == ["part-1", "part-2", "part-3"]

    def carry(part):
        shutil.rmtree(tmp_path / "carried", ignore_errors=True)
        shutil.copytree(part, tmp_path / "carried" / part.name)
        return cifar.receive_parts(tmp_path / "carried", tmp_path / "sheets")

    assert carry(parts[1]) == ["part-1", "part-3"]
    assert carry(parts[0]) == ["part-3"]
    (tmp_path / "sheets" / cifar.SHEETS[0]).write_bytes(b"cut short")
    assert carry(parts[2]) == ["part-1"]
    assert carry(parts[0]) == []
    cifar.write_batches(tmp_path / "sheets", tmp_path / "data")
    batches = [(tmp_path / "data" / cifar.FOLDER / name).read_bytes() for name in cifar.BATCHES]
    assert b"".join(batches) == records.tobytes()


def test_a_folder_without_cifar_is_refused_and_not_filled(tmp_path):
    with pytest.raises(SetupError, match="holds neither"):
        cifar.pack_parts(tmp_path, tmp_path / "kit", 1 << 30)
    assert not [*tmp_path.iterdir()]


def work_on(machine, home, progress, rehearsal=False):
    """Do a job that adds `progress` to a file, and return the folder of what it sends back."""
    state.begin_job(machine, home, rehearsal)
    with (machine / "checkpoint").open("ab") as file:
        file.write(progress)
    (machine / state.REPORT).touch()
    state.send_state(machine, out := machine.with_name(f"{machine.name}-out"))
    return out


def test_the_state_goes_on_across_warm_and_fresh_machines(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "FILE_BYTES", 1000)
    home, noise = tmp_path / "home", np.random.default_rng(0).bytes(2500)
    state.collect_state(work_on(tmp_path / "first", home, noise), home)
    work_on(tmp_path / "first", home, b"a")  # This job's files are never collected.
    state.collect_state(work_on(tmp_path / "first", home, b"b"), home)
    state.collect_state(out := work_on(tmp_path / "second", home, b"c"), home)
    assert (home / "checkpoint").read_bytes() == noise + b"abc"
    assert max(path.stat().st_size for path in out.iterdir()) == 1000


@pytest.mark.parametrize("fault", ["older", "unrelated", "incomplete", "empty"])
def test_collecting_never_loses_work(fault, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "FILE_BYTES", 100)
    home = tmp_path / "home"
    state.collect_state(out := work_on(tmp_path / "first", home, b"a"), home)
    state.collect_state(work_on(tmp_path / "second", home, b"b"), home)
    if fault == "unrelated":
        out = work_on(tmp_path / "third", tmp_path / "nothing", b"c")
    elif fault != "older":
        out = work_on(tmp_path / "third", home, b"c")
        for path in out.glob("*.001" if fault == "incomplete" else "*"):
            path.unlink()
    with pytest.raises(SetupError, match=r"lose work|does not hold all"):
        state.collect_state(out, home)
    assert (home / "checkpoint").read_bytes() == b"ab"


def test_a_rehearsal_never_counts_as_work_on_a_gpu(tmp_path):
    home = tmp_path / "home"
    state.collect_state(work_on(tmp_path / "cpu", home, b"a", rehearsal=True), home)
    with pytest.raises(SetupError, match="rehearsals and real jobs"):
        state.begin_job(tmp_path / "gpu", home, rehearsal=False)


def test_a_program_may_save_when_the_time_is_up_and_has_then_not_failed(tmp_path):
    class JobThatEndsOnceReady(Job):
        seconds_left = property(lambda self: "ready" not in self.read_log("long"))

    program = (
        "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit('saved'));"
        "print('ready', flush=True); [signal.pause() for _ in iter(int, 1)]"
    )
    job = JobThatEndsOnceReady(0, tmp_path, dict(os.environ))
    assert job.run_python({"good": ["-c", ""]}) == Outcome.DONE
    assert job.run_python({"good": ["-c", ""], "bad": ["-c", "1 / 0"]}) == Outcome.FAILED
    assert job.run_python({"long": ["-c", program]}) == Outcome.UNFINISHED
    assert job.read_log("long").split() == ["ready", "saved"]


def test_only_tests_that_have_not_passed_run_again(tmp_path):
    (tmp_path / "test_three.py").write_text(
        "import os\ndef test_a(): pass\ndef test_b(): pass\ndef test_c(): os.stat('mended')\n"
    )
    (ledger := tmp_path / "passed").touch()

    def check(*flags):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, *PYTEST, f"--ledger={ledger}", *flags]
        status = subprocess.run(command, cwd=tmp_path, env=environment, check=False).returncode
        return status, "".join(line[-1] for line in ledger.read_text().splitlines())

    assert check("--shards=2", "--shard=1") == (0, "b")
    assert check() == (1, "ba")
    (tmp_path / "mended").touch()
    assert check() == check() == (0, "bac")
    assert check("-k", "misspelt")[0] == pytest.ExitCode.NO_TESTS_COLLECTED


def test_a_job_without_a_gpu_fails_before_it_does_anything(tmp_path):
    folders = [f"--{name}={tmp_path / name}" for name in ("kit", "store", "out")]
    environment = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    job = subprocess.run(
        [ROOT / "benchmarks/gpu.sh", "run", *folders], env=environment, check=False
    )
    assert job.returncode == Outcome.FAILED
    report = (tmp_path / "out" / state.REPORT).read_text()
    assert "jax fell back to the CPU" in report or "Unable to initialize backend 'cuda'" in report
    assert "## run" not in report
