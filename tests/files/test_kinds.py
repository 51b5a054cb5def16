"""Every writer replaces its own earlier output, and nothing else."""

import os
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from safetensors.numpy import save_file

import densenet_jax as dn
from densenet_jax.files.kinds import Kind, identify
from densenet_jax.files.npz import read_npz
from densenet_jax.files.paths import locate
from densenet_jax.reports.evaluation import Evaluation
from densenet_jax.reports.predictions import Predictions
from densenet_jax.tasks import MultiLabel, Regression
from densenet_jax.weights.state_dicts import to_tensors
from tests.weights.models import (
    PETS,
    TORCHVISION_LIKE,
    assert_refused,
    assert_same_variables,
    random_model,
)

TESTS = Path(__file__).parents[1]
ORIGINAL = TESTS / "oracles/lasagne/fast_L10_k4"
CHECKPOINT = TESTS / "training/saving/version1_checkpoint.npz"
HISTORY = TESTS / "training/saving/version1_history.npz"
SHARES = np.random.default_rng(0).dirichlet([1, 1, 1], 3)
RANKED = Predictions(["a.png", "b,\n.png", "=c"], PETS.names, SHARES, top_k=2)
SCORED = Evaluation(PETS, SHARES.argmax(1), np.arange(3), {}, lambda: SHARES)


@pytest.fixture(scope="module")
def writers():
    """For each kind of output: the endings that it takes, and a function that writes one."""
    plain, for_torch = dn.Model(random_model()), dn.Model(random_model(TORCHVISION_LIKE))
    figures = (".png", ".svg", ".pdf")
    return {
        Kind.WEIGHTS: ((".npz",), plain.save),
        Kind.LASAGNE_EXPORT: ((".npz",), lambda path: plain.export(path, "lasagne")),
        Kind.TORCH_EXPORT: ((".safetensors",), lambda path: for_torch.export(path, "torch")),
        Kind.PREDICTIONS: ((".csv", ".npz"), RANKED.save),
        Kind.REPORT: ((".csv",), SCORED.save_report),
        Kind.CONFUSION: (figures, SCORED.plot_confusion),
        Kind.CURVES: (figures, lambda path: dn.plot(HISTORY, path)),
    }


@pytest.fixture(scope="module")
def files(writers, tmp_path_factory):
    """Files of every kind, and users' files that resemble them, each with its kind or None."""
    folder, kinds = tmp_path_factory.mktemp("files"), {}
    for kind, (endings, write) in writers.items():
        for ending in endings:
            write(path := folder / f"{kind.name}{ending}")
            kinds[path] = kind
    np.savez(folder / "run.npz", **read_npz(folder / "WEIGHTS.npz"), **read_npz(HISTORY))
    kinds |= {folder / "run.npz": Kind.WEIGHTS, CHECKPOINT: Kind.CHECKPOINT}
    kinds |= dict.fromkeys([HISTORY, ORIGINAL / "errors.npz"], Kind.HISTORY)

    ranked, pdf = (folder / "PREDICTIONS.csv").read_bytes(), (folder / "CURVES.pdf").read_bytes()
    for name, content in {
        "labels.csv": b"input,label\r\na.png,cat\r\n",
        "flags.csv": b"input,cat,dog\r\na.png,0,1\r\n",
        "prices.csv": b"input,price\r\na.png,12345.67\r\nb.png,1250001\r\n",
        "times.csv": b"input,time\r\na.png,1700000000.25\r\nb.png,1700000012.75\r\n",
        "precise.csv": b"input,gap\r\na.png,1.2345678901234567e-09\r\nb.png,2.5e-09\r\n",
        "pandas.csv": b"input,fat\na.png,0.123456789\n",
        "annotated.csv": ranked.replace(b"\r\n", b",checked\r\n"),
        "paper.pdf": b"%PDF-1.5\n" + pdf,
        "annotated.pdf": pdf + b"1 0 obj\n%%EOF\n",
        "cut.npz": (folder / "WEIGHTS.npz").read_bytes()[:999],
    }.items():
        (folder / name).write_bytes(content)
    Image.new("RGB", (2100, 825)).save(folder / "photograph.png")
    for ending in (".png", ".svg", ".pdf"):
        figure = Figure()
        figure.add_subplot(xlabel="epoch")
        figure.savefig(folder / f"theirs{ending}")
    save_file(to_tensors(random_model(TORCHVISION_LIKE).variables), folder / "timm.safetensors")
    others = [*folder.iterdir(), ORIGINAL / "data.npz", ORIGINAL / "final.npz"]
    return dict.fromkeys(others) | kinds


