"""Time every command from its start, and its Python call: python -m benchmarks.commands

A command runs twice, first with no compiled programs. The Python call is timed when repeated.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

import densenet_jax as dn
from benchmarks.cases import CASES

ONE_STEP = "--data-dir=. --epochs=1 --train-limit=64"


def write_inputs() -> None:
    """Write the commands' inputs into the current folder. The model is an untrained L=40."""
    case = CASES["train-l40"]
    case.write_training_data(Path())
    x, y = case.make_data(10_000)
    np.save("many.npy", x)
    np.savez("many.npz", x=x, y=y)
    np.savez("few.npz", x=x[:100], y=y[:100])
    Image.fromarray(x[0]).save("one.png")
    case.build_model().save("l40.npz")
    np.savez("errors.npz", errors=np.random.default_rng(0).random((300, 4)))


def time_command(command: str, cache: str) -> float:
    """Time one command until it ends or, if it trains, until its first step has ended.

    Args:
        command: The arguments of `densenet-jax`.
        cache: The folder of compiled programs.

    Returns:
        The seconds from the start of the process.
    """
    began = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", "densenet_jax", *command.split()],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        assert process.stdout is not None
        if any(b"training loss" in line for line in process.stdout):
            process.kill()
        elif process.wait():
            raise RuntimeError(f"`densenet-jax {command}` failed")
    return time.monotonic() - began


def time_second_call(call: Callable[[], object]) -> float:
    """Return the seconds that `call` takes once it has compiled its programs."""
    return timeit.repeat(call, number=1, repeat=2)[1]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        model = dn.load("l40.npz")
        calls: dict[str, Callable[[], object] | None] = {
            "--help": None,
            f"train {ONE_STEP}": lambda: dn.fit(
                None, "cifar10", data_dir=".", epochs=1, train_limit=64, test_limit=64
            ),
            f"train -L=100 {ONE_STEP}": None,
            "summary --model=densenet264": lambda: dn.summary(dn.architecture("densenet264")),
            "predict l40.npz one.png": lambda: model.predict("one.png"),
            "predict l40.npz many.npy --output=out.npz": lambda: model.predict("many.npy"),
            "evaluate l40.npz --dataset=few.npz": lambda: model.evaluate("few.npz"),
            "evaluate l40.npz --dataset=many.npz": lambda: model.evaluate("many.npz"),
            "export l40.npz --format=lasagne --output=out.npz": lambda: dn.load("l40.npz").export(
                "out.npz", "lasagne"
            ),
            "plot errors.npz --output=out.png": lambda: dn.plot("errors.npz", output="out.png"),
            "reproduce": dn.reproduce,
        }
        print("| `densenet-jax` | First time, s | Again, s | In Python, s |\n|---|---|---|---|")
        for command, call in calls.items():
            cache = tempfile.mkdtemp(dir=folder)
            times = [f"{time_command(command, cache):.1f}" for _ in range(2)]
            times.append(f"{time_second_call(call):.3f}" if call else "")
            print(
                f"| `{command.removesuffix(ONE_STEP).strip()}` | {' | '.join(times)} |", flush=True
            )


if __name__ == "__main__":
    main()
