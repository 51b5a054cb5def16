"""Holding examples out, and taking a few of them."""

from dataclasses import replace

import numpy as np

from densenet_jax.data.dataset import Dataset, Split
from densenet_jax.data.named.papers import PAPER_SETS
from densenet_jax.errors import UserError
from densenet_jax.tasks import Classification, Task

VALIDATION_FRACTION = 0.1
MAX_VALIDATION_EXAMPLES = 10_000


def with_test_split(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """`dataset` with a stratified `fraction` held out for testing, unless it has test data."""
    if not 0 <= fraction < 1:
        raise UserError(f"the test fraction must be at least 0 and below 1, not {fraction}")
    if dataset.test is not None or fraction == 0:
        return dataset
    count = round(fraction * len(dataset.train))
    train, test = _hold_out(dataset, count, seed, "give --test-fraction 0")
    note = f"no test data was given, so {len(test):,} examples are held out for testing"
    return replace(dataset, train=train, test=test, notes=(*dataset.notes, note))


def with_validation_split(dataset: Dataset, seed: int) -> Dataset:
    """`dataset` with validation data: its own, the papers', or a stratified tenth."""
    if dataset.validation is not None:
        return dataset
    size = len(dataset.train)
    # The papers' split refers to the official files. TFDS shuffles them, and splits SVHN otherwise.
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
    """At most so many training and test examples, with as many of the classes as fit."""
    test = dataset.test and limit_split(dataset, dataset.test, test_limit, seed)
    return replace(dataset, train=limit_split(dataset, dataset.train, train_limit, seed), test=test)


def limit_split(dataset: Dataset, split: Split, limit: int | None, seed: int) -> Split:
    """At most `limit` examples of one of the data set's splits."""
    if limit is None or limit >= len(split):
        return split
    if limit < 1:
        raise UserError(f"a limit on examples must be at least 1, not {limit}")
    # The named sets come shuffled, but a user's test data in their place may be sorted by class.
    changes_of_class = np.count_nonzero(np.diff(split.targets, axis=0))
    if dataset.official_order and changes_of_class >= len(dataset.task.names):
        return split[np.arange(limit)]
    order, _ = _stratified_order(dataset.task, split, seed)
    return split[np.sort(order[:limit])]


def _hold_out(dataset: Dataset, count: int, seed: int, mend: str) -> tuple[Split, Split]:
    """What stays and what is held out. Every class keeps an example to train on."""
    order, classes = _stratified_order(dataset.task, dataset.train, seed)
    kept = max(len(order) - max(count, 1), classes)
    if kept == len(order):
        raise UserError(f"{dataset.name} has too few examples to hold any out; add more, or {mend}")
    return dataset.train[np.sort(order[:kept])], dataset.train[np.sort(order[kept:])]


def _stratified_order(task: Task, split: Split, seed: int) -> tuple[np.ndarray, int]:
    """A random order, and the number of classes.

    It starts with one example of each class, and any start of it has the classes in proportion.
    scikit-learn's splitters refuse a class of one example, or more classes than held-out places.
    """
    shuffled = np.random.default_rng(seed).permutation(len(split))
    groups = _strata(task, split.targets)[shuffled]
    by_group = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[by_group], return_index=True, return_counts=True)
    rank = np.empty(len(split))
    rank[by_group] = np.arange(len(split)) - np.repeat(starts, sizes)
    share = np.empty(len(split))
    share[by_group] = np.repeat(1 / sizes, sizes)
    position = np.where(rank == 0, 0, (rank + 0.5) * share)
    return shuffled[np.argsort(position, kind="stable")], len(sizes)


def _strata(task: Task, targets: np.ndarray) -> np.ndarray:
    """A group for each example: its class, its rarest label, or its first target's quantile."""
    if isinstance(task, Classification):
        return targets
    if task.kind == "multilabel":
        rarity = targets / np.maximum(targets.sum(0), 1)
        return np.where(targets.any(1), rarity.argmax(1), -1)
    bins = min(10, len(targets) // 10 + 1)
    return np.asarray(targets[:, 0].argsort(kind="stable").argsort() * bins // len(targets))