def test_each_file_is_recognised_by_its_content(files):
    assert {path: identify(locate(path)) for path in files} == files


def test_a_writer_replaces_only_its_own_kind(writers, files, tmp_path):
    for kind, (endings, write) in writers.items():
        output = tmp_path / f"output{endings[-1]}"
        for path, held in files.items():
            shutil.copyfile(path, output)
            if held is kind:
                before = output.stat().st_ino
                write(output)
                assert output.stat().st_ino != before
            else:
                assert_refused(write, output, match="would be lost")
                assert output.read_bytes() == path.read_bytes()
    assert not list(tmp_path.glob(".*"))


def test_every_writer_expands_the_home_folder(writers, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for kind, (endings, write) in writers.items():
        write(f"~/{kind.name}{endings[-1]}")
        assert identify(locate(tmp_path / f"{kind.name}{endings[-1]}")) is kind


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_does_not_hide_a_model(files, link, tmp_path):
    model = shutil.copy(next(path for path in files if path.name == "run.npz"), tmp_path)
    link(model, tmp_path / "p.csv")
    assert_refused(RANKED.save, tmp_path / "p.csv", match="holds a model")


@pytest.mark.parametrize(
    "change",
    [
        {"top_k": None},
        {"top_k": None, "heatmaps": [Path("a.png")] * 3},
        {"top_k": None, "outputs": -1e9 * SHARES},
        {"top_k": None, "inputs": ["a"], "names": ["label"], "outputs": np.array([[1.23456]])},
        {"top_k": 1, "outputs": np.eye(3), "heatmaps": [Path("a.png")] * 3},
    ],
)
@pytest.mark.parametrize("name", ["p.csv", "p.npz"])
def test_every_layout_of_predictions_is_recognised(change, name, tmp_path):
    replace(RANKED, **change).save(tmp_path / name)
    assert identify(locate(tmp_path / name)) is Kind.PREDICTIONS


@pytest.mark.parametrize("task", [MultiLabel(PETS.names), Regression(PETS.names)])
def test_every_tasks_report_is_recognised(task, tmp_path):
    Evaluation(task, SHARES, np.eye(3), {}, lambda: SHARES).save_report(tmp_path / "r.csv")
    assert identify(locate(tmp_path / "r.csv")) is Kind.REPORT


def test_export_and_plot_refuse_in_one_line_and_can_be_repeated(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    dn.Model(random_model()).save("m.npz")
    shutil.copy(HISTORY, "h.npz")
    export = ("export", "--format=lasagne")
    for _ in range(2):
        command(*export, "~/m.npz", "--output=~/out.npz")
        command("plot", "~/h.npz")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert before.keys() == {"m.npz", "h.npz", "out.npz", "h.plot.png"}
    assert "also an input" in command(*export, "out.npz", "--output=~/out.npz", status=2)
    assert "holds a model" in command(*export, "out.npz", "--output=m.npz", status=2)
    assert "holds a history" in command(*export, "absent.npz", "--output=h.npz", status=2)
    assert before == {path.name: path.read_bytes() for path in tmp_path.iterdir()}


def test_files_with_the_stray_array_of_numpy_2_0_open(files, tmp_path):
    for path, kind in files.items():
        if kind is None or path.suffix != ".npz":
            continue
        np.savez(stray := tmp_path / path.name, **read_npz(path))
        with zipfile.ZipFile(stray, "a") as archive, archive.open("allow_pickle.npy", "w") as file:
            np.save(file, False)
        if kind in (Kind.WEIGHTS, Kind.CHECKPOINT, Kind.LASAGNE_EXPORT):
            assert_same_variables(dn.load(stray).variables, dn.load(path).variables)
        if kind in (Kind.HISTORY, Kind.CHECKPOINT):
            np.testing.assert_equal(vars(dn.load_history(stray)), vars(dn.load_history(path)))
        if kind is not Kind.LASAGNE_EXPORT:  # Exports had no mark at that time.
            assert identify(locate(stray)) is kind
