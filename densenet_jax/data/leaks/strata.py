"""Drawing stratified parts of a split, without tearing any cluster apart.

scikit-learn's splitters would not do: they refuse a class with one example, and more classes than
there are examples to hold out.
"""

import heapq

import numpy as np

from densenet_jax.tasks import Task


def shuffle_stratified(task: Task, targets: np.ndarray, seed: int) -> tuple[np.ndarray, int]:
    """Order examples at random, so that any number of the first hold the classes in proportion.

    Args:
        task: What the targets mean.
        targets: Those of the examples.
        seed: Decides the order.

    Returns:
        The order [examples], which starts with one example of each class, and the number of
        classes.
    """
    shuffled = np.random.default_rng(seed).permutation(len(targets))
    strata = _assign_strata(task, targets)[shuffled]
    by_stratum = np.argsort(strata, kind="stable")
    _, starts, sizes = np.unique(strata[by_stratum], return_index=True, return_counts=True)
    rank = np.empty(len(targets))
    rank[by_stratum] = np.arange(len(targets)) - np.repeat(starts, sizes)
    share = np.empty(len(targets))
    share[by_stratum] = np.repeat(1 / sizes, sizes)
    # This spreads each stratum's examples evenly from 0 to 1, with its first one at 0.
    position = np.where(rank == 0, 0, (rank + 0.5) * share)
    return shuffled[np.argsort(position, kind="stable")], len(sizes)


def pick_clusters(
    task: Task, targets: np.ndarray, clusters: np.ndarray, free: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Pick whole clusters to hold out. Every class keeps one to train on.

    Args:
        task: What the targets mean.
        targets: Those of the examples.
        clusters: The number of each example's cluster, from 0.
        free: bool [clusters]: those that may be picked.
        count: About how many examples to pick.
        seed: Decides which.

    Returns:
        bool [examples]. It is all False if no cluster can be spared.
    """
    sizes, strata = np.bincount(clusters), _assign_cluster_strata(task, targets, clusters)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(free))
    order = order[np.argsort(strata[order], kind="stable")]
    # Each stratum's clusters are laid end to end from 0 to 1, and those nearest to 1 are picked.
    _, starts, lengths = np.unique(strata[order], return_index=True, return_counts=True)
    before = np.cumsum(sizes[order]) - sizes[order]
    totals = np.repeat(np.add.reduceat(sizes[order], starts), lengths)
    position = np.full(len(sizes), -1.0)
    position[order] = (before - np.repeat(before[starts], lengths) + sizes[order] / 2) / totals

    classes = targets if task.kind == "classification" else strata[clusters]
    earliest_first = np.argsort(position[clusters], kind="stable")
    position[clusters[earliest_first[np.unique(classes[earliest_first], True)[1]]]] = -1
    spare = order[position[order] >= 0]
    if not len(spare):
        return np.zeros(len(targets), bool)
    spare = spare[np.argsort(-position[spare], kind="stable")]
    picked = np.cumsum(sizes[spare])
    last = np.abs(picked - count).argmin()
    # With few clusters, a larger part is better than one that lacks a class.
    with_every_class = np.unique(strata[spare], return_index=True)[1].max()
    if picked[with_every_class] <= 2 * count + 1:
        last = max(last, with_every_class)
    return np.isin(clusters, spare[: last + 1])


def deal_clusters(
    task: Task, targets: np.ndarray, clusters: np.ndarray, free: np.ndarray, folds: int, seed: int
) -> np.ndarray:
    """Deal whole clusters into folds that are alike in size and in their classes.

    Args:
        task: What the targets mean.
        targets: Those of the examples.
        clusters: The number of each example's cluster, from 0.
        free: bool [clusters]: those that are dealt. There must be one for each fold.
        folds: How many folds to make.
        seed: Decides which cluster goes where.

    Returns:
        The fold of each example, from 0, or -1 if its cluster is not free.
    """
    sizes, strata = np.bincount(clusters), _assign_cluster_strata(task, targets, clusters)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(free))
    order = order[np.lexsort((-sizes[order], strata[order]))]
    dealt, totals = [], [0] * folds
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        # The largest cluster left goes to the fold with the least of this stratum, then of all.
        hands = sorted((0, total, fold) for fold, total in enumerate(totals))
        for size in sizes[members].tolist():
            held, _, fold = hands[0]
            totals[fold] += size
            heapq.heapreplace(hands, (held + size, totals[fold], fold))
            dealt.append(fold)
    fold_of = np.full(len(sizes), -1)
    fold_of[order] = dealt
    return np.asarray(fold_of[clusters])


def _assign_strata(task: Task, targets: np.ndarray) -> np.ndarray:
    """Sort the examples by class, by rarest label, or by the quantile of the first target."""
    if task.kind == "classification":
        return targets
    if task.kind == "multilabel":
        rarity = targets / np.maximum(targets.sum(0), 1)
        return np.where(targets.any(1), rarity.argmax(1), -1)
    bins = min(10, len(targets) // 10 + 1)
    return np.asarray(targets[:, 0].argsort(kind="stable").argsort() * bins // len(targets))


def _assign_cluster_strata(task: Task, targets: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Sort the clusters by the quantile of their mean target, or else by their leading stratum.

    A cluster's leading stratum is the one of which it holds the largest share. So a patient with a
    few beats of a rare class counts for that class.
    """
    if task.kind == "regression":
        means = np.bincount(clusters, targets[:, 0]) / np.bincount(clusters)
        return _assign_strata(task, means[:, None])
    strata = _assign_strata(task, targets).astype(np.int64) + 1
    totals = np.bincount(strata)
    pairs, counts = np.unique(clusters * len(totals) + strata, return_counts=True)
    cluster, stratum = np.divmod(pairs, len(totals))
    leading_first = np.lexsort((-counts / totals[stratum], cluster))
    return np.asarray(stratum[leading_first[np.unique(cluster, return_index=True)[1]]])
