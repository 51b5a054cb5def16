"""`evaluate`, its report and its figure, against scikit-learn."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from sklearn import metrics

import densenet_jax as dn
from densenet_jax.data.named.registry import NAMED
from densenet_jax.reports.evaluation import Evaluation
from densenet_jax.runtime import scoring
from densenet_jax.tasks import Classification, MultiLabel, Regression
from tests.reports.reading import numbers, read_csv, texts
from tests.weights.models import random_model

EVALUATE = ("evaluate", "model.npz", "--dataset", "data.csv")
LASAGNE = Path(__file__).parents[1] / "oracles/lasagne/fast_L10_k4"


def assert_retrieval(rows, true, predicted):
    expected = metrics.precision_recall_fscore_support(
        true, predicted, average=None, zero_division=np.nan
    )
    for column, values in zip(("precision", "recall", "f1", "examples"), expected, strict=True):
        assert_allclose(numbers(rows, column), values, rtol=1e-7)


def test_classes(command, table):
    case = table("classification")
    probabilities = case.model.predict(case.x)
    found = json.loads(command(*EVALUATE, "--json", "--report", "r.csv", "--confusion", "c.PDF"))
    error = 1 - metrics.accuracy_score(case.y, probabilities.argmax(1))
    loss = metrics.log_loss(case.y, probabilities)
    assert [found["examples"], found["loss"], found["error"]] == pytest.approx(
        [24, loss, error], 1e-5
    )
    assert [row["class"] for row in read_csv("r.csv")] == ["$x^$", "'=1+1", "_猫"]
    assert_retrieval(read_csv("r.csv"), case.y, probabilities.argmax(1))
    assert Path("c.PDF").read_bytes().startswith(b"%PDF")
    assert dn.evaluate(case.model, "data.csv").metrics == found
    assert command(*EVALUATE).splitlines()[2].split() == ["test", "error:", f"{error:.2%}"]


def test_labels(command, table):
    case = table("multilabel")
    probabilities = case.model.predict(case.x)
    found = json.loads(command(*EVALUATE, "--json", "--report", "r.csv"))
    areas = metrics.roc_auc_score(case.y, probabilities, average=None)
    assert found["auc"] == pytest.approx(areas.mean())
    assert_allclose(numbers(read_csv("r.csv"), "auc"), areas)
    assert_retrieval(read_csv("r.csv"), case.y, probabilities > 0.5)


def test_values(command, table):
    case = table("regression")
    values = case.model.predict(case.x)
    command(*EVALUATE, "--report", "r.csv")
    for column, score in {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }.items():
        expected = score(case.y, values, multioutput="raw_values")
        assert_allclose(numbers(read_csv("r.csv"), column), expected, rtol=1e-6)
    figure = dn.evaluate(case.model, (case.x, case.y), confusion="c.svg").plot_confusion()
    for index, axes in enumerate(figure.axes):
        assert axes.get_title()[0] == case.model.task.names[index][0]
        pairs = np.stack([case.y[:, index], values[:, index]], 1)
        assert_allclose(axes.collections[0].get_offsets(), pairs)


def test_a_lasagne_file_scores_as_in_the_original(command):
    out = command("evaluate", LASAGNE / "final.npz", "--dataset", LASAGNE / "data.npz", "--json")
    with np.load(LASAGNE / "errors.npz") as original:
        loss, error = original["errors"][-1, 2:]
    assert json.loads(out)["error"] == error
    assert json.loads(out)["loss"] == pytest.approx(loss, abs=1e-4)


def make_evaluation(task, predictions, targets):
    return Evaluation(task, task.choose_answers(predictions), targets, {}, lambda: predictions)


def guesses(classes):
    rng = np.random.default_rng(0)
    names = tuple(f"a rather long name of class {number}" for number in range(classes))
    targets = rng.integers(classes, size=300).astype(np.int32)
    return make_evaluation(Classification(names), rng.random((300, classes)), targets)


@pytest.mark.parametrize("classes", [2, 10, 100, 1000])
def test_the_matrix_has_each_share_in_its_place_and_all_text_inside(classes):
    found = guesses(classes)
    predicted, labels = found.predictions.argmax(1), np.arange(classes)
    expected = metrics.confusion_matrix(found.targets, predicted, labels=labels)
    figure = found.plot_confusion()
    axes = figure.axes[0]
    centres = {tuple(p.vertices[:4].mean(0).round()) for p in axes.collections[0].get_paths()}
    assert centres == {(column, row) for row, column in np.argwhere(expected)}
    shown = {each.get_position()[::-1]: int(each.get_text()) for each in axes.texts}
    assert shown == ({at: n for at, n in np.ndenumerate(expected) if n} if classes <= 10 else {})
    box = figure.get_tightbbox()
    assert (box.min >= 0).all()
    assert (box.max <= figure.get_size_inches()).all()


def test_each_class_names_its_commonest_mistake():
    targets, predicted = np.array([0, 0, 0, 0, 0, 0, 1]), [0, 0, 0, 1, 2, 2, 1]
    report = make_evaluation(
        Classification(("a", "b", "c")), np.eye(3)[predicted], targets
    ).report()
    assert report["mistaken_for"] == ["c", "", ""]
    assert_allclose(report["recall"], [0.5, 1, np.nan])


def test_one_label_is_reported_as_a_label():
    targets, scores = np.array([[1.0], [1], [0], [0]]), np.array([[0.9], [0.1], [0.8], [0.7]])
    report = make_evaluation(MultiLabel(("a",)), scores, targets).report()
    assert (report["examples"], report["predicted"], report["correct"]) == ([2], [3], [1])
    assert_allclose([report["precision"], report["recall"], report["f1"]], [[1 / 3], [0.5], [0.4]])


def test_predictions_that_are_not_finite_have_no_scores():
    values, targets = np.array([[1, np.nan], [2, np.inf]]), np.array([[1.0, 1], [4, 4]])
    report = make_evaluation(Regression(("a", "b")), values, targets).report()
    assert_allclose([report["mae"], report["bias"]], [[1, np.nan], [-1, np.nan]])


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_chunks_change_no_result(table, monkeypatch, task):
    case, shown = table(task), []
    whole = dn.evaluate(case.model, (case.x, case.y))
    monkeypatch.setattr(scoring, "CHUNK_OUTPUTS", 8 * 3)
    parts = dn.evaluate(case.model, (case.x, case.y), progress=lambda *counts: shown.append(counts))
    assert shown == [(8, 24), (16, 24), (24, 24)]
    assert parts.metrics == pytest.approx(whole.metrics, rel=1e-6)
    assert_allclose(parts.answers, whole.answers, rtol=1e-5)
    np.testing.assert_array_equal(parts.predictions, whole.predictions)


def test_outcomes_of_labels():
    targets = np.repeat([1.0, 1, 0, 0], [1, 2, 3, 4])[:, None]
    scores = np.repeat([0.9, 0.1, 0.9, 0.1], [1, 2, 3, 4])[:, None]
    axes = make_evaluation(MultiLabel(("a",)), scores, targets).plot_confusion().axes[0]
    columns = [each.get_text() for each in axes.get_xticklabels()]
    shown = {columns[each.get_position()[0]]: each.get_text() for each in axes.texts}
    assert shown == {"TP": "1", "FN": "2", "FP": "3", "TN": "4"}


def test_a_constant_target_has_no_r2():
    found = make_evaluation(Regression(("a",)), np.ones((7, 1)), np.full((7, 1), 0.1))
    assert np.isnan(found.report()["r2"][0])
    assert "RMSE 0.9" in texts(found.plot_confusion())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((*EVALUATE, "--report", "./data.csv"), "also an input"),
        ((*EVALUATE, "--report", "model.npz"), "ends in .csv"),
        ((*EVALUATE, "--confusion", "c.jpg"), "ends in .png"),
        ((*EVALUATE, "--confusion", "absent/c.png"), "cannot write"),
        (("evaluate", "model.npz", "--dataset", "x_TRAIN.csv", "--report", "x_TEST.csv"), "input"),
    ],
)
def test_refusals(command, table, arguments, cause):
    table("classification")
    for name in ("x_TRAIN.csv", "x_TEST.csv"):
        Path(name).write_bytes(Path("data.csv").read_bytes())
    assert cause in command(*arguments, status=2)


def test_a_model_of_other_data_never_asks_for_cifar(command, table, monkeypatch):
    table("classification")
    monkeypatch.setitem(NAMED, "cifar10", lambda _: pytest.fail("it read data"))
    assert "--dataset" in command("evaluate", "model.npz", status=2)


def test_the_figure_never_replaces_one_of_the_pictures(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (8, 8)).save(tmp_path / name / "a.png")
    with pytest.raises(dn.UserError, match="also an input"):
        dn.evaluate(dn.Model(random_model()), tmp_path, confusion=tmp_path / "dog/a.png")
