"""Our side of a race: `train_test.py` itself, or `Model.predict`."""

import contextlib
import io
import os
import runpy
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.cases import Case
from benchmarks.turns import Turnstile

ENTRY_POINT = Path(__file__).parents[1] / "train_test.py"


def race(
    referee: Connection, case: Case, formulation: Any, arguments: list[str], cache: str
) -> None:
    """`arguments` are the case's for training. `cache` is an empty folder, for a cold start."""
    os.environ.update(JAX_COMPILATION_CACHE_DIR=cache, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    turnstile = Turnstile(referee, _device_peak)
    if case.work == "train":
        _train(turnstile, [*arguments, f"--formulation={formulation}"])
    else:
        _predict(turnstile, case, formulation)


def _train(turnstile: Turnstile, arguments: list[str]) -> None:
    before = 0

    def on_progress(meter: object, activity: str, done: int, total: int, *_: object) -> None:
        nonlocal before
        examples, before = done - before, done % total
        turnstile(examples)

    sys.argv[1:] = arguments
    with (
        mock.patch("densenet_jax.cli.terminal.Meter.__call__", on_progress),
        mock.patch("densenet_jax.cli.narrator.note"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        runpy.run_path(str(ENTRY_POINT), run_name="__main__")


def _predict(turnstile: Turnstile, case: Case, formulation: Any) -> None:
    model, (x, _) = case.untrained_model(formulation), case.data(case.examples)
    while True:
        turnstile(len(model.predict(x)))


def _device_peak() -> int | None:
    import jax

    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
