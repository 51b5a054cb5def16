"""Dividing a data set for a run: its test data, validation data, limits and folds.

No group and no copy ends up on both sides, and nothing that the weights know is held out.
docs/splits.md gives the rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from densenet_jax.data.dataset import Dataset, Split
from densenet_jax.data.examples import list_names
from densenet_jax.data.leaks.clusters import (
    count_repeats,
    find_clusters,
    find_scattered,
    group_copies,
    repeats_by_chance,
)
from densenet_jax.data.leaks.digests import identify_examples
from densenet_jax.data.leaks.seen import (
    Seen,
    describe_doubt,
    find_overlap,
    knows_content,
    leave_out_known,
    record_training,
)
from densenet_jax.data.leaks.strata import deal_clusters, pick_clusters, shuffle_stratified
from densenet_jax.data.named.papers import PAPER_SETS
from densenet_jax.errors import UserError

VALIDATION_FRACTION = 0.1
MAX_VALIDATION_EXAMPLES = 10_000


@dataclass(frozen=True)
class Splitting:
    """What the user asked for. Each field is the option of a run that has its name."""

    seed: int = 0
    test_fraction: float = 0.0
    validate: bool | Literal["test"] | None = None
    train_limit: int | None = None
    test_limit: int | None = None
    folds: int | None = None
    score_all: bool = False


@dataclass(frozen=True, eq=False)
class Folds:
    """How a run's training examples are dealt for cross-validation."""

    count: int
    numbers: np.ndarray  # The fold of each example, from 0, or -1 for one that is never scored.
    groups: np.ndarray | None  # For the intervals: as `Split.groups`, with copies as one group.

    def select(self, train: Split, fold: int) -> Split:
        """Select what one fold is tested on.

        Args:
            train: The run's training examples.
            fold: Its number.

        Returns:
            The fold's own examples.
        """
        return replace(train, groups=self.groups)[np.flatnonzero(self.numbers == fold)]

    def list_others(self, fold: int) -> np.ndarray:
        """List what one fold trains on.

        Args:
            fold: Its number.

        Returns:
            The positions of the examples that are not its own.
        """
        return np.flatnonzero(self.numbers != fold)


class Division(NamedTuple):
    """A data set as a run uses it."""

    dataset: Dataset  # It has validation data only if the run validates.
    seen: Seen  # The record of its training examples.
    folds: Folds | None


def divide(dataset: Dataset, asked: Splitting, earlier: Sequence[Seen] = ()) -> Division:
    """Make the splits that a run needs, and clear those that it has of what training knows.

    Args:
        dataset: The data as it was opened.
        asked: The user's settings.
        earlier: What the weights to train further have trained on, if there are any.

    Returns:
        The splits. Their notes say what was kept together, held out and left out.
    """
    whole = identify_examples(dataset, dataset.train, knows_content(earlier))
    by_chance = not dataset.is_named and repeats_by_chance(whole)
    joins_copies = not (by_chance or dataset.is_named)
    makes_test = dataset.test is None and asked.test_fraction > 0
    makes_validation = dataset.validation is None and asked.validate is True
    test, validation = dataset.test, dataset.validation if asked.validate is True else None
    pool = _Pool(dataset, whole, asked.seed)
    if makes_test or makes_validation or asked.folds:
        pool.protect(earlier, joins_copies, asked.score_all)
    if makes_test:
        test = pool.hold_out_test(asked.test_fraction, makes_validation or bool(asked.folds))
    if makes_validation:
        validation = pool.hold_out_validation(bool(asked.folds))
    pool.keep(choose_within_limit(dataset, pool.split, asked.train_limit, asked.seed))
    seen, notes = record_training(dataset.task, pool.split, whole, by_chance), pool.notes

    def clear(split: Split, role: str, is_ours: bool) -> Split:
        """Leave out of `split` what the weights know, or will know after this run."""
        nonlocal seen
        if is_ours:
            # Its groups are apart already. And in a table of few different rows, it is no copy of
            # the training part even if it happens to equal it.
            rows = replace(split, groups=None)
            runs = [replace(run, tables=run.tables[:0]) for run in (*earlier, seen)]
            overlap = find_overlap(dataset.task, rows, runs)
        else:
            split = identify_examples(dataset, split, knows_content(earlier))
            overlap = find_overlap(dataset.task, split, earlier, seen)
        unseen = leave_out_known(split, overlap, f"{role} examples", asked.score_all)
        notes.extend(unseen.notes)
        if role == "test" and not is_ours:
            seen = seen.add_relatives(split, overlap)
        return unseen.split

    validation = validation and clear(validation, "validation", makes_validation)
    if test:
        test = clear(test, "test", makes_test)
        test = test.keep(choose_within_limit(dataset, test, asked.test_limit, asked.seed))
        test = group_copies(test, joins_copies)
    if asked.validate == "test" and not (validation := test):
        raise UserError(f"{dataset.name} has no test data to validate on: use --validate")
    folds = pool.deal(asked.folds, joins_copies, asked.score_all) if asked.folds else None
    dataset = replace(dataset, train=pool.split, test=test, validation=validation)
    return Division(replace(dataset, notes=(*dataset.notes, *notes)), seen, folds)


