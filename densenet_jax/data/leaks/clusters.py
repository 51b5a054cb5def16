"""Clusters: examples that must stay together, because they are of one group or are copies."""

from dataclasses import replace

import numpy as np

from densenet_jax.data.dataset import Split
from densenet_jax.data.leaks.digests import digest_examples

# Examples with more varying values than this do not come out equal by chance.
MOST_COLUMNS_EQUAL_BY_CHANCE = 256


def repeats_by_chance(split: Split) -> bool:
    """Tell a table of a few coarse columns, whose equal rows are separate cases, from copied rows.

    Keeping such rows together would test only on combinations that training never met, which is
    not how the model will be used. Shuffling each column by itself breaks up copies, but leaves
    about as many rows that are equal by chance.

    Args:
        split: Examples that have their `digests`, if they can have any.

    Returns:
        True if most rows repeat another, and at least half as many still do after that shuffle.
    """
    if split.digests is None or not isinstance(split.inputs, np.ndarray):
        return False
    repeats = count_repeats(split.digests)
    if 2 * repeats < len(split):
        return False
    table = split.inputs.reshape(len(split), -1)
    varies = table.min(0) != table.max(0)
    if not 0 < varies.sum() <= MOST_COLUMNS_EQUAL_BY_CHANCE:
        return not varies.any()
    shuffled = digest_examples(np.random.default_rng(0).permuted(table[:, varies], axis=0))
    return 2 * count_repeats(shuffled) >= repeats


def count_repeats(digests: np.ndarray | None) -> int:
    """Count the examples that are equal to an earlier one.

    Args:
        digests: uint64 [examples], if they are known.

    Returns:
        The count.
    """
    return 0 if digests is None else int(np.count_nonzero(np.diff(np.sort(digests)) == 0))


def find_clusters(split: Split, joins_copies: bool) -> np.ndarray | None:
    """Find which examples must stay on one side of a split.

    Args:
        split: The examples, with their `groups` and `digests`.
        joins_copies: Whether equal examples belong together. Their groups then do too.

    Returns:
        The number of each example's cluster, counting from 0 in the order of their first examples.
        None if there are neither groups nor copies.
    """
    digests = split.digests if joins_copies and count_repeats(split.digests) else None
    if digests is None:
        return None if split.groups is None else _number_values(split.groups)
    copies = _number_values(digests)
    if split.groups is None:
        return copies
    # SciPy takes a while to import, and few data sets have both.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    groups, count = _number_values(split.groups), len(split)
    links = coo_array((np.ones(count), (groups, count + copies)), shape=(2 * count, 2 * count))
    joined = _number_values(connected_components(links, directed=False)[1][groups])
    # One blank example that most groups have would join them all. Then the groups are split, and
    # the held-out examples that repeat training examples are left out afterwards.
    return groups if 2 * np.bincount(joined).max() > count else joined


def find_scattered(digests: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Find the examples whose copies lie in more than one part, such as a group or a fold.

    Args:
        digests: uint64 [examples].
        parts: The number of each example's part.

    Returns:
        bool [examples].
    """
    _, first, copies = np.unique(digests, return_index=True, return_inverse=True)
    return np.isin(copies, copies[parts != parts[first][copies]])


def group_copies(split: Split, joins_copies: bool) -> Split:
    """Make copies count as one case in the interval of a score.

    Args:
        split: The examples to score.
        joins_copies: As for `find_clusters`.

    Returns:
        The split, with its clusters as its groups if it holds copies.
    """
    if not (joins_copies and count_repeats(split.digests)):
        return split
    return replace(split, groups=np.asarray(find_clusters(split, True)).astype(str))


def _number_values(values: np.ndarray) -> np.ndarray:
    """Number the values as they first occur, so that renaming groups changes no split."""
    _, first, numbers = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(first.argsort().argsort()[numbers])
