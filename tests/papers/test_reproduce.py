"""The papers' rows. Runs are planned by the real code, and most tests leave out the training."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.cli.narrator import Narrator
from densenet_jax.data.dataset import Stream
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset
from densenet_jax.data.named.registry import NAMED
from densenet_jax.papers.comparison import compare
from densenet_jax.papers.published import ROWS, find_nearest_row, find_row
from densenet_jax.training import plan as planning
from densenet_jax.training.saving.checkpointer import write_outputs
from densenet_jax.training.saving.records import begin_history
from tests.weights.models import random_model

SIZES = {"cifar10": (50_000, 10_000), "cifar100": (50_000, 10_000), "svhn": (604_388, 26_032)}
ROW = "L40-k12-C10+"


class Blank(Stream):
    dtype = np.dtype(np.uint8)

    def __init__(self, count):
        self.shape = (count, 32, 32, 3)

    def read(self, indices, seeds=None):
        return np.zeros((len(indices), *self.shape[1:]), self.dtype)

    def __getitem__(self, indices):
        return Blank(len(indices))

    def fingerprint(self):
        return b""


@pytest.fixture
def runs(monkeypatch):
    """The histories of all runs so far. Seed s ends at an error of 5 + s percent."""
    histories = []

    def train(plan, start, checkpointer, *_):
        epochs = plan.recipe.epochs
        test = {"examples": len(plan.dataset.test), "error": (5 + plan.options.seed) / 100}
        parts = np.ones((epochs, 2)), ("training loss", "L2 loss"), *np.ones((2, epochs))
        histories.append(dn.History(*parts, plan.settings, begin_history(plan).context, test))
        write_outputs(None, histories[-1], None, checkpointer._outputs.errors)

    for name, sizes in SIZES.items():
        splits = {
            split: Examples(name, Blank(size), np.arange(size) % 2, ("a", "b"))
            for split, size in zip(("train", "test"), sizes, strict=True)
        }
        source = RawDataset(splits, InputFormat((32, 32, 3)))
        monkeypatch.setitem(NAMED, name, lambda _, source=source: source)
    monkeypatch.setattr("densenet_jax.training.fit._train_and_test", train)
    monkeypatch.setattr(planning, "initial_variables", lambda *_: {})
    monkeypatch.setattr("densenet_jax.runtime.placement.free_memory", lambda _: 1 << 50)
    monkeypatch.setattr(Narrator, "planned", lambda *_: None)
    monkeypatch.setattr(Narrator, "print_results", lambda *_: None)
    return histories


def line_of(out, name):
    return " ".join(next(x for x in out.splitlines() if x.split()[:1] == [name]).split()[1:])


def test_each_printed_command_and_each_job_is_a_run_of_its_row(command, runs):
    out = command("reproduce")
    assert out.count("not yet run") == len(ROWS) == 27 + 2 + 12
    assert not Path("results").exists()
    for row in ROWS:
        command(*shlex.split(line_of(out.partition("Commands:")[2], row.name))[1:])
        assert find_nearest_row(runs[-1]) == (row, [])
        assert row.facts.keys() - runs[-1].settings.keys() == {
            "dataset",
            "test_examples",
            "balance",
        }
        dn.reproduce(row.name, results=row.name)
        assert runs[-1].settings == runs[-2].settings


def test_the_originals_commands_fill_their_rows(command, runs):
    Path("results").mkdir()
    command("train", "--formulation", "standard", "--save-errors", "results/a")
    command("train", "--no-augment", "--dropout", 0.2, "--seed", 2, "--save-errors", "results/b")
    out = command("reproduce")
    assert line_of(out, ROW) == "5.24 5.4 5.00 (1 seed, float32)"
    assert line_of(out, "L40-k12-C10") == "7.00 6.5 7.00 (1 seed, float32)"
    assert line_of(out, "L40-k12-SVHN") == "*1.79 not yet run"


def test_finished_seeds_are_skipped_and_counted_once_whatever_their_names(command, runs):
    command("reproduce", ROW.lower())
    Path(f"results/{ROW}_seed-0.npz").rename("results/renamed.npz")
    runs[0].save("results/second copy.npz")
    out = command("reproduce", ROW, "--seeds", 3)
    assert [run.settings["seed"] for run in runs] == [0, 1, 2]
    assert line_of(out, ROW) == "5.24 5.4 6.00 +- 1.00 (3 seeds, float32)"
    assert "repeats seed 0" in out


def test_a_shortened_run_is_finished_but_fills_no_row(command, runs):
    for _ in range(2):
        out = command("reproduce", ROW, "--epochs", 3, "--train-limit", 50, "--test-limit", 9)
    assert len(runs) == 1
    assert line_of(out, ROW).endswith("not yet run")
    assert f"shortened {ROW} (training examples 50, not 50000;" in out
    runs[0].save(f"results/{ROW}_seed-0.npz")
    assert compare("results").errors == {}
    assert "rename it" in command("reproduce", ROW, status=2)


@pytest.mark.parametrize(
    ("flags", "label"),
    [
        ("--epochs 299", f"shortened {ROW} (epochs 299, not 300)"),
        ("--validate", f"shortened {ROW} (training examples 45000, not 50000)"),
        ("--test-limit 100", f"shortened {ROW} (test examples 100, not 10000)"),
        ("--eta 0.2", f"changed {ROW} (learning rate 0.2, not 0.1)"),
        ("--precision bfloat16", f"changed {ROW} (precision bfloat16, not float32)"),
        ("--pooling max", f"changed {ROW} (pooling max, not avg)"),
        ("--recipe quick --epochs 9", "recipe quick, not"),
        ("-L 16 -k 8 --epochs 3", "after 3 epochs; no table has DenseNet L=16 k=8"),
    ],
)
def test_other_runs_are_labelled(command, runs, flags, label):
    command("train", *flags.split(), "--save-errors", "run.npz")
    found = compare(".")
    assert found.errors == {}
    assert label in found.others["run.npz"]


def test_unfinished_foreign_and_broken_files_fill_no_row(command, runs):
    command("train")
    Path("weights").mkdir()
    replace(runs[0], test={}).save("weights/a.checkpoint.npz")
    np.savez("original.npz", errors=np.full((300, 4), 0.054))
    Path("\x1bbroken.npz").write_text("text")
    out = command("reproduce", "--results", ".")
    assert out.count("not yet run") == len(ROWS)
    for label in (f"unfinished {ROW}", "5.40% after 300 epochs; the file holds no", r"\x1bbroken"):
        assert label in out


def save_run(name, error=0.05, seed=0, precision="float32", **context):
    """Write the history of a complete run of ROW into the folder `results`."""
    settings = find_row(ROW).facts | {"seed": seed, "precision": precision}
    parts = np.ones((300, 2)), ("training loss", "L2 loss"), *np.ones((2, 300))
    test = {"examples": 10_000, "error": error}
    Path("results").mkdir(exist_ok=True)
    dn.History(*parts, settings, {"dataset": "cifar10"} | context, test).save(f"results/{name}")


@pytest.mark.parametrize(
    ("context", "cell"),
    [
        ({"products": "float32", "hardware": "8 x TPU v4"}, "5.00 (1 seed, float32)"),
        ({"products": "float32", "precision": "tf32"}, "5.00 (1 seed, float32)"),
        ({"products": "tf32", "precision": "tf32"}, "5.00 (1 seed, tf32)"),
        ({"products": "bfloat16"}, "not yet run"),
        ({"products": "float32", "paper_set": None}, "not yet run"),
        ({"products": "float32", "paper_set": "cifar10", "dataset": "x"}, "5.00 (1 seed, float32)"),
        # Version 0.2.0 recorded only the hardware and the data set's name.
        ({"hardware": "2 CPU devices (x86_64)"}, "5.00 (1 seed, float32)"),
        ({"hardware": "2 CPU devices (x86_64)", "precision": "bfloat16"}, "not yet run"),
        ({"hardware": "1 x NVIDIA H100", "dataset": "tfds:cifar10:3.0.2"}, "5.00 (1 seed, tf32)"),
        ({"hardware": "8 x TPU v4"}, "not yet run"),
    ],
)
def test_a_cell_names_the_true_products(command, context, cell):
    save_run("a.npz", **context)
    out = command("reproduce")
    assert line_of(out, ROW) == f"5.24 5.4 {cell}"
    assert ("a.npz: test error 5.00%" in out) == (cell == "not yet run")


def test_seeds_of_different_products_are_averaged_apart(command):
    save_run("a.npz", 0.06, 0, "tf32", products="tf32")
    save_run("b.npz", 0.08, 1, "tf32", products="tf32")
    assert dn.reproduce().errors == {ROW: {"0": 0.06, "1": 0.08}}
    save_run("c.npz", 0.05, 0, products="float32")
    cell = "5.00 (1 seed, float32); 7.00 +- 1.41 (2 seeds, tf32)"
    assert line_of(command("reproduce"), ROW) == f"5.24 5.4 {cell}"
    assert dn.reproduce().errors == {ROW: {"0": 0.05}}


def test_an_old_gpu_run_is_finished_and_an_old_tpu_run_is_not(command, runs):
    save_run(f"{ROW}_seed-0.npz", hardware="1 x NVIDIA H100")
    command("reproduce", ROW)
    dn.reproduce(ROW, precision="tf32")
    save_run(f"{ROW}_seed-0.npz", hardware="8 x TPU v4")
    assert "rename it" in command("reproduce", ROW, status=2)
    assert not runs


def test_weights_without_a_history_stop_all_jobs_before_the_first(command, runs):
    Path("results/weights").mkdir(parents=True)
    dn.Model(random_model()).save(f"results/weights/{ROW}_seed-1.npz")
    assert "move it away" in command("reproduce", ROW, "--seeds", 2, status=2)
    assert not runs


def test_a_real_run_is_trained_once_though_its_history_or_the_working_folder_goes(
    tmp_path, monkeypatch
):
    tiny = replace(find_row(ROW), name="tiny", changes={"blocks": (1,), "growth_rate": 2})
    monkeypatch.setattr("densenet_jax.papers.published.ROWS", (tiny,))
    images = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype="u1")
    examples = Examples("cifar10", images, np.arange(4) % 2, ("a", "b"))
    data = RawDataset({"train": examples, "test": examples}, InputFormat((32, 32, 3)))
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    monkeypatch.setitem(NAMED, "cifar10", lambda _: monkeypatch.chdir(elsewhere) or data)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    options = {"seeds": 2, "epochs": 1, "train_limit": 4, "test_limit": 4, "devices": 1}
    first = dn.reproduce("tiny", results="runs", **options)
    histories = sorted((tmp_path / "runs").glob("*.npz"))
    models = {path: path.read_bytes() for path in (tmp_path / "runs/weights").iterdir()}
    assert len(first.others) == len(histories) == len(models) == 2
    seconds = dn.load_history(histories[0]).seconds
    histories[0].unlink()
    assert dn.reproduce("tiny", results="~/runs", **options).others == first.others
    assert dn.load_history(histories[0]).seconds == seconds
    assert {path: path.read_bytes() for path in models} == models
    assert not list(elsewhere.iterdir())


def test_refusals(command, runs):
    assert "ImageNet" in command("reproduce", "densenet121", status=2)
    assert "lists them" in command("reproduce", ROW, "other", status=2)
    assert "above 0" in command("reproduce", ROW, "--seeds", 0, status=2)
    with pytest.raises(dn.UserError, match="learning_rate"):
        dn.reproduce(ROW, learning_rate=1)
    assert not runs


def test_the_manual_holds_the_same_figures():
    manual = (Path(__file__).parents[2] / "docs/reproducing.md").read_text("utf-8")
    table = [line.split("|")[1:-1] for line in manual.splitlines() if line.startswith("| `")]
    columns = ("C10", "C10+", "C100", "C100+", "SVHN")
    listed = {
        find_row(f"{name.strip(' `')}-{column}"): cell.strip()
        for name, *cells in table
        if len(cells) == len(columns)
        for column, cell in zip(columns, cells, strict=True)
        if cell.strip()
    }
    rows = [row for row in ROWS if not row.name.endswith("-paper")]
    assert listed == {row: f"{row.paper:.2f}{'†' * row.second_hand}" for row in rows}
