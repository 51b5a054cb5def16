"""The intervals cover the true scores, in seeded simulations whose truth is known."""

import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from densenet_jax.runtime.final_scores import Results, score_results
from densenet_jax.tasks import Classification, MultiLabel, Regression

TWO = Classification(("well", "sick"), positive="sick")
AMOUNT = Regression(("amount",))
TRIALS = 1000
# If the true coverage is 95%, 1,000 trials fall below this once in about 400 seeds.
LEAST_COVERAGE = 0.93


def from_margins(margins, targets, groups=None):
    losses = np.logaddexp(0, np.where(targets == 1, -margins, margins))
    return Results(losses, (margins > 0).astype(int), targets, groups, margins)


def draw_patients(rng, sizes, share, gap, alike, confidence=1.0):
    """Every 1/`share`-th patient is sick. `alike` is the correlation within a patient."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    targets = (groups % round(1 / share) == 0).astype(int)
    noise = math.sqrt(alike) * rng.normal(size=len(sizes))[groups]
    noise += math.sqrt(1 - alike) * rng.normal(size=len(groups))
    return from_margins(confidence * (gap * (targets - 0.5) + noise), targets, groups)


def measure_coverage(task, draw, truth):
    rng, covered = np.random.default_rng(0), Counter()
    for _ in range(TRIALS):
        found = score_results(task, draw(rng))
        for name, value in truth.items():
            assert found[f"lower {name}"] <= found[name] <= found[f"upper {name}"]
            covered[name] += found[f"lower {name}"] <= value <= found[f"upper {name}"]
    return {name: count / TRIALS for name, count in covered.items()}


def find_true_scores(gap, confidence):
    right = stats.norm.cdf(gap / 2)
    loss = stats.norm(gap / 2).expect(lambda margin: np.logaddexp(0, -confidence * margin))
    shares = dict.fromkeys(("balanced accuracy", "sensitivity", "specificity"), right)
    return {"loss": loss, "error": 1 - right, "auc": stats.norm.cdf(gap / math.sqrt(2)), **shares}


PATIENTS = {
    "many examples": ([1] * 2000, 0.5, 2, 0, 1),
    "often no error, and overconfident": ([1] * 50, 0.5, 4.2, 0, 6),
    "ten positives": ([1] * 200, 0.05, 1.5, 0, 1),
    "three positives, often all found": ([1] * 60, 0.05, 3, 0, 1),
    "eight patients": ([20] * 8, 0.5, 1.5, 0.9, 2),
    "three patients": ([30] * 3, 0.5, 2, 0.7, 1),
    "rare bad patients": ([20] * 40, 0.25, 3.8, 0.95, 4),
    "unequal patients": ([100, 40, 20, 10, *[3] * 16], 0.5, 2, 0.8, 1),
    "many patients": ([5] * 300, 0.2, 2, 0.5, 1),
}


@pytest.mark.parametrize("case", PATIENTS)
def test_intervals_of_two_classes_cover_the_truth(case):
    sizes, share, gap, alike, confidence = PATIENTS[case]
    coverage = measure_coverage(
        TWO,
        lambda rng: draw_patients(rng, sizes, share, gap, alike, confidence),
        find_true_scores(gap, confidence),
    )
    assert min(coverage.values()) >= LEAST_COVERAGE, coverage


@pytest.mark.parametrize(
    ("counts", "recalls"),
    [
        ([190, 10], [0.99, 0.15]),
        ([190, 10], [0.7, 0.85]),
        ([20, 10], [0.9, 0.1]),
        ([500, 3], [1, 0.6]),
        ([200, 4, 4, 3, 2], [0.95, 0.8, 0.2, 0.9, 0.5]),
        ([20, *[1] * 30, *[2] * 30], [0.7] * 61),
    ],
)
def test_the_balanced_accuracy_of_unequal_classes_is_covered(counts, recalls):
    targets = np.repeat(np.arange(len(counts)), counts)

    def draw(rng):
        wrong = rng.random(len(targets)) > np.array(recalls)[targets]
        return Results(1.0 * wrong, (targets + wrong) % len(counts), targets, None, None)

    task = Classification(tuple(map(str, range(len(counts)))))
    coverage = measure_coverage(task, draw, {"balanced accuracy": np.mean(recalls)})
    assert min(coverage.values()) >= LEAST_COVERAGE, coverage


def test_ignoring_the_groups_would_not_cover():
    def draw(rng):
        return draw_patients(rng, *PATIENTS["eight patients"])._replace(groups=None)

    assert measure_coverage(TWO, draw, find_true_scores(1.5, 2))["error"] < 0.6


AMOUNTS = {
    "ten examples": (10, 1, stats.norm()),
    "many examples": (1000, 1, stats.norm()),
    "long tails": (100, 1, stats.laplace()),
    "three patients": (3, 30, stats.norm()),
    "eight patients": (8, 20, stats.norm()),
}


@pytest.mark.parametrize("case", AMOUNTS)
def test_intervals_of_amounts_cover_the_truth(case):
    count, size, errors = AMOUNTS[case]
    groups = np.repeat(np.arange(count), size)

    def draw(rng):  # All of a patient's examples are off by the same amount.
        off = errors.rvs(count, random_state=rng)[groups, None]
        return Results(off[:, 0] ** 2, off, np.zeros_like(off), groups, None)

    truth = {"loss": errors.var(), "rmse": errors.std(), "mae": errors.expect(abs)}
    coverage = measure_coverage(AMOUNT, draw, truth)
    assert min(coverage.values()) >= LEAST_COVERAGE, coverage


@pytest.mark.parametrize(("positives", "size"), [(1, 1), (4, 5), (30, 1)])
def test_the_mean_auc_of_labels_is_covered(positives, size):
    gaps, groups = np.linspace(0.5, 3, 6), np.repeat(np.arange(60), size)

    def draw(rng):
        truth = rng.permuted(np.tile(np.arange(60) < positives, (6, 1)), axis=1).T
        scores = (truth * gaps + rng.normal(size=truth.shape))[groups]
        return Results(np.ones(len(groups)), scores, truth[groups].astype(float), groups, None)

    class Unscored(MultiLabel):  # scikit-learn's AUC would take most of this test's time.
        def compute_metrics(self, answers, targets):
            return {}

    areas = stats.norm.cdf(gaps / math.sqrt(2))
    truth = {"auc": areas.mean(), "auc a": areas[0], "auc f": areas[-1]}
    coverage = measure_coverage(Unscored(tuple("abcdef")), draw, truth)
    assert min(coverage.values()) >= LEAST_COVERAGE, coverage


@pytest.mark.parametrize(
    ("wrong", "count"), [(0, 1), (1, 1), (0, 40), (3, 8), (40, 40), (524, 10_000)]
)
@pytest.mark.parametrize("repeats", [1, 7])
def test_an_error_gets_the_exact_interval_and_copies_in_a_group_add_nothing(wrong, count, repeats):
    margins = np.repeat(np.where(np.arange(count) < wrong, 1.0, -1.0), repeats)
    groups = np.repeat(np.arange(count), repeats).astype(str) if repeats > 1 else None
    found = score_results(TWO, from_margins(margins, np.zeros(len(margins), int), groups))
    exact = stats.binomtest(wrong, count).proportion_ci()
    assert (found["lower error"], found["upper error"]) == pytest.approx(exact, rel=1e-6)
    assert found.get("groups") == (count if repeats > 1 else None)


def test_on_many_examples_the_intervals_are_hardly_wider_than_the_scores_spread():
    rng = np.random.default_rng(0)
    runs = [score_results(TWO, draw_patients(rng, [4] * 1000, 0.5, 2, 0.5)) for _ in range(200)]
    for name in find_true_scores(2, 1):
        width = np.mean([run[f"upper {name}"] - run[f"lower {name}"] for run in runs])
        assert width < 1.25 * 3.92 * np.std([run[name] for run in runs]), name


def test_a_gap_between_the_classes_does_not_widen_the_balanced_accuracy():
    targets = np.repeat([0, 1, 1], [3800, 20, 180])
    found = score_results(TWO, from_margins(np.repeat([-1.0, 1, -1], [3800, 20, 180]), targets))
    for end in "lower", "upper":
        expected = (1 + found[f"{end} sensitivity"]) / 2
        assert found[f"{end} balanced accuracy"] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("positive", TWO.names)
def test_the_scores_of_rare_classes_are_scikit_learns(positive):
    drawn = draw_patients(np.random.default_rng(0), [1] * 200, 0.1, 1, 0)
    results = from_margins(drawn.margins.round(), drawn.targets)  # With many ties.
    task, answers, targets = Classification(TWO.names, positive), results.answers, results.targets
    index, found = task.positive_index, score_results(task, results)
    expected = {
        "balanced accuracy": metrics.balanced_accuracy_score(targets, answers),
        "sensitivity": metrics.recall_score(targets, answers, pos_label=index),
        "specificity": metrics.recall_score(targets, answers, pos_label=1 - index),
        "auc": metrics.roc_auc_score(targets, results.margins),
        "positives": 20 if positive == "sick" else 180,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("counts", "extra"),
    [
        ((10, 10), set()),
        ((10, 9, 8), set()),
        ((10, 10, 2), {"balanced accuracy"}),
        ((10, 5), {"balanced accuracy", "sensitivity", "specificity", "auc"}),
        ((10, 0), {"specificity"}),
    ],
)
def test_only_rare_classes_add_scores_and_none_is_undefined(counts, extra):
    targets = np.repeat(np.arange(len(counts)), counts)
    margins = np.ones(len(targets)) if len(counts) == 2 else None
    results = Results(np.zeros(len(targets)), targets, targets, None, margins)
    found = score_results(Classification(tuple("abc"[: len(counts)])), results)
    assert {name[6:] for name in found if name.startswith("lower ")} == {"loss", "error", *extra}
    assert np.isfinite([*found.values()]).all()
    assert found["upper loss"] > 0


def test_one_group_rules_out_almost_nothing():
    found = score_results(TWO, from_margins(-np.ones(500), np.zeros(500, int), np.full(500, "P1")))
    assert (found["upper error"], found["upper loss"]) == (pytest.approx(0.975), math.inf)


def test_pooled_parts_score_as_the_whole():
    whole = draw_patients(np.random.default_rng(0), [5] * 20, 0.25, 1, 0.5)
    parts = [Results._make(each[rows] for each in whole) for rows in (slice(35), slice(35, None))]
    assert score_results(TWO, *parts) == score_results(TWO, whole)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_intervals_of_amounts_follow_their_unit(unit):
    off = np.random.default_rng(0).normal(size=(30, 1))
    plain, scaled = (
        score_results(AMOUNT, Results(off[:, 0] ** 2, off * each, 0 * off, None, None))
        for each in (1, unit)
    )
    for name in "lower rmse", "upper rmse", "lower mae", "upper mae":
        assert scaled[name] / unit == pytest.approx(plain[name])
