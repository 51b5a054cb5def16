"""Holding examples out for testing or validation, and limiting their number."""

from dataclasses import replace

import numpy as np

from densenet_jax.data.dataset import Dataset, Split
from densenet_jax.data.named.papers import PAPER_SETS
from densenet_jax.errors import UserError
from densenet_jax.tasks import Classification, Task

VALIDATION_FRACTION = 0.1
MAX_VALIDATION_EXAMPLES = 10_000


def with_test_split(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """Make sure that a data set has test data.

    Args:
        dataset: The data set. If it has test data already, it is returned as it is.
        fraction: The share of the training examples to hold out. With 0, none are.
        seed: Decides which ones. Every class is held out in proportion.

    Returns:
        The data set with its test split.
    """
    if not 0 <= fraction < 1:
        raise UserError(f"the test fraction must be at least 0 and below 1, not {fraction}")
    if dataset.test is not None or fraction == 0:
        return dataset
    count = round(fraction * len(dataset.train))
    train, test = _hold_out(dataset, count, seed, "give --test-fraction 0")
    note = f"no test data was given, so {len(test):,} examples are held out for testing"
    return replace(dataset, train=train, test=test, notes=(*dataset.notes, note))


def with_validation_split(dataset: Dataset, seed: int) -> Dataset:
    """Make sure that a data set has validation data.

    Args:
        dataset: The data set. If it has validation data already, it is returned as it is.
        seed: Decides which examples are held out, unless the papers do.

    Returns:
        The data set with the papers' validation split, or else with a stratified tenth.
    """
    if dataset.validation is not None:
        return dataset
    size = len(dataset.train)
    # The papers' split refers to the official files, so TFDS's shuffled copies do not get it.
    paper = PAPER_SETS[dataset.paper_set] if dataset.paper_set and dataset.official_order else None
    most = paper.held_out if paper else MAX_VALIDATION_EXAMPLES
    count = min(round(VALIDATION_FRACTION * size), most)
    if paper and paper.holds_out_last and count:
        kept = size - count
        train, validation = dataset.train[np.arange(kept)], dataset.train[np.arange(kept, size)]
    else:
        train, validation = _hold_out(dataset, count, seed, "leave out --validate")
    return replace(dataset, train=train, validation=validation)


def limit_examples(
    dataset: Dataset, train_limit: int | None, test_limit: int | None, seed: int
) -> Dataset:
    """Cut a data set down, for a quick run.

    Args:
        dataset: The data set.
        train_limit: The most training examples to keep, or None for all.
        test_limit: The most test examples to keep, or None for all.
        seed: As for `limit_split`.

    Returns:
        The smaller data set.
    """
    test = dataset.test and limit_split(dataset, dataset.test, test_limit, seed)
    return replace(dataset, train=limit_split(dataset, dataset.train, train_limit, seed), test=test)


def limit_split(dataset: Dataset, split: Split, limit: int | None, seed: int) -> Split:
    """Cut one split down: to a named set's first examples, or else to a stratified sample.

    Args:
        dataset: The data set.
        split: One of its splits.
        limit: The most examples to keep, or None for all.
        seed: Decides the sample, which has as many of the classes as fit.

    Returns:
        The examples that are kept, in their old order.
    """
    if limit is None or limit >= len(split):
        return split
    if limit < 1:
        raise UserError(f"a limit on examples must be at least 1, not {limit}")
    # The named sets come shuffled, but a user's test data in their place may be sorted by class.
    changes_of_class = np.count_nonzero(np.diff(split.targets, axis=0))
    if dataset.official_order and changes_of_class >= len(dataset.task.names):
        return split[np.arange(limit)]
    order, _ = _shuffle_stratified(dataset.task, split, seed)
    return split[np.sort(order[:limit])]


def _hold_out(dataset: Dataset, count: int, seed: int, remedy: str) -> tuple[Split, Split]:
    """Return the examples that stay and those held out. Every class keeps one to train on."""
    order, classes = _shuffle_stratified(dataset.task, dataset.train, seed)
    kept = max(len(order) - max(count, 1), classes)
    if kept == len(order):
        raise UserError(
            f"{dataset.name} has too few examples to hold any out; add more, or {remedy}"
        )
    return dataset.train[np.sort(order[:kept])], dataset.train[np.sort(order[kept:])]


def _shuffle_stratified(task: Task, split: Split, seed: int) -> tuple[np.ndarray, int]:
    """Return a random order of the examples, and the number of classes.

    The order starts with one example of each class, and however many examples are taken from its
    start, they hold the classes in proportion. scikit-learn's splitters would not do: they refuse
    a class with one example, and more classes than there are examples to hold out.
    """
    shuffled = np.random.default_rng(seed).permutation(len(split))
    groups = _assign_strata(task, split.targets)[shuffled]
    by_group = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[by_group], return_index=True, return_counts=True)
    rank = np.empty(len(split))
    rank[by_group] = np.arange(len(split)) - np.repeat(starts, sizes)
    share = np.empty(len(split))
    share[by_group] = np.repeat(1 / sizes, sizes)
    # This spreads each group's examples evenly from 0 to 1, with its first one at 0.
    position = np.where(rank == 0, 0, (rank + 0.5) * share)
    return shuffled[np.argsort(position, kind="stable")], len(sizes)


def _assign_strata(task: Task, targets: np.ndarray) -> np.ndarray:
    """Group the examples by class, by rarest label, or by the quantile of the first target."""
    if isinstance(task, Classification):
        return targets
    if task.kind == "multilabel":
        rarity = targets / np.maximum(targets.sum(0), 1)
        return np.where(targets.any(1), rarity.argmax(1), -1)
    bins = min(10, len(targets) // 10 + 1)
    return np.asarray(targets[:, 0].argsort(kind="stable").argsort() * bins // len(targets))
