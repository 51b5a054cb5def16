"""Values far from 1 keep their digits, and nothing is made of an output that is not finite."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.data.dataset import Split
from densenet_jax.runtime.scoring import collect_scores
from densenet_jax.tasks import Classification, MultiLabel, Regression
from densenet_jax.text import range_text, value_text
from tests.reports.reading import numbers, read_csv
from tests.weights.models import PETS, random_model

SCALES = [(1.7e9, 0.5), (-1.7e9, 3e4), (1.7e15, 1e3), (1e-9, 1e-10), (1e-9, 1e-16), (0.0, 1.0)]
X = np.random.default_rng(0).uniform(0, 255, (6, 8, 8, 3)).astype(np.float32)


@pytest.mark.parametrize(("mean", "std"), SCALES)
def test_predictions_and_scores_keep_their_digits(command, mean, std):
    model = dn.Model(random_model(task=Regression(tuple("abc"), (mean,) * 3, (std,) * 3)))
    model.save("m.npz")
    values = model.predict(X)
    np.savez("d.npz", x=X, y=values + std * np.arange(6)[:, None])

    printed = [row.split("\t")[1:] for row in command("predict", "m.npz", "d.npz").splitlines()]
    np.testing.assert_allclose(np.array(printed[1:], float), values, rtol=0, atol=1e-5 * std)
    for _ in range(2):  # The file is recognised as ours, and replaced.
        command("predict", "m.npz", "d.npz", "--output=p.csv")
    np.testing.assert_allclose(numbers(read_csv("p.csv"), "a"), values[:, 0], 0, 1e-5 * std)

    shown = command("evaluate", "m.npz", "--dataset=d.npz", "--report=r.csv")
    found = model.evaluate("d.npz")
    for name in "rmse", "mae":
        pattern = rf"test {name}:\s+(\S+)$.*^  {name}\s+(\S+) to (\S+) \(6 examples\)"
        expected = [found[name], found[f"lower {name}"], found[f"upper {name}"]]
        spelled = re.search(pattern, shown, re.M | re.S).groups()
        np.testing.assert_allclose([*map(float, spelled)], expected, rtol=1e-5)
    np.testing.assert_allclose(numbers(read_csv("r.csv"), "mae"), 2.5 * std, rtol=1e-3)


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [
        (1700000000.25, 1700000250.5, "1700000000.25 to 1700000250.5"),
        (1.6e9, 1712345678.0, "1600000000 to 1712345678"),
        (1.0000001e-9, 1.0000002e-9, "1.0000001e-09 to 1.0000002e-09"),
        (-0.123456789, 25.0, "-0.123457 to 25"),
        (0.1, 0.1, "0.1 to 0.1"),
        (0.0, 0.0, "0 to 0"),
    ],
)
def test_a_range_shows_its_width(low, high, text):
    assert range_text(low, high) == text


def test_a_lone_value_keeps_all_digits_before_the_point():
    spelled = map(value_text, (1700000123.4, 0.123456789, 1e-9, 0.0))
    assert [*spelled] == ["1700000123", "0.123457", "1e-09", "0"]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("task", "targets"),
    [
        (Classification(("a", "b")), np.zeros(5, np.int32)),
        (MultiLabel(("a", "b")), np.ones((5, 2), np.float32)),
        (Regression(("a", "b")), np.ones((5, 2))),
    ],
)
def test_no_score_is_computed_from_an_output_that_is_not_finite(task, targets, value):
    outputs = np.zeros((5, 2), np.float32)
    outputs[3, 1] = value
    with pytest.raises(dn.UserError, match="example 4 of 5: the model gives no finite output"):
        collect_scores(task, Split(outputs, targets), outputs.__getitem__)


def test_the_refusal_names_the_line_of_the_file_after_any_selection(tmp_path):
    rows = [f"{i % 2},{i}.5,{i * 7 % 5}.25" for i in (3, 8, 1, 6, 9, 2)]
    (tmp_path / "a.csv").write_text("\n".join(["label,width,height", *rows]))
    data, outputs = dn.load_dataset(tmp_path / "a.csv"), np.array([[0, 0], [np.nan, 0]], np.float32)
    with pytest.raises(dn.UserError, match=r"a\.csv, row 6: the model gives no finite output"):
        collect_scores(data.task, data.train[np.array([1, 4])], outputs.__getitem__)


def test_a_loss_that_overflows_is_refused():
    outputs = np.array([[0], [1e30]], np.float32)
    with pytest.raises(dn.UserError, match="example 2 of 2: the model gives no finite loss"):
        collect_scores(Regression(("a",)), Split(outputs, np.ones((2, 1))), outputs.__getitem__)


@pytest.fixture
def overflowing(command):
    """Saves a model whose weights are finite, but whose maps overflow."""
    weights = random_model(task=PETS)
    params = {
        name: {key: np.float32(1e30) * value for key, value in layer.items()}
        for name, layer in weights.variables["params"].items()
    }
    dn.Model(replace(weights, variables=weights.variables | {"params": params})).save("m.npz")
    np.savez("d.npz", x=X, y=np.resize(PETS.names, 6))
    return dn.load("m.npz")


@pytest.mark.parametrize("flags", [[], ["--output=p.csv"], ["--features"], ["--heatmaps=maps"]])
def test_predict_refuses_by_the_inputs_name(command, overflowing, flags):
    refusal = command("predict", "m.npz", "d.npz", *flags, status=2)
    assert re.match(
        r"error: d\.npz.* \d: the model gives no finite output \(nor for 5 more", refusal
    )
    assert not [*Path().glob("p.csv"), *Path().glob("maps/*")]


def test_evaluate_and_python_refuse_too(command, overflowing):
    assert "no finite output" in command("evaluate", "m.npz", "--dataset=d.npz", status=2)
    for function in overflowing.predict, overflowing.features:
        with pytest.raises(dn.UserError, match="no finite output"):
            function(X)
