"""The dependencies are declared, and a model's whole life works with the installed versions.

`.ci/lowest` also runs this file with every dependency at its floor.
"""

import ast
import os
import pty
import re
import subprocess
import sys
import tomllib
from contextlib import suppress
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest

import densenet_jax as dn

ROOT = Path(__file__).parents[1]
OPTIONAL = {"torch"}  # Only `.pth` files need it, and the message for those says so.


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_every_imported_library_is_declared_with_a_floor():
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    declared = {re.fullmatch(r"([\w-]+)>=[\d.]+", each)[1] for each in requirements}
    paths, providers = ROOT.glob("densenet_jax/**/*.py"), packages_distributions()
    imported = {name.partition(".")[0] for path in paths for name in list_imports(path)}
    for name in imported - sys.stdlib_module_names - OPTIONAL - {"densenet_jax"}:
        assert declared & {each.lower().replace("_", "-") for each in providers[name]}, name


def run_on_a_terminal(command, environment):
    """Return what `densenet-jax` shows on a terminal, where it also draws its progress bar."""
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "densenet_jax", *command.split()]
    with subprocess.Popen(arguments, stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux reports the end of a terminal's output as an error.
            while chunk := os.read(screen, 1 << 16):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0, shown.decode()
    return shown.decode()


@pytest.mark.parametrize("optimizer", ["--recipe paper", "--optimizer muon"])
def test_a_model_is_trained_saved_loaded_and_used(optimizer, command, tmp_path):
    # With no folders named, the run finds its own cache, as a user's first run does.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XDG_"))}
    environment |= {"HOME": str(tmp_path), "TERM": "xterm", "PYTHONPATH": str(ROOT)}
    shown = run_on_a_terminal(
        f"train --dataset digits --blocks 1 --growth-rate 16 --epochs 8 --batch-size 32 {optimizer}"
        " --devices 1 --save-weights m.npz --save-errors e.npz",
        environment,
    )
    assert "examples/s" in shown

    test = dn.load_dataset("digits").test
    error = np.mean(dn.load("m.npz").predict(test.inputs).argmax(1) != test.targets)
    assert error == pytest.approx(dn.load_history("e.npz").test["error"])
    assert error < 0.6  # Guessing gets 0.9.

    command("evaluate", "m.npz", "--dataset=digits", "--report=r.csv", "--confusion=c.png")
    assert "recall" in Path("r.csv").read_text()
    command("plot", "e.npz", "--output=e.png")
    assert {Path(name).read_bytes()[:4] for name in ("c.png", "e.png")} == {b"\x89PNG"}