def choose_within_limit(dataset: Dataset, split: Split, limit: int | None, seed: int) -> np.ndarray:
    """Cut one split down: to a named set's first examples, or else to a stratified sample.

    Args:
        dataset: The data set.
        split: One of its splits.
        limit: The most examples to keep, or None for all.
        seed: Decides the sample, which has as many of the classes as fit.

    Returns:
        The positions of the examples that are kept, in their old order.
    """
    if limit is None or limit >= len(split):
        return np.arange(len(split))
    if limit < 1:
        raise UserError(f"a limit on examples must be at least 1, not {limit}")
    # The named sets come shuffled, but a user's test data in their place may be sorted by class.
    changes_of_class = np.count_nonzero(np.diff(split.targets, axis=0))
    if dataset.official_order and changes_of_class >= len(dataset.task.names):
        return np.arange(limit)
    return np.sort(shuffle_stratified(dataset.task, split.targets, seed)[0][:limit])


class _Pool:
    """The training examples, from which the other splits are drawn in turn."""

    def __init__(self, dataset: Dataset, split: Split, seed: int) -> None:
        self.split = split
        self.notes: list[str] = []
        self._dataset, self._seed = dataset, seed
        self._clusters: np.ndarray | None = None  # Of each example. None if each stands alone.
        self._known = np.zeros(len(split), bool)  # Whether loaded weights know its cluster.

    def protect(self, earlier: Sequence[Seen], joins_copies: bool, score_all: bool) -> None:
        """Find what must stay together, and what must stay in training.

        Args:
            earlier: What the loaded weights have trained on.
            joins_copies: Whether equal examples are copies, and not equal by chance.
            score_all: Whether the user wants neither copies nor known examples treated apart.
        """
        split = self.split
        self._clusters = find_clusters(split, joins_copies and not score_all)
        if (repeats := count_repeats(split.digests)) and not self._dataset.is_named:
            fate = "so few values occur that they are taken for separate cases"
            if joins_copies:
                fate = "--score-all lets copies part" if score_all else "copies are kept together"
            self.notes.append(f"{repeats:,} of {len(split):,} examples repeat another; {fate}")
        overlap = find_overlap(self._dataset.task, split, earlier)
        if not overlap.known.any():
            self.notes += describe_doubt(overlap, "examples")
            return
        fate = "--score-all lets them be held out" if score_all else "those are not held out"
        self.notes.append(
            f"the loaded weights have trained on {overlap.known.sum():,} of the {len(split):,} "
            f"examples, or on their groups; {fate}"
        )
        if not score_all:
            clusters, known = self._number_clusters(), overlap.known
            if split.groups is not None:  # A known blank in a new group does not make it known.
                groups = np.unique(split.groups, return_inverse=True)[1]
                known = ~np.isin(groups, groups[~known])
            self._known = np.isin(clusters, clusters[known])

    def keep(self, rows: np.ndarray) -> None:
        """Drop all but some examples.

        Args:
            rows: The positions of those that stay.
        """
        self.split, self._known = self.split.keep(rows), self._known[rows]
        self._clusters = None if self._clusters is None else self._clusters[rows]

    def hold_out_test(self, fraction: float, leaves_some: bool) -> Split:
        """Take the test data out.

        Args:
            fraction: Its share of the examples.
            leaves_some: Whether a later split also needs examples that the weights do not know.

        Returns:
            The test data.
        """
        test = self._hold_out(
            round(fraction * len(self.split)), leaves_some, "give --test-fraction 0"
        )
        groups = "" if test.groups is None else f" of {len(np.unique(test.groups)):,} group(s)"
        self.notes.append(
            f"no test data was given, so {len(test):,} examples{groups} are held out for testing"
        )
        task = self._dataset.task
        if self._clusters is not None and task.kind == "classification":
            lacking = [task.names[i] for i in np.setdiff1d(self.split.targets, test.targets)]
            if lacking:
                self.notes.append(f"the held-out examples have none of {list_names(lacking)}")
        return test

    def hold_out_validation(self, leaves_some: bool) -> Split:
        """Take out the papers' validation data, or else a stratified tenth.

        Args:
            leaves_some: As for `hold_out_test`.

        Returns:
            The validation data.
        """
        dataset, size = self._dataset, len(self.split)
        # The papers' split refers to the official files, so TFDS's shuffled copies do not get it.
        is_official = dataset.official_order
        paper = PAPER_SETS[dataset.paper_set] if dataset.paper_set and is_official else None
        most = paper.held_out if paper else MAX_VALIDATION_EXAMPLES
        count = min(round(VALIDATION_FRACTION * size), most)
        if paper and paper.holds_out_last and count and not self._known[-count:].any():
            return self._take(np.arange(size) >= size - count)
        return self._hold_out(count, leaves_some, "leave out --validate")

    def deal(self, folds: int, joins_copies: bool, score_all: bool) -> Folds:
        """Deal the examples that are left into folds.

        Args:
            folds: How many.
            joins_copies: As for `protect`.
            score_all: As for `protect`.

        Returns:
            The folds.
        """
        split, clusters = self.split, self._number_clusters()
        free = np.bincount(clusters, self._known) == 0
        if (most := int(free.sum())) < folds:
            remedy = f"give --folds {most}" if most > 1 else "leave out --folds"
            raise self._refuse(f"for {folds} folds", remedy)
        dealt = deal_clusters(self._dataset.task, split.targets, clusters, free, folds, self._seed)
        if joins_copies and not score_all and split.digests is not None:
            # Copies lie in several folds only if they are in so many groups as to join them all.
            parted = find_scattered(split.digests, dealt)
            dealt[parted] = -1
            if len(np.unique(dealt[~parted & (dealt >= 0)])) < folds:
                raise UserError(
                    f"the groups of {self._dataset.name} repeat each other's examples, so a fold "
                    "has nothing new to score: add data, or give --score-all"
                )
            if parted.any():
                self.notes.append(
                    f"{parted.sum():,} examples recur in several folds: none is scored"
                )
        return Folds(folds, dealt, group_copies(split, joins_copies).groups)

    def _hold_out(self, count: int, leaves_some: bool, remedy: str) -> Split:
        task, targets, count = self._dataset.task, self.split.targets, max(count, 1)
        if self._clusters is None and not self._known.any():
            order, classes = shuffle_stratified(task, targets, self._seed)
            held = np.zeros(len(order), bool)
            held[order[max(len(order) - count, classes) :]] = True
        else:
            if leaves_some and self._known.any():
                count = min(count, int(np.count_nonzero(~self._known)) // 2)
            clusters = self._number_clusters()
            free = np.bincount(clusters, self._known) == 0
            held = ~self._known
            if held.any():
                held = pick_clusters(task, targets, clusters, free, count, self._seed)
        if not held.any():
            raise self._refuse("to hold any out", remedy)
        return self._take(held)

    def _take(self, held: np.ndarray) -> Split:
        taken = self.split[np.flatnonzero(held)]
        self.keep(np.flatnonzero(~held))
        return taken

    def _number_clusters(self) -> np.ndarray:
        """The cluster of each example that is left, numbered from 0 without gaps."""
        if self._clusters is None:
            return np.arange(len(self.split))
        return np.unique(self._clusters, return_inverse=True)[1]

    def _refuse(self, purpose: str, remedy: str) -> UserError:
        start = f"{self._dataset.name} has too few"
        if self._known.any():
            return UserError(
                f"{start} examples that the loaded weights have not trained on {purpose}; add new "
                f"ones, {remedy}, or give --score-all to score on known examples"
            )
        if self._clusters is None:
            return UserError(f"{start} examples {purpose}; add more, or {remedy}")
        if self.split.groups is None:
            return UserError(
                f"{start} different examples {purpose}; add more, {remedy}, or give --score-all "
                "to score on copies of training examples"
            )
        return UserError(
            f"{start} groups ({len(np.unique(self.split.groups)):,}) {purpose}; add more, "
            f"{remedy}, or give --group none if a group's examples may be on both sides"
        )
