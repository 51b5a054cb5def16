"""Every signal ends a run, whenever it comes, and no failing stream does."""

import os
import signal
from pathlib import Path

import pytest

from densenet_jax.runtime.signals import Interrupted
from tests.training.runs import (
    CHECKPOINT,
    FLAGS,
    OUTPUTS,
    Listener,
    assert_same_results,
    finish,
    fit,
    names,
    start,
)


@pytest.fixture
def run(tmp_path, data):
    """Runs the command as a process. With the tests' own devices, it finds their programs."""
    flags = [*FLAGS, f"--dataset={data}", "--devices=2"]
    return lambda *moment, shell="": finish(
        start(tmp_path, *moment, *flags, shell=shell, JAX_NUM_CPU_DEVICES="4")
    )


@pytest.mark.parametrize("moment", ["starting", "collecting"])
def test_an_early_signal_is_not_lost(moment, run, tmp_path):
    status, _, noted = run("SIGTERM", moment)
    assert status == 128 + signal.SIGTERM, noted
    assert "Traceback" not in noted
    assert names(tmp_path) == []


@pytest.mark.parametrize("disguise", [None, ImportError])
def test_a_signal_survives_code_that_catches_it(disguise, tmp_path, data):
    def swallow(_):
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            if disguise:
                raise disguise from None

    listener = Listener("epoch 1/3", pytest.fail)
    listener.note = swallow
    with pytest.raises(Interrupted) as caught:
        fit(tmp_path, data, observer=listener)
    assert caught.value.signal_number == signal.SIGTERM


def test_a_signal_during_the_last_write_still_ends_the_program(tmp_path, data, monkeypatch):
    def replace(source, target):
        os.rename(source, target)  # noqa: PTH104
        if target.name == "e.npz":
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(Interrupted):
        fit(tmp_path, data)
    assert names(tmp_path) == OUTPUTS


def test_a_schedulers_warning_saves_the_run_unless_the_program_handles_it(tmp_path, data):
    def warn():
        return Listener("epoch 2/3", lambda: signal.raise_signal(signal.SIGUSR1))

    with pytest.raises(Interrupted, match="after step 4: saved"):
        fit(tmp_path, data, observer=warn())
    assert names(tmp_path) == [CHECKPOINT]
    usual = signal.signal(signal.SIGUSR1, lambda *_: None)
    try:
        fit(tmp_path, data, observer=warn())
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert names(tmp_path) == OUTPUTS


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize(
    ("shell", "status", "last_line"),
    [
        ('trap "" INT; exec "$@" >&- 2>&-', 0, None),
        ('trap "" INT; exec "$@" >/dev/full', 1, "error: cannot print the results: No space left"),
        ('trap "" INT; "$@" 2>/dev/full | true', 0, None),
    ],
    ids=["closed", "full", "broken pipe"],
)
def test_an_ignored_signal_and_failing_streams_cost_nothing(
    shell, status, last_line, run, tmp_path, unbroken
):
    found, _, noted = run("SIGINT", "epoch 2/3", shell=shell)
    assert found == status, noted
    assert noted.splitlines()[-1].startswith(last_line) if last_line else noted == ""
    assert "Traceback" not in noted
    assert_same_results(tmp_path, unbroken)
