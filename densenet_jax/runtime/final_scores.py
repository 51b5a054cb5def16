"""The scores that a test reports, each with its count and its 95% interval."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from densenet_jax.runtime.intervals import (
    Average,
    Interval,
    average_by_group,
    average_classes,
    average_ordered_pairs,
    bound_amount,
    bound_share,
)
from densenet_jax.tasks import Classification, Metrics, MultiLabel, Task, has_rare_class

SMALLEST_LOSS = 1e-7  # A float32 cross-entropy below this is rounded to 0.
FAR_MISS = 2.5  # In RMSEs. About one normal error in 80 is larger, so a small test may hold none.


class Results(NamedTuple):
    """All that scoring needs to know of each example."""

    losses: np.ndarray  # [examples]
    answers: np.ndarray  # As `Task.choose_answers` returns them.
    targets: np.ndarray
    groups: np.ndarray | None  # As `Split.groups`.
    margins: np.ndarray | None  # For two classes: the second one's logit minus the first one's.


def score_results(task: Task, *parts: Results) -> Metrics:
    """Compute the final scores. docs/scores.md lists their names.

    Args:
        task: What the outputs mean.
        *parts: The results on one split, or on several that are pooled, such as the folds of a
            cross-validation. Each part keeps the answers of its own model and threshold.

    Returns:
        The counts and the scores, and each score's 95% interval as `lower NAME` and `upper NAME`.
    """
    fields = zip(*parts, strict=True)
    results = Results._make(None if each[0] is None else np.concatenate(each) for each in fields)
    count = len(results.targets)
    metrics: Metrics = {"examples": count}
    groups = np.arange(count)
    if results.groups is not None:
        names, groups = np.unique(results.groups, return_inverse=True)
        metrics["groups"] = len(names)
    metrics |= compute_plain_scores(task, results)

    losses = average_by_group(results.losses, groups)
    if task.kind == "regression":
        errors = results.answers - results.targets
        squares = average_by_group(np.square(errors).mean(1), groups)
        sizes, miss = average_by_group(np.abs(errors).mean(1), groups), FAR_MISS * metrics["rmse"]
        intervals = {
            "loss": bound_amount(losses, FAR_MISS**2 * losses.value),
            "rmse": Interval(*map(math.sqrt, bound_amount(squares, miss**2))),
            "mae": bound_amount(sizes, miss),
        }
    else:
        intervals = {"loss": bound_amount(losses, _estimate_loss_of_mistake(results.losses))}
        if isinstance(task, Classification):
            shares = _score_classes(task, results, groups)
        else:
            shares = _score_labels(task, results, groups)
        for name, average in shares:
            # Rounding must not turn a perfect share into 1.0000000002.
            metrics.setdefault(name, round(average.value, 12))
            intervals[name] = bound_share(average)
        metrics |= _count_positives(task, results.targets)
        if len(parts) == 1:
            metrics |= _list_thresholds(task)
    for name, (lower, upper) in intervals.items():
        metrics |= {f"lower {name}": lower, f"upper {name}": upper}
    return metrics


def compute_plain_scores(task: Task, results: Results) -> Metrics:
    """Compute the scores alone, as each epoch's validation needs them.

    Args:
        task: What the outputs mean.
        results: Those on one split.

    Returns:
        The mean loss, and the task's metrics.
    """
    loss = float(results.losses.mean(dtype=float))
    return {"loss": loss, **task.compute_metrics(results.answers, results.targets)}


def _estimate_loss_of_mistake(losses: np.ndarray) -> float:
    """Return the loss of an answer that is as confident as a typical one, but wrong.

    A model's few mistakes make up most of its loss, and a small test may hold none of them.
    """
    return -math.log(-math.expm1(-max(float(np.median(losses)), SMALLEST_LOSS)))


def _score_classes(
    task: Classification, results: Results, groups: np.ndarray
) -> Iterator[tuple[str, Average]]:
    """Yield the error, and the scores that rare classes need. An undefined one is left out."""
    targets = results.targets
    right = results.answers == targets
    yield "error", average_by_group(~right, groups)
    if not _shows_each_class(task, targets):
        return
    if targets.min() != targets.max():
        yield "balanced accuracy", average_classes(right, targets, groups)
    if results.margins is None:
        return
    truth = targets == task.positive_index
    for name, side in ("sensitivity", truth), ("specificity", ~truth):
        if side.any():
            yield name, average_by_group(right, groups, side)
    if truth.any() and not truth.all():  # The AUC is the same whichever class is the positive one.
        yield "auc", average_ordered_pairs(results.margins, targets == 1, groups)


def _score_labels(
    task: Task, results: Results, groups: np.ndarray
) -> Iterator[tuple[str, Average]]:
    """Yield the AUC of each label that is both present and absent, and their mean."""
    total, labels = np.zeros((2, groups.max() + 1)), 0
    for name, scores, truth in zip(task.names, results.answers.T, results.targets.T, strict=True):
        if truth.min() != truth.max():
            average = average_ordered_pairs(scores, truth > 0, groups)
            total, labels = total + np.stack([average.sums, average.weights]), labels + 1
            yield f"auc {name}", average
    if labels:
        yield "auc", Average(*total / labels)
    if isinstance(task, MultiLabel) and task.thresholds:
        right = task.mark_labels(results.answers) == (results.targets > 0)
        for name, hits, truth in zip(task.names, right.T, results.targets.T > 0, strict=True):
            for score, side in ("sensitivity", truth), ("specificity", ~truth):
                if side.any():
                    yield f"{score} {name}", average_by_group(hits, groups, side)


def _shows_each_class(task: Classification, targets: np.ndarray) -> bool:
    """Whether the error alone could mislead, here or in the training data."""
    return task.positive is not None or has_rare_class(targets, len(task.names))


def _count_positives(task: Task, targets: np.ndarray) -> Metrics:
    if not isinstance(task, Classification):
        counts = zip(task.names, np.count_nonzero(targets, axis=0).tolist(), strict=True)
        return {f"positives {name}": count for name, count in counts}
    if len(task.names) == 2 and _shows_each_class(task, targets):
        return {"positives": int(np.count_nonzero(targets == task.positive_index))}
    return {}


def _list_thresholds(task: Task) -> Metrics:
    """List the thresholds, so that a history records what its scores were computed with."""
    if isinstance(task, MultiLabel):
        return {f"threshold {x}": t for x, t in zip(task.names, task.thresholds, strict=False)}
    if isinstance(task, Classification) and task.threshold is not None:
        return {"threshold": task.threshold}
    return {}
