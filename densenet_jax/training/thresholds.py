"""The probability above which a class or a label is answered: as given, or chosen on validation."""

from dataclasses import replace

import numpy as np

from densenet_jax.data.dataset import Dataset, Split
from densenet_jax.data.leaks.clusters import repeats_by_chance
from densenet_jax.errors import UserError
from densenet_jax.tasks import DEFAULT_THRESHOLD, Classification, MultiLabel, Task
from densenet_jax.training.options import Options

MOST_LABELS_NAMED = 5


def plan_task(dataset: Dataset, options: Options, notes: list[str]) -> Task:
    """Fit the task to the training data, and check and apply the options for rare classes.

    Args:
        dataset: The run's data, already split.
        options: The user's settings.
        notes: A list to which is added what the user should be told.

    Returns:
        The task to train with. A threshold that is to be chosen is not in it yet.
    """
    task, threshold = dataset.task.fit_to(dataset.train.targets), options.threshold
    has_two_classes = isinstance(task, Classification) and len(task.names) == 2
    found = (
        f"{len(task.names):,} classes" if task.kind == "classification" else f"a {task.kind} task"
    )
    if options.balance and task.kind == "regression":
        raise UserError(
            f"--balance evens out classes, and {dataset.name} has {found}: leave it out"
        )
    if options.positive is not None and not has_two_classes:
        raise UserError(
            f"--positive is for two classes, and {dataset.name} has {found}: leave it out"
        )
    if threshold is not None and not (has_two_classes or isinstance(task, MultiLabel)):
        raise UserError(
            f"--threshold is for two classes or a multilabel task, and {dataset.name} has {found}: "
            "leave it out"
        )
    if options.balance:
        notes.append(
            "each epoch shows rare and common classes equally often, so the model's probabilities "
            "overstate the rare ones"
        )

    if isinstance(task, Classification) and (options.positive, threshold) != (None, None):
        positive = task.names[task.positive_index] if options.positive is None else options.positive
        if positive not in task.names:
            choices = " or ".join(map(repr, task.names))
            raise UserError(f"{dataset.name} has no class {positive!r}: give --positive {choices}")
        task = replace(task, positive=positive)
    if threshold == "auto":
        notes.append(_check_validation_data(dataset, task))
    elif threshold is not None and isinstance(task, Classification):
        task = replace(task, threshold=threshold)
    elif threshold is not None and isinstance(task, MultiLabel):
        task = replace(task, thresholds=(threshold,) * len(task.names))
    return task


def select_threshold_data(dataset: Dataset) -> Split:
    """Pick the examples that thresholds are chosen on.

    Args:
        dataset: The data of a run that validates.

    Returns:
        The validation examples, without any that is also a test example.
    """
    validation, test = dataset.validation, dataset.test
    assert validation is not None  # `Options` has turned validation on.
    if test is None or test.digests is None or validation.digests is None:
        return validation
    shared = np.isin(validation.digests, test.digests)
    # In a table of a few coarse columns, separate cases are equal. The very same rows never are.
    is_test = shared.all() and np.array_equal(validation.digests, test.digests)
    if not shared.any() or (not is_test and repeats_by_chance(dataset.train)):
        return validation
    return validation[np.flatnonzero(~shared)]


def choose_thresholds(task: Task, predictions: np.ndarray, targets: np.ndarray) -> Task:
    """Choose the thresholds that give the best balanced accuracy on validation data.

    Args:
        task: Two classes, or a multi-label task.
        predictions: The trained model's probabilities [examples, names].
        targets: The true ones. They must never be of test data.

    Returns:
        The task with its thresholds.
    """
    if isinstance(task, Classification):
        index = task.positive_index
        return replace(task, threshold=_choose_threshold(predictions[:, index], targets == index))
    assert isinstance(task, MultiLabel)
    return replace(task, thresholds=tuple(map(_choose_threshold, predictions.T, targets.T > 0)))


def _choose_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """Cut where sensitivity plus specificity is greatest, midway between two examples' logits."""
    from scipy.special import expit, logit
    from sklearn.metrics import roc_curve

    if truth.min() == truth.max() or np.ptp(probabilities) == 0:
        return DEFAULT_THRESHOLD
    false_rates, true_rates, levels = roc_curve(truth, probabilities, drop_intermediate=False)
    # The first point answers no to everything, and the last one yes.
    best = 1 + int((true_rates - false_rates)[1:-1].argmax())
    above, below = levels[best : best + 2].astype(float)
    middle = float(expit(logit(np.clip([above, below], 1e-50, 1 - 1e-9)).mean()))
    short = float(f"{middle:.4g}")  # It is printed in full, so that it can be applied by hand.
    return short if below < short < above else middle


def _check_validation_data(dataset: Dataset, task: Task) -> str:
    """Refuse validation data that no threshold may be chosen on. Return a note on the choice."""
    validation = select_threshold_data(dataset)
    if not validation:
        raise UserError(
            "--threshold auto never chooses on test data, and the validation data is the test "
            "data: give other validation data or none, or give --threshold a number"
        )
    targets = validation.targets.reshape(len(validation), -1)
    constant = np.flatnonzero(np.ptp(targets, axis=0) == 0)
    if len(constant) == targets.shape[1]:
        raise UserError(
            f"--threshold auto needs positives and negatives, and the {len(validation):,} "
            "validation examples lack one of the two: give --threshold a number, such as 0.5"
        )
    note = f"the threshold will be chosen on the {len(validation):,} validation examples"
    note += " that are not test examples too" * (validation is not dataset.validation)
    if isinstance(task, Classification):
        positives = np.count_nonzero(targets == task.positive_index)
        return f"{note}, of which {positives:,} are positive"
    names = ", ".join(task.names[index] for index in constant[:MOST_LABELS_NAMED])
    kept = f"; it stays 0.5 for {len(constant):,} label(s) that never vary there, such as {names}"
    return note + kept * bool(len(constant))
