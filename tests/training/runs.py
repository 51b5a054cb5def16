"""The one tiny run that these tests break in every way, and ways to compare its results."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import densenet_jax as dn
from densenet_jax.files.npz import read_npz

MODEL = dn.architecture(blocks=(1,), growth_rate=2, stem_channels=2, dropout=0.2)
# Three epochs of three steps. A batch of 11 divides over neither two devices nor four.
OPTIONS = {"recipe": "quick", "epochs": 3, "batch_size": 11, "augment": True, "validate": "test"}
FLAGS = [
    *("train", "--blocks=1", "-k=2", "--stem-channels=2", "--dropout=0.2", "--recipe=quick"),
    *("--epochs=3", "--batch-size=11", "--augment", "--validate-test"),
    *("--save-weights=w.npz", "--save-errors=e.npz"),
]
CHILD = Path(__file__).with_name("child.py")
OUTPUTS = ["e.npz", "w.npz"]
CHECKPOINT = "w.checkpoint.npz"


def examples():
    """Made without a random generator, whose streams NumPy may change under the stored files."""
    labels = np.arange(52) % 3
    noise = (np.arange(52 * 64) ** 2 * 7919 % 1009 / 256).reshape(52, 8, 8, 1)
    x = (noise + labels[:, None, None, None]).astype(np.float32)
    return {"x_train": x[:35], "y_train": labels[:35], "x_test": x[35:], "y_test": labels[35:]}


def fit(folder, data, model=MODEL, **changes):
    outputs = {"save_weights": folder / "w.npz", "save_errors": folder / "e.npz"}
    return dn.fit(model, data, **{**OPTIONS, "devices": 2, **outputs, **changes})


class Listener(dn.Observer):
    """Calls `act` when it first hears of `activity`, such as "epoch 2/3" or "validating"."""

    def __init__(self, activity=None, act=None):
        self.activity, self.act, self.notes = activity, act, []

    def note(self, text):
        self.notes.append(text)

    def progress(self, activity, done, total, afterwards=0):
        if activity == self.activity:
            self.activity = None
            self.act()


def start(folder, *arguments, shell="", **variables):
    """A process of child.py. `shell` is a line of sh that runs it as "$@"."""
    environment = {"JAX_PLATFORMS": "cpu", "STARTED_BY_SHELL": shell, **variables}
    return subprocess.Popen(
        [*["sh", "-c", shell, "sh"] * bool(shell), sys.executable, CHILD, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Its exit status, standard output and standard error."""
    with process:
        try:
            printed = process.communicate(timeout=600)
        finally:
            process.kill()
    return process.returncode, *printed


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read_model(path):
    """The arrays of a weights file, without its run's record, which holds times."""
    arrays = read_npz(path)
    return {key: arrays[key] for key in arrays if not key.startswith(("history/", "errors"))}


def assert_same_results(folder, expected, tolerance=0.0, may_differ=()):
    """The weights, running statistics and `errors`, with nothing else left in `folder`."""
    assert names(folder) == OUTPUTS
    ours, theirs = (
        read_model(each / "w.npz") | {"errors": read_npz(each / "e.npz")["errors"]}
        for each in (folder, expected)
    )
    np.testing.assert_array_equal(read_npz(folder / "w.npz")["errors"], ours["errors"])
    assert ours.keys() == theirs.keys()
    descriptions = [json.loads(str(each.pop("description"))) for each in (ours, theirs)]
    ignored = dict.fromkeys(may_differ)
    assert descriptions[0] | ignored == descriptions[1] | ignored
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], 0, tolerance, False, err_msg=name)
