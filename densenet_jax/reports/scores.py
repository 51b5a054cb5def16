"""Scores for each class, label or target. `predictions` is always [examples, names]."""

from typing import Any

import numpy as np

from densenet_jax.tasks import Metrics, Task

Columns = dict[str, list[Any]]

THRESHOLD = 0.5  # The probability above which a label counts as predicted.


def score_each_output(
    task: Task, predictions: np.ndarray, targets: np.ndarray, metrics: Metrics
) -> dict[str, list[Any]]:
    """Named columns, with a row for each of the task's names."""
    names = list(task.names)
    if task.kind == "regression":
        return {"target": names, **_lists(regression_scores(predictions, targets))}
    if task.kind == "multilabel":
        found, missed, false, _ = label_outcomes(predictions, targets).T
        areas = [metrics.get(f"auc {name}", np.nan) for name in names]
        return {"label": names, **_retrieval(found + missed, found + false, found), "auc": areas}
    guesses = predictions
    counted = targets, guesses, targets[guesses == targets]
    mistaken_for = [""] * len(names)
    cells = confusion_cells(predictions, targets)
    for true, guess, _ in cells[np.argsort(cells[:, 2], kind="stable")]:
        if true != guess:  # The commonest mistake comes last, and stays.
            mistaken_for[true] = names[guess]
    columns = _retrieval(*(np.bincount(each, minlength=len(names)) for each in counted))
    return {"class": names, **columns, "mistaken_for": mistaken_for}


def likeliest(probabilities: np.ndarray, count: int) -> np.ndarray:
    """The indices [..., count] of the largest `probabilities` [..., labels], in order."""
    return np.argsort(-probabilities, kind="stable")[..., :count]


def confusion_cells(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[cells, 3]: the true class, predicted class and count of each cell that is not empty."""
    classes = np.int64(predictions.max() + 1)
    cells, counts = np.unique(targets * classes + predictions, return_counts=True)
    return np.stack([*np.divmod(cells, classes), counts], 1)


def label_outcomes(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[labels, 4]: true positives, false negatives, false positives and true negatives."""
    present, said = targets > 0, predictions > THRESHOLD
    return np.stack([(a & b).sum(0) for a in (present, ~present) for b in (said, ~said)], 1)


def regression_scores(predictions: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    errors = predictions - targets
    squared = np.mean(errors**2, 0)
    return {
        "examples": np.full(len(squared), len(targets)),
        "rmse": np.sqrt(squared),
        "mae": np.abs(errors).mean(0),
        "bias": errors.mean(0),
        "r2": 1 - _ratio(squared, targets.var(0) * (np.ptp(targets, axis=0) > 0)),
    }


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where `whole` is zero."""
    return np.asarray(part / np.where(whole, whole, np.nan))


def _retrieval(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> dict[str, Any]:
    return _lists(
        {
            "examples": true,
            "predicted": predicted,
            "correct": correct,
            "precision": _ratio(correct, predicted),
            "recall": _ratio(correct, true),
            "f1": _ratio(2 * correct, true + predicted),
        }
    )


def _lists(columns: dict[str, np.ndarray]) -> dict[str, list[Any]]:
    return {name: values.tolist() for name, values in columns.items()}
