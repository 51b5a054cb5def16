"""`predict`: its tables, its files and its activation maps."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import densenet_jax as dn
from densenet_jax.data.description import InputFormat, Normalization
from densenet_jax.files.tables import write_csv
from densenet_jax.reports import activation_maps
from densenet_jax.reports.figures import heatmaps
from densenet_jax.reports.figures.overlays import draw_maps
from densenet_jax.runtime.inference import Runner
from densenet_jax.tasks import Regression
from tests.reports.reading import numbers, read_csv, texts
from tests.weights.models import random_model

PREDICT = ("predict", "model.npz", "data.csv")
SMALL = dn.architecture(blocks=(1,), growth_rate=2, stem_channels=4)


def test_ranked_labels(command, table):
    case = table("classification")
    expected, names = case.model.predict(case.x), np.array(case.model.task.names)
    header, *printed = (line.split("\t") for line in command(*PREDICT).splitlines())
    assert header == ["input", "label", "probability"]
    assert [row[1] for row in printed] == [*names[expected.argmax(1)]]
    assert printed[0][0] == "data.csv, row 2"

    assert command(*PREDICT, "--top-k", 9, "--output", "p.csv") == ""
    rows = read_csv("p.csv")
    for end, column in zip(("", "_2", "_3"), np.sort(expected).T[::-1], strict=True):
        assert_allclose(numbers(rows, f"probability{end}"), column, rtol=1e-6)
    assert {rows[0][f"label{end}"] for end in ("", "_2", "_3")} == {"$x^$", "'=1+1", "_猫"}


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_a_column_for_each_output(command, table, task):
    case = table(task)
    expected = case.model.predict(case.x)
    command(*PREDICT, "--output", "p.csv")
    command(*PREDICT, "--output", "p.npz")
    assert_allclose(numbers(read_csv("p.csv"), "'=1+1"), expected[:, 1], rtol=1e-8)
    with np.load("p.npz") as saved:
        np.testing.assert_array_equal(saved["outputs"], expected)
        assert tuple(saved["names"]) == case.model.task.names
        assert len(saved["inputs"]) == 24


def test_features_are_what_the_head_reads(command, table):
    case = table("classification")
    command(*PREDICT, "--features", "--output", "f.npz")
    head = case.model.variables["params"]["head_output"]
    with np.load("f.npz") as saved:
        logits = saved["outputs"] @ head["kernel"] + head["bias"]
    assert_allclose(logits, case.model.outputs(case.x), atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--output", "data.csv"), "also an input"),
        (("--output", "model.npz"), "also an input"),
        (("--output", "p.txt"), "ends in .csv or .npz"),
        (("--top-k", "0"), "above 0"),
        (("--top-k", "2"), "predicts values"),
        (("--features", "--heatmaps", "maps"), "on their own"),
        (("--heatmaps", "data.csv"), "cannot make the folder"),
    ],
)
def test_refusals(command, table, flags, cause):
    table("regression")
    assert cause in command(*PREDICT, *flags, status=2)


def test_text_in_a_csv_file_stays_text(tmp_path):
    cells = ["=1+1", " @a", "-1", "a\x1b[2J", 'b,"\n猫', float("nan")]
    write_csv(tmp_path / "t.csv", [[*"abcdef"], cells])
    (row,) = read_csv(tmp_path / "t.csv")
    assert [*row.values()] == ["'=1+1", "' @a", "-1", "a\\x1b[2J", 'b,"\n猫', ""]


@pytest.fixture(scope="module")
def picture_model():
    return dn.Model(random_model(SMALL, (4, 6, 3)))


def test_maps_are_those_of_zhou_et_al(picture_model, monkeypatch):
    monkeypatch.setattr(activation_maps, "EXAMPLES_AT_ONCE", 3)  # Two parts, the last one short.
    model, x = picture_model, np.random.default_rng(0).integers(256, size=(5, 4, 6, 3), dtype="u1")
    network = replace(model, formulation="standard").network
    feature_maps = jax.jit(partial(network.apply, method="feature_maps"))
    maps = feature_maps(model.variables, model.normalization(x))
    expected = np.asarray(maps) @ model.variables["params"]["head_output"]["kernel"] / 24
    assert_allclose(dn.activation_maps(model, x, "dog"), expected[..., 1], atol=1e-6)
    likeliest = expected[np.arange(5), ..., model.predict(x).argmax(1)]
    assert_allclose(dn.activation_maps(model, x), likeliest, atol=1e-6)


@pytest.mark.parametrize("head", [{"pooling": "max"}, {"pooling": "flatten", "head_units": (9,)}])
def test_without_biases_a_map_sums_to_the_prediction(head, tmp_path):
    task = Regression(("a", "b"), mean=(0.0, 100.0), std=(1.0, 7.0))
    weights = random_model(replace(SMALL, **head), (8, 2), task)
    for layer in weights.variables["params"].values():
        layer.get("bias", np.zeros(0))[:] = 0
    model, x = dn.Model(weights), np.random.default_rng(0).uniform(0, 255, (1, 8, 2))
    found = dn.predict(model, x, heatmaps=tmp_path)
    assert found.heatmaps[0].is_file()
    assert_allclose(dn.activation_maps(model, x, "b").sum(1), found.outputs[:, 1] - 100, atol=1e-4)


def test_heatmaps_take_one_pass_and_change_no_prediction(picture_model, tmp_path, monkeypatch):
    x = np.random.default_rng(0).integers(256, size=(3, 4, 6, 3), dtype="u1")
    expected, passes, run = picture_model.predict(x), [], Runner.__call__
    monkeypatch.setattr(Runner, "__call__", lambda *a, **k: passes.append(a) or run(*a, **k))
    found = dn.predict(picture_model, x, top_k=2, heatmaps=tmp_path)
    assert_allclose(found.outputs, expected, atol=1e-6)
    assert (len(passes), len(found.heatmaps)) == (1, 3)


def test_separate_features_get_a_bar_each_in_order_of_size():
    format = InputFormat((3, 1), pixels=False, columns=("age", "$x^$", "income"))
    normalization = Normalization((0.0,) * 3, (1.0,) * 3, by_column=True)
    weights = random_model(SMALL, (3, 1)).with_data(format=format, normalization=normalization)
    found = activation_maps.Explanation(np.array([0.2, 0.8, 0]), [1], np.array([[0.1, -3, 2]]))
    figure = draw_maps(dn.Model(weights), "row 2", np.array([[41], [0.5], [52000]]), found)
    figure.draw_without_rendering()  # A formula would fail.
    (axes,) = figure.axes
    labels = [each.get_text() for each in axes.get_yticklabels()]
    assert labels == ["$x^$ = 0.5", "income = 52000", "age = 41"]
    assert [bar.get_width() for bar in axes.patches] == [-3, 2, 0.1]
    assert "dog: 80.00%" in texts(figure)


def test_heatmaps_replace_neither_each_other_nor_an_input(command, picture_model):
    picture_model.save("model.npz")
    inputs = [Path(name) for name in ("a/猫.png", "b/猫.png", "a/猫.png.heatmap.png")]
    for shade, path in enumerate(inputs):
        path.parent.mkdir(exist_ok=True)
        Image.new("RGB", (6, 4), (100 * shade, 9, 9)).save(path)
    before = [path.read_bytes() for path in inputs]
    command("predict", "model.npz", *inputs, "--heatmaps", "a", "--output", "p.csv")
    drawn = [Path(row["heatmap"]) for row in read_csv("p.csv")]
    assert [path.name for path in drawn[:2]] == ["猫.png.heatmap-2.png", "猫.png.heatmap-3.png"]
    assert len({path.read_bytes() for path in drawn} - {*before}) == 3
    assert [path.read_bytes() for path in inputs] == before


@pytest.mark.parametrize(
    "name", ["..", "=1+1", "-rf", "a\n\x1b$x$", "猫" * 200, "\udcff"], ids=ascii
)
def test_any_name_makes_a_plain_file_in_the_folder(name, tmp_path):
    path = heatmaps._find_free_path(tmp_path, name, Counter())
    path.touch()
    assert path.parent == tmp_path
    assert path.name[0].isalnum()
    assert path.name.isprintable()


@pytest.mark.parametrize("name", ["p.csv", "p.npz"])
def test_an_output_replaces_earlier_predictions_but_no_input(
    command, table, name, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    table("regression")
    for _ in range(2):
        command(*PREDICT, f"--output=~/{name}")
    Path("copy.csv").write_bytes(Path("data.csv").read_bytes())
    Path("link.csv").hardlink_to("data.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for output in ("~/data.csv", "link.csv", "~/model.npz"):
        assert "also an input" in command(*PREDICT, f"--output={output}", status=2)
    assert "also an input" in command(*PREDICT, name, f"--output=~/{name}", status=2)
    assert "would be lost" in command(*PREDICT, "--output=copy.csv", "--heatmaps=maps", status=2)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("folder", ["maps", "~/maps"])
def test_paths_survive_a_change_of_folder(picture_model, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in ("a.png", "b.png"):
        Image.new("RGB", (6, 4)).save(name)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    found = dn.predict(
        picture_model,
        ["a.png", "~/b.png"],
        output="p.csv",
        heatmaps=folder,
        progress=lambda *_: monkeypatch.chdir(elsewhere),
    )
    assert found.heatmaps == sorted((tmp_path / "maps").iterdir())
    assert len(read_csv(tmp_path / "p.csv")) == len(found.heatmaps) == 2
    assert not list(elsewhere.iterdir())
