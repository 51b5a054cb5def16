"""95% intervals of scores that are averages over examples. docs/scores.md explains the method.

A patient's examples are right or wrong together, so the unit of evidence is the group, and an
example without one is a group by itself. A few groups may also all have been lucky. Each bound
therefore imagines one more group, as large as the largest, with the most extreme result on that
side. For a share of ungrouped examples, this gives exactly the interval of Clopper and Pearson.

SciPy's and scikit-learn's intervals know no groups, and a bootstrap has no width at zero errors.
`scipy.special` is imported late, and `scipy.stats` not at all, since it is slow to import.
"""

import math
from typing import NamedTuple

import numpy as np

TAIL = 0.025  # The probability that is left on each side.


class Interval(NamedTuple):
    """The values of a score that the examples do not rule out."""

    lower: float
    upper: float


class Average(NamedTuple):
    """A weighted average, split into the parts that come from each group."""

    sums: np.ndarray  # [groups]: they add up to the average.
    weights: np.ndarray  # [groups]: they add up to 1.
    extremes: tuple[float, float] = (0.0, 1.0)  # For a share: the imagined group's two results.

    @property
    def value(self) -> float:
        """The average itself."""
        return float(self.sums.sum())


def average_by_group(
    values: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None
) -> Average:
    """Average values, and keep each group's part.

    Args:
        values: [examples].
        groups: The number of each example's group, from 0.
        weights: [examples], in any unit. None weighs all examples alike.

    Returns:
        The average.
    """
    weights = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    return Average(np.bincount(groups, weights * values), np.bincount(groups, weights))


def average_classes(values: np.ndarray, classes: np.ndarray, groups: np.ndarray) -> Average:
    """Average each class's values, and then the classes.

    Args:
        values: [examples].
        classes: The class of each example.
        groups: The number of each example's group, from 0.

    Returns:
        The average, in which every class that occurs has the same weight.
    """
    _, classes, counts = np.unique(classes, return_inverse=True, return_counts=True)
    means = np.bincount(classes, values) / counts
    # That classes differ from each other is no uncertainty, so their offsets are taken out. A class
    # of few groups keeps part of its offset, since it shows too little of its own spread.
    cells, sizes = np.unique(groups * len(counts) + classes, return_counts=True)
    owners, mean = cells % len(counts), float(means.mean())
    offsets = (means - mean) * (1 - 1 / np.bincount(owners))
    offsets -= offsets.mean()
    sums, weights, _ = average_by_group(values - offsets[classes], groups, 1 / counts[classes])
    # The imagined group joins the class in which it would move the average most.
    sway = sizes / counts[owners] / len(counts) / weights.max()
    centres = mean + offsets[owners]
    extremes = mean - float((sway * centres).max()), mean + float((sway * (1 - centres)).max())
    return Average(sums, weights, extremes)


def average_ordered_pairs(scores: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> Average:
    """Compute the AUC: the share of pairs in which the positive has the higher score.

    Each example contributes the share of the other side that it is in order with, as in the
    variance of DeLong et al. (1988). A tie counts half.

    Args:
        scores: [examples], higher for a likelier positive.
        truth: [examples] of bool, with both values.
        groups: The number of each example's group, from 0.

    Returns:
        The AUC, with the weights of the side on which one group counts for most.
    """
    levels = np.unique(scores, return_inverse=True)[1]
    positives, negatives = (np.bincount(levels, side) / side.sum() for side in (truth, ~truth))
    negatives_below = negatives.cumsum() - negatives / 2
    positives_above = 1 - positives.cumsum() + positives / 2
    in_order = np.where(truth, negatives_below[levels], positives_above[levels])
    sides = [average_by_group(in_order, groups, side) for side in (truth, ~truth)]
    large, small = sorted(sides, key=lambda side: side.weights.max())
    return Average(small.sums + large.sums - large.value * large.weights, small.weights)


def bound_share(average: Average) -> Interval:
    """Bound an average of values from 0 to 1, such as an error rate.

    Args:
        average: Its parts.

    Returns:
        The quantiles of two beta distributions, each with the moments of `_add_group`.
    """
    from scipy.special import betaincinv

    def find_bound(limit: float, extreme: float, probability: float) -> float:
        if math.isclose(average.value, limit, abs_tol=1e-9):
            return limit
        mean, variance = _add_group(average, extreme)
        count = mean * (1 - mean) / variance - 1
        if count <= 0:  # No distribution from 0 to 1 is so wide.
            return limit
        return float(betaincinv(mean * count, (1 - mean) * count, probability))

    lowest, highest = average.extremes
    return Interval(find_bound(0.0, lowest, TAIL), find_bound(1.0, highest, 1 - TAIL))


def bound_amount(average: Average, worst: float) -> Interval:
    """Bound an average of values that are at least 0 and have no upper limit, such as a loss.

    Args:
        average: Its parts.
        worst: A value that a group may well have, even if none here does.

    Returns:
        Student's interval on a logarithmic scale, since such values have a long upper tail.
        One group says nothing of how groups differ, and gives 0 to infinity.
    """
    from scipy.special import stdtrit

    sums, weights, _ = average
    if len(weights) == 1:
        return Interval(0.0, math.inf)
    # Unequal groups are worth fewer equal ones.
    deviations = stdtrit(max(1 / np.square(weights).sum() - 1, 1), 1 - TAIL)

    def find_bound(extreme: float, sign: int) -> float:
        mean, variance = _add_group(average, extreme)
        return mean and mean * math.exp(sign * deviations * math.sqrt(variance) / mean)

    highest = max(worst, float((sums / weights).max()))
    return Interval(find_bound(0.0, -1), find_bound(highest, 1))


def _add_group(average: Average, value: float) -> tuple[float, float]:
    """Return the average, and its variance, with one more of the largest groups at `value`."""
    sums, weights, _ = average
    added = float(weights.max())
    mean = (average.value + added * value) / (1 + added)
    squares = float(np.square(sums - mean * weights).sum()) + (added * (value - mean)) ** 2
    return mean, squares / ((1 + added) * (1 + 2 * added))
