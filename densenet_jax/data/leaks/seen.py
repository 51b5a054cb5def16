"""What weights have been trained on, and keeping it out of their scores."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from densenet_jax.data.dataset import Dataset, Split
from densenet_jax.data.leaks.clusters import find_scattered, group_copies, repeats_by_chance
from densenet_jax.data.leaks.digests import (
    digest_collection,
    digest_labelled,
    digest_texts,
    identify_examples,
)
from densenet_jax.errors import UserError
from densenet_jax.tasks import Task

# Unrelated files number their groups alike, so a small number alone does not show who is meant.
# A number is small if it is below this, or below ten times the number of groups.
SMALL_NUMBERS = 1_000


def _make_empty() -> np.ndarray:
    return np.zeros(0, np.uint64)


@dataclass(frozen=True, eq=False)
class Seen:
    """What one run trained on. Each field is a sorted array of digests, uint64."""

    examples: np.ndarray = field(default_factory=_make_empty)  # As `Split.digests`.
    places: np.ndarray = field(default_factory=_make_empty)  # As `Split.places`.
    groups: np.ndarray = field(default_factory=_make_empty)  # Of the groups' ids.
    # If rows are equal by chance, no row can be known by itself. Then `tables` knows the training
    # data as a whole, before and after its split, and `rows` holds each training row with its
    # target, as often as it occurs.
    tables: np.ndarray = field(default_factory=_make_empty)
    rows: np.ndarray = field(default_factory=_make_empty)

    def add_relatives(self, test: Split, overlap: "Overlap") -> Self:
        """Record the test examples that share a group with training, so that `evaluate` agrees.

        Args:
            test: The user's own test data. Later, its ids alone might not be recognised.
            overlap: What `find_overlap` found in it.

        Returns:
            A record that counts those examples as seen.
        """
        if test.digests is None or not len(self.examples) or not overlap.related.any():
            return self
        return replace(self, examples=np.union1d(self.examples, test.digests[overlap.related]))


class Overlap(NamedTuple):
    """Which examples of a split are not new to a model. Each field is bool [examples]."""

    repeated: np.ndarray  # The model trained on these very examples.
    related: np.ndarray  # It trained on other examples of their groups.
    doubtful: np.ndarray  # Their groups have the small numbers that training groups had.

    @property
    def known(self) -> np.ndarray:
        """The examples that must not be scored."""
        return np.asarray(self.repeated | self.related)


class Unseen(NamedTuple):
    """The part of a split that may be scored."""

    split: Split
    rows: np.ndarray  # Where its examples were in the whole split.
    notes: tuple[str, ...]


def record_training(task: Task, train: Split, whole: Split, by_chance: bool) -> Seen:
    """Record what a run trains on.

    Args:
        task: The run's.
        train: Its training examples, as `identify_examples` marked them.
        whole: Those examples before any were held out.
        by_chance: What `repeats_by_chance` says of them.

    Returns:
        The record to store with its weights.
    """
    seen = Seen()
    if train.groups is not None:
        seen = replace(seen, groups=np.sort(digest_texts(np.unique(train.groups))))
    if train.places is not None:
        return replace(seen, places=np.sort(train.places))
    if not by_chance:
        return replace(seen, examples=np.sort(np.asarray(train.digests)))
    rows = digest_labelled(task, train)
    tables = [digest_collection(each) for each in (rows, digest_labelled(task, whole))]
    return replace(seen, rows=np.sort(rows), tables=np.sort(np.concatenate(tables)))


def knows_content(runs: Sequence[Seen]) -> bool:
    """Tell whether it is worth digesting a named set's examples to look for them.

    Args:
        runs: What a model has trained on.

    Returns:
        True if any run recorded examples by their values.
    """
    return any(len(run.examples) for run in runs)


def find_overlap(
    task: Task, split: Split, earlier: Sequence[Seen], current: Seen | None = None
) -> Overlap:
    """Find the examples that a model has trained on, and the others of their groups.

    Args:
        task: The split's.
        split: The examples, as `identify_examples` marked them.
        earlier: What the model has trained on, in each run that made it.
        current: What it is about to train on. That data came with `split`, so equal ids in the two
            mean the same group, even if they are small numbers.

    Returns:
        The overlap.
    """
    repeated, related, doubtful = np.zeros((3, len(split)), bool)
    groups = np.full(len(split), "") if split.groups is None else split.groups
    names, group_of = np.unique(groups, return_inverse=True)
    ids = digest_texts(names)
    numbers = np.array([_parse_id(str(name)) for name in names])[group_of]
    is_telling = _find_telling(split, group_of)
    for run in filter(None, (*earlier, current)):
        same_id = _look_up(ids, run.groups)[group_of] & (split.groups is not None)
        same = _find_repeats(task, split, run)
        if len(run.tables) and same.any() and same_id.any():
            same = same_id  # The ids tell exactly which of the equal rows were trained on.
        is_telling = is_telling | (same & bool(len(run.tables)))
        # One training example under a training id shows that the ids are those of training.
        is_large = numbers >= max(SMALL_NUMBERS, 10 * len(run.groups))
        is_certain = is_large | (run is current or (same & same_id & is_telling).any())
        repeated |= same
        related |= same_id & is_certain
        doubtful |= same_id
    if split.groups is not None:  # This finds a group even if it has been given another id.
        related |= np.isin(group_of, group_of[repeated & is_telling])
    return Overlap(repeated, related & ~repeated, doubtful & ~related & ~repeated)


def leave_out_known(split: Split, overlap: Overlap, what: str, score_all: bool) -> Unseen:
    """Drop the examples that would flatter a score, and refuse if none are left.

    Args:
        split: The examples that were to be scored.
        overlap: What `find_overlap` found among them.
        what: What messages call them, such as "test examples".
        score_all: Whether to keep them all, and only say what they hold.

    Returns:
        The rest, and what the user should be told.
    """
    repeated, related = int(overlap.repeated.sum()), int(overlap.related.sum())
    causes = [f"{repeated:,} are known from the model's training data"] * bool(repeated)
    causes += [f"{related:,} share a group with the training data"] * bool(related)
    finding = f"of the {len(split):,} {what}, {' and '.join(causes)}"
    rows, notes = np.arange(len(split)), describe_doubt(overlap, what)
    if not causes:
        return Unseen(split, rows, notes)
    if score_all:
        return Unseen(split, rows, (f"{finding}; --score-all scores them too", *notes))
    rows = rows[~overlap.known]
    if not len(rows):
        raise UserError(
            f"{finding}, so none is left to score: give new data, or --score-all to score them "
            "even so"
        )
    finding += f", so only the other {len(rows):,} are scored; --score-all scores all"
    return Unseen(split[rows], rows, (finding, *notes))


def describe_doubt(overlap: Overlap, what: str) -> tuple[str, ...]:
    """Say which examples are taken for new although their groups have familiar numbers.

    Args:
        overlap: What `find_overlap` found.
        what: What messages call the examples.

    Returns:
        One note, or none.
    """
    note = (
        f"{overlap.doubtful.sum():,} {what} are in groups that are numbered like groups which the "
        "weights were trained on; they are taken for other groups, so remove them if they are not"
    )
    return (note,) if overlap.doubtful.any() else ()


def select_unseen(dataset: Dataset, runs: Sequence[Seen], score_all: bool) -> Unseen:
    """Choose the examples to score a trained model on.

    Args:
        dataset: As `open_test_data` returns it.
        runs: What the model has trained on.
        score_all: As for `leave_out_known`.

    Returns:
        What is new to the model in the data set's `held_out` split.
    """
    split = identify_examples(dataset, dataset.held_out, knows_content(runs))
    overlap = find_overlap(dataset.task, split, runs)
    unseen = leave_out_known(split, overlap, f"examples of {dataset.name}", score_all)
    by_chance = bool(runs and len(runs[-1].tables)) or repeats_by_chance(split)
    return unseen._replace(split=group_copies(unseen.split, not (by_chance or dataset.is_named)))


def _find_telling(split: Split, group_of: np.ndarray) -> np.ndarray:
    """Which examples [examples] show whose they are. A blank one in several groups does not."""
    if split.groups is None or split.digests is None:
        return np.ones(len(split), bool)
    return ~find_scattered(split.digests, group_of)


def _parse_id(name: str) -> float:
    """The whole number that an id spells, or infinity for any other id."""
    return float(name) if re.fullmatch(r"[0-9]+(\.0)?", name) else math.inf


def _find_repeats(task: Task, split: Split, run: Seen) -> np.ndarray:
    """Which examples [examples] the run trained on."""
    found = np.zeros(len(split), bool)
    if split.places is not None:
        found |= _look_up(split.places, run.places)
    if split.digests is None:
        return found
    if not len(run.tables):
        return np.asarray(found | _look_up(split.digests, run.examples))
    rows = digest_labelled(task, split)
    if _look_up(digest_collection(rows), run.tables).all():
        # Equal rows are interchangeable, so the first ones stand for those that were trained on.
        order = np.argsort(rows, kind="stable")
        rows = rows[order]
        trained = np.searchsorted(run.rows, rows, "right") - np.searchsorted(run.rows, rows)
        found[order] = np.arange(len(rows)) - np.searchsorted(rows, rows) < trained
    return found


def _look_up(digests: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of `digests` are in the sorted array `known`. This is far faster than `np.isin`."""
    if not len(known):
        return np.zeros(len(digests), bool)
    return np.asarray(known.take(np.searchsorted(known, digests), mode="clip") == digests)
