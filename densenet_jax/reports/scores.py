"""Scores for each class, label or target. scikit-learn is imported only when one is asked for.

`answers` is always as `Task.choose_answers` returns it: the predicted class [examples], or else
probabilities or values [examples, names].
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from densenet_jax.tasks import Metrics, MultiLabel, Task

Columns = dict[str, list[Any]]  # A table, as `pandas.DataFrame` takes it.


def score_each_output(
    task: Task, answers: np.ndarray, targets: np.ndarray, metrics: Metrics
) -> Columns:
    """Make the table of `evaluate --report`.

    Args:
        task: What the outputs mean.
        answers: The model's.
        targets: The true ones.
        metrics: The task's metrics, which already hold each label's AUC.

    Returns:
        Named columns, with a row for each of the task's names. An undefined score is NaN.
    """
    names = list(task.names)
    if task.kind == "regression":
        return {"target": names, **_to_lists(score_values(answers, targets))}
    if isinstance(task, MultiLabel):
        areas = [metrics.get(f"auc {name}", np.nan) for name in names]
        columns = _score_retrieval(task.mark_labels(answers), targets > 0, _select_labels(targets))
        return {"label": names, **columns, "auc": areas}
    columns = _score_retrieval(answers, targets, range(len(names)))
    return {"class": names, **columns, "mistaken_for": _name_mistakes(names, answers, targets)}


def score_values(answers: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """Score each target of a regression.

    Args:
        answers: The predicted values [examples, names].
        targets: The true ones.

    Returns:
        The number of examples, RMSE, MAE, bias and R², each an array [names]. R² is NaN for a
        constant target, and every score is NaN for a target whose predictions are not all finite.
    """
    from sklearn import metrics

    def score(function: Callable[..., np.ndarray], defined: np.ndarray) -> np.ndarray:
        scores = np.full(len(defined), np.nan)
        if defined.any():
            scores[defined] = function(
                targets[:, defined], answers[:, defined], multioutput="raw_values"
            )
        return scores

    finite = np.asarray(np.isfinite(answers).all(0))
    return {
        "examples": np.full(len(finite), len(targets)),
        "rmse": score(metrics.root_mean_squared_error, finite),
        "mae": score(metrics.mean_absolute_error, finite),
        "bias": np.where(finite, answers - targets, np.nan).mean(0),
        "r2": score(metrics.r2_score, finite & (np.ptp(targets, axis=0) > 0)),
    }


def count_confusions(answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Count the cells of the confusion matrix that are not empty.

    scikit-learn's matrix is dense, and would take 3.2 GB for 20,000 classes.

    Args:
        answers: The predicted classes [examples].
        targets: The true ones.

    Returns:
        [cells, 3]: the true class, the predicted class and the count.
    """
    cells, counts = np.unique(np.column_stack([targets, answers]), axis=0, return_counts=True)
    return np.column_stack([cells, counts])


def count_outcomes(marked: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Count how often each label was found, missed, wrongly predicted and rightly left out.

    Args:
        marked: Whether each label is predicted, [examples, labels].
        targets: The truth, as 0 or 1.

    Returns:
        [labels, 4]: true positives, false negatives, false positives and true negatives.
    """
    from sklearn.metrics import multilabel_confusion_matrix

    labels = _select_labels(targets)
    matrices = multilabel_confusion_matrix(targets > 0, marked, labels=labels)
    return np.asarray(matrices.reshape(-1, 4)[:, ::-1])


def _select_labels(targets: np.ndarray) -> Sequence[int]:
    """Return scikit-learn's `labels`. It reads one column as two classes, of which we want 1."""
    return [1] if targets.shape[1] == 1 else range(targets.shape[1])


def _score_retrieval(answers: np.ndarray, targets: np.ndarray, labels: Sequence[int]) -> Columns:
    """Return the counts, precision, recall and F1 of each of the classes or `labels`."""
    from sklearn import metrics

    # scikit-learn warns that targets with very many classes might be a regression's.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        matrices = metrics.multilabel_confusion_matrix(targets, answers, labels=labels)
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            targets, answers, labels=labels, zero_division=np.nan
        )
    _, false, missed, found = matrices.reshape(-1, 4).T.astype(int)
    counts = {"examples": found + missed, "predicted": found + false, "correct": found}
    return _to_lists({**counts, "precision": precision, "recall": recall, "f1": f1})


def _name_mistakes(names: list[str], answers: np.ndarray, targets: np.ndarray) -> list[str]:
    """Return each class's commonest wrong answer, or an empty name if it had none."""
    mistakes = [""] * len(names)
    cells = count_confusions(answers, targets)
    # The cells are taken from the rarest to the commonest, so the commonest is written last.
    for true, answer, _ in cells[np.argsort(cells[:, 2], kind="stable")]:
        if true != answer:
            mistakes[true] = names[answer]
    return mistakes


def _to_lists(columns: dict[str, np.ndarray]) -> Columns:
    return {name: values.tolist() for name, values in columns.items()}
