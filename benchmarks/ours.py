"""Our side of a race: `train_test.py` itself, or `Model.predict`."""

import contextlib
import io
import os
import runpy
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

from benchmarks.cases import Case
from benchmarks.turns import Device, Turnstile
from densenet_jax.nn.computing import Formulation

ENTRY_POINT = Path(__file__).parents[1] / "train_test.py"


def race(
    referee: Connection, case: Case, formulation: Formulation, arguments: list[str], cache: str
) -> None:
    """Work in turns until the referee ends the process.

    Args:
        referee: The connection to the referee.
        case: The work.
        formulation: The one to compute in.
        arguments: The flags of `train_test.py`, if the work is training.
        cache: An empty folder for compiled programs, so that the start is a cold one.
    """
    os.environ.update(JAX_COMPILATION_CACHE_DIR=cache, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    os.environ["XDG_STATE_HOME"] = cache  # A long race must not leave a rescued model behind.
    turnstile = Turnstile(referee, _describe_device)
    if case.work == "train":
        _train(turnstile, [*arguments, f"--formulation={formulation}"])
    else:
        _predict(turnstile, case, formulation)


def _train(turnstile: Turnstile, arguments: list[str]) -> None:
    """Run the real command, with the turnstile in the place of its progress bar."""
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


def _predict(turnstile: Turnstile, case: Case, formulation: Formulation) -> None:
    model, (x, _) = case.build_model(formulation), case.make_data(case.examples)
    while True:
        turnstile(len(model.predict(x)))


def _describe_device() -> Device:
    import jax

    device = jax.local_devices()[0]
    return Device(device.platform == "gpu", (device.memory_stats() or {}).get("peak_bytes_in_use"))
