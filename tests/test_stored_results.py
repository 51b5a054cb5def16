"""Results that no rearrangement of the code may change: one step's values, and commands' output.

`python -m tests.test_stored_results` stores them anew. Do that only for a change that is meant.
"""

import contextlib
import io
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.cli.main import main

STORED = Path(__file__).parent / "stored"
NUMBER = re.compile(r"-?\d+\.\d+(?:e-?\d+)?")

BC = dn.architecture("densenet-bc", blocks=(2, 1), growth_rate=2, dropout=0.2)
WIDE = dn.architecture("wrn-10-1", stem_channels=4, kernel_size=3, dropout=0.3)
SIGNAL = dn.architecture(blocks=(1, 1), growth_rate=2, stem_channels=4, kernel_size=5)
# The model, an example's shape, and the options. Both formulations must give "bc".
STEPS = {
    "bc": (BC, (8, 8, 3), {"recipe": "lasagne", "augment": True}),
    "wide": (WIDE, (12, 2), {"recipe": "wrn"}),
    "regression": (SIGNAL, (32, 2), {"recipe": "paper", "task": "regression"}),
}
COMMANDS = """
summary --model densenet-bc -L 16 --input-shape 33,47,1 --classes 5
summary --model wrn-16-2 --input-shape 187,12
reproduce
train --dataset signals.csv --blocks 1 -k 2 --epochs 2 --recipe paper --validate --save-weights m
evaluate m.npz --dataset signals.csv --score-all
predict m.npz few.csv --top-k 2
train --dataset signals.csv --target colour
train --dataset signals.csv --epochs 0
""".strip().splitlines()


def examples(count, shape):
    """Inputs and labels, made without a random generator."""
    labels = np.arange(count) % 3
    noise = np.arange(count * np.prod(shape)) ** 2 * 7919 % 1009 / 256
    x = noise.reshape(count, *shape) + labels.reshape(-1, *[1] * len(shape))
    return x.astype(np.float32), labels


def take_one_step(name, formulation="fast"):
    """The losses, every weight and every running statistic after a single step."""
    design, shape, options = STEPS[name]
    run = dn.fit(design, examples(6, shape), epochs=1, formulation=formulation, **options)
    variables = {
        f"{kind}/{layer}/{variable}": value
        for kind, layers in run.model.variables.items()
        for layer, values in layers.items()
        for variable, value in values.items()
    }
    return {"errors": run.history.errors, **variables}


def run_commands():
    """A transcript of COMMANDS in the working folder, without what depends on the machine."""
    x, labels = examples(40, (24,))
    header = ",".join(["label", *(f"t{step}" for step in range(24))])
    rows = np.column_stack([labels, x])
    for name, part in {"signals.csv": rows, "few.csv": rows[:3]}.items():
        np.savetxt(name, part, "%.6g", ",", header=header, comments="")
    lines = []
    for command in COMMANDS:
        output, notes = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(notes):
            status = main(command.split())
        lines += [f"$ {command}", *output.getvalue().splitlines()]
        lines += [*re.findall("^error: .*", notes.getvalue(), re.M), f"exit {status}"]
    varying = ("Devices:", "Training at batch")
    return "".join(f"{line}\n" for line in lines if not line.startswith(varying))


@pytest.mark.parametrize(
    ("name", "formulation"), [*((name, "fast") for name in STEPS), ("bc", "standard")]
)
def test_one_step_gives_the_stored_values(name, formulation):
    found = take_one_step(name, formulation)
    with np.load(STORED / f"step_{name}.npz") as stored:
        assert found.keys() == stored.keys()
        for key, value in found.items():
            np.testing.assert_allclose(value, stored[key], rtol=1e-5, atol=1e-5, err_msg=key)


def test_the_commands_print_the_stored_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, stored = run_commands(), (STORED / "commands.txt").read_text()
    assert NUMBER.sub("#", found) == NUMBER.sub("#", stored)
    numbers = [np.array(NUMBER.findall(text), float) for text in (found, stored)]
    np.testing.assert_allclose(*numbers, rtol=0, atol=1e-5)


if __name__ == "__main__":
    for each in STEPS:
        np.savez(STORED / f"step_{each}.npz", **take_one_step(each))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        (STORED / "commands.txt").write_text(run_commands())
