"""`--balance`, `--threshold` and `--positive`, and the scores that rare classes get."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import densenet_jax as dn
from densenet_jax.data.opening import open_data
from densenet_jax.tasks import Classification, MultiLabel
from densenet_jax.training.batches import draw_epoch
from densenet_jax.training.thresholds import choose_thresholds
from tests.reports.reading import read_csv
from tests.training import runs, tiny
from tests.weights.models import random_model

TRAIN = ("train", "--dataset=rare.npz", "--epochs=10", *tiny.FLAGS)
SAVED = Path(__file__).parent / "saving"


def make_rare(count, seed, gap=0.25):
    """One example in ten is `defect`, the first class, and is a little brighter."""
    x = np.random.default_rng(seed).standard_normal((count, 8, 8, 3), np.float32)
    rare = np.arange(count) % 10 == 0
    x[rare, ..., 0] += gap
    return x, np.where(rare, "defect", "good")


def write_rare(labels=None):
    (x, y), (x_test, y_test) = make_rare(400, 0), make_rare(200, 1)
    y_test = y_test if labels is None else labels
    np.savez("rare.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    np.save("test.npy", x_test)
    return x_test, y_test


def plan(targets, **options):
    x = np.random.default_rng(0).standard_normal((len(targets), 8, 8, 3), np.float32)
    return tiny.plan(open_data((x, targets)), tiny.DESIGN, **options)


def read_lines(printed):
    pairs = (line.split("\t") for line in printed.splitlines() if "\t" in line)
    return {label.strip(): text for label, text in pairs}


def test_train_shows_sensitivity_and_auc_whose_intervals_cover_those_on_new_data(command):
    write_rare()
    printed = command(*TRAIN, "--save-weights=m.npz")
    shown, new = read_lines(printed), dn.load("m.npz").evaluate(make_rare(4000, 2))
    assert shown["positive class:"] == "defect"
    assert shown["sensitivity"].endswith("(20 positives)")
    assert printed.count("test error:") == printed.count("test loss:") == 1
    stored = dn.load_history("m.npz").test
    for name in "error", "balanced accuracy", "sensitivity", "specificity", "auc":
        assert f"test {name}:" in shown
        assert stored[f"lower {name}"] <= new[name] <= stored[f"upper {name}"]
    again = command(*TRAIN, "--save-weights=m.npz")
    assert again.partition("Final")[2] == printed.partition("Final")[2]


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        ("good", "defect", "defect"),
        ("a", "b", "b"),
        ("2", "1", "1"),
        ("1", "2", "2"),
        ("1", "0", "1"),
        ("1", "-1", "1"),
        ("True", "False", "True"),
        ("pneumonia", "NORMAL", "pneumonia"),
    ],
)
def test_the_positive_class_follows_the_names_or_else_is_the_rare_one(common, rare, positive):
    targets = np.array([common] * 30 + [rare] * 5)
    assert plan(targets).start.data.task.positive == positive
    assert plan(targets, positive=common).start.data.task.positive == common


@pytest.mark.parametrize("threshold", ["0.05", "auto"])
def test_a_threshold_is_stored_and_decides_every_answer(command, threshold):
    x, y = write_rare()
    flags = (*TRAIN, f"--threshold={threshold}", "--save-weights=m.npz", "--save-errors=e.npz")
    shown, model = read_lines(command(*flags)), dn.load("m.npz")
    cut, probabilities = model.task.threshold, model.predict(x)[:, 0]
    assert float(shown["threshold:"]) == cut == (cut if threshold == "auto" else 0.05)
    answers = np.where(probabilities > cut, "defect", "good")
    assert np.mean(answers == "defect") > np.mean(probabilities > 0.5)
    assert shown["test error:"] == f"{np.mean(answers != y):.2%}"

    found = json.loads(
        command("evaluate", "m.npz", "--dataset=rare.npz", "--json", "--report=r.csv")
    )
    assert (found["positive class"], found["threshold"]) == ("defect", cut)
    assert found["sensitivity"] == pytest.approx(np.mean(answers[y == "defect"] == "defect"))
    assert int(read_csv("r.csv")[0]["predicted"]) == np.sum(answers == "defect")
    axes = dn.evaluate(model, (x, y)).plot_confusion().axes[0]
    counts = {text.get_position()[::-1]: int(text.get_text()) for text in axes.texts}
    matrix = metrics.confusion_matrix(y, answers)
    assert counts == {place: count for place, count in np.ndenumerate(matrix) if count}
    command("predict", "m.npz", "test.npy", "--output=p.csv")
    assert [row["label"] for row in read_csv("p.csv")] == answers.tolist()
    Path("m.npz").unlink()  # The history alone prints the finished run again.
    assert read_lines(command(*flags[:-2], flags[-1]))["threshold:"] == shown["threshold:"]


def test_test_labels_have_no_effect_on_the_chosen_threshold():
    x, y = make_rare(200, 1)
    first, second = (
        tiny.fit(make_rare(400, 0), test=(x, labels), threshold="auto") for labels in (y, y[::-1])
    )
    assert first.model.task.threshold == second.model.task.threshold != 0.5
    assert first.test["auc"] > second.test["auc"] + 0.2
    tuned = dn.fit(None, make_rare(64, 3), weights=first.model, epochs=1, batch_size=16, devices=1)
    assert tuned.model.task.threshold is None


def test_the_chosen_thresholds_give_the_best_balanced_accuracy():
    rng = np.random.default_rng(0)
    truth = rng.random((300, 3)) < [0.1, 0.5, 0]
    scores = (1 / (1 + np.exp(-10 * truth - 8 * rng.normal(size=truth.shape)))).astype(np.float32)
    task = choose_thresholds(MultiLabel(tuple("abc")), scores, truth.astype(np.float32))
    assert task.thresholds[2] == 0.5
    for marked, column, true in zip(
        task.mark_labels(scores).T, scores.T, truth.T[:2], strict=False
    ):
        above = column > column[:, None]
        best = (above[:, true].mean(1) + 1 - above[:, ~true].mean(1)).max() / 2
        assert metrics.balanced_accuracy_score(true, marked) == pytest.approx(best)


def test_labels_each_get_a_threshold(command):
    y = np.random.default_rng(0).random((200, 2)) < [0.2, 0.5]
    x = tiny.separable(200)[0]
    x[..., 1:] += 0.3 * y[:, None, None]
    run = tiny.fit((x, y.astype(int)), task="multilabel", threshold="auto", balance=True)
    run.model.save("m.npz")
    np.savez("all.npz", x=x[:100] + 0.01, y=y[:100].astype(int))
    cuts = dn.load("m.npz").task.thresholds
    marked = run.model.predict(x[:100] + 0.01) > np.array(cuts)
    assert len({0.5, *cuts}) == 3

    found = dn.evaluate(run.model, "all.npz")
    assert found.report()["predicted"] == marked.sum(0).tolist()
    assert found.metrics["sensitivity 0"] == pytest.approx(marked[y[:100, 0], 0].mean())
    assert "each label's threshold" in found.plot_confusion().axes[0].get_xlabel()
    for _ in range(2):  # The file is recognised as ours, and replaced.
        command("predict", "m.npz", "all.npz", "--output=p.csv")
    listed = [row["above_threshold"] for row in read_csv("p.csv")]
    assert listed == ["|".join(map(str, np.flatnonzero(row))) for row in marked]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--threshold=auto --validate-test", "never on test data: leave out --validate-test"),
        ("--threshold=auto --no-validate", "leave out --no-validate"),
        ("--threshold=1", "above 0 and below 1"),
        ("--threshold=nan", "above 0 and below 1"),
        ("--threshold=best", "or auto, not 'best'"),
        ("--positive=bad", "--positive 'defect' or 'good'"),
    ],
)
def test_refused_flags(command, flags, cause):
    write_rare()
    assert cause in command(*TRAIN, *flags.split(), status=2)


@pytest.mark.parametrize(
    ("targets", "options", "cause"),
    [
        (np.arange(30) % 3, {"threshold": 0.3}, "has 3 classes"),
        (np.arange(30) % 3, {"positive": "1"}, "has 3 classes"),
        (np.arange(30) / 7, {"threshold": 0.3}, "has a regression task"),
        (np.arange(30) / 7, {"balance": True}, "has a regression task"),
        (np.arange(30) // 29, {"threshold": "auto"}, "give --threshold a number"),
    ],
)
def test_options_that_do_not_fit_the_data_are_refused(targets, options, cause):
    with pytest.raises(dn.UserError, match=cause):
        plan(targets, **options)


def test_validation_data_that_is_the_test_data_chooses_no_threshold():
    x, y = make_rare(50, 1)
    with pytest.raises(dn.UserError, match="never chooses on test data"):
        tiny.fit(make_rare(100, 0), val=(x[:40], y[:40]), test=(x[::-1], y[::-1]), threshold="auto")


def test_validation_examples_that_are_test_examples_do_not_sway_the_threshold():
    (x, y), test = make_rare(100, 2), make_rare(200, 1)
    mixed = np.concatenate([x, test[0]]), np.concatenate([y, test[1]])
    first, second = (
        tiny.fit(make_rare(400, 0), val=each, test=test, threshold="auto")
        for each in ((x, y), mixed)
    )
    assert first.model.task.threshold == second.model.task.threshold


@pytest.mark.parametrize(
    "task",
    [
        Classification(("a", "b"), "c"),
        Classification(("a", "b"), "a", 1.5),
        Classification(("a", "b", "c"), None, 0.5),
        MultiLabel(("a", "b"), (0.5,)),
    ],
)
def test_a_file_with_an_impossible_threshold_is_refused(task, tmp_path):
    weights = random_model(task=type(task)(task.names))
    dn.Model(replace(weights, data=replace(weights.data, task=task))).save(tmp_path / "m.npz")
    with pytest.raises(dn.UserError, match="is damaged"):
        dn.load(tmp_path / "m.npz")


def test_a_balanced_epoch_has_equal_classes_and_spreads_its_repeats():
    targets = np.repeat([0, 1, 3], [900, 93, 7])
    orders = [draw_epoch(0, epoch, targets, balance=True)[0] for epoch in range(30)]
    for order in orders:
        assert sorted(np.bincount(targets[order])) == [0, 333, 333, 334]
        uses = np.bincount(order, minlength=len(targets))
        assert [np.ptp(uses[targets == each]) for each in (0, 1, 3)] == [1, 1, 1]
        assert 15 < np.sum(targets[order[:100]] == 3) < 55
    assert len(np.unique(orders)) == len(targets)


def test_balanced_labels_count_each_example_under_its_rarest():
    targets = np.repeat([[0, 0], [1, 0], [1, 1]], [250, 45, 5], axis=0)
    order = draw_epoch(0, 0, targets, balance=True)[0]
    assert np.bincount(targets[order].sum(1)).tolist() == [100, 100, 100]


def test_balancing_finds_more_of_the_rare_class():
    plain, balanced = (
        tiny.fit(make_rare(400, 0), test=make_rare(1000, 1), balance=each, epochs=4)
        for each in (False, True)
    )
    assert balanced.test["sensitivity"] > plain.test["sensitivity"] + 0.2
    assert balanced.test["balanced accuracy"] > plain.test["balanced accuracy"] + 0.05
    assert balanced.history.settings == plain.history.settings | {"balance": True}


def test_a_balanced_run_resumes_exactly_and_is_the_same_on_one_device(tmp_path):
    arrays, data = runs.examples(), tmp_path / "data.npz"
    np.savez(data, **arrays | {"y_train": np.repeat([0, 1, 2], [26, 6, 3])})
    whole, resumed, single = folders = [tmp_path / name for name in "abc"]
    for folder in folders:
        folder.mkdir()
    runs.fit(whole, data, balance=True)
    stop = runs.Listener("epoch 2/3", lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        runs.fit(resumed, data, balance=True, observer=stop)
    with pytest.raises(dn.UserError, match="balance True, not False"):
        runs.fit(resumed, data)
    runs.fit(resumed, data, balance=True)
    runs.assert_same_results(resumed, whole)
    runs.fit(single, data, balance=True, devices=1)
    runs.assert_same_results(single, whole, 1e-4)


def test_a_checkpoint_from_before_the_option_is_not_resumed_with_it(tmp_path):
    np.savez(tmp_path / "data.npz", **runs.examples())
    shutil.copy(SAVED / "version1_checkpoint.npz", tmp_path / runs.CHECKPOINT)
    with pytest.raises(dn.UserError, match="balance False, not True"):
        runs.fit(tmp_path, tmp_path / "data.npz", balance=True)
