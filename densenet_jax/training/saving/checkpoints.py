"""A run in progress, as one file. docs/files.md specifies it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import jax
import msgspec
import numpy as np

from densenet_jax.errors import UserError
from densenet_jax.runtime.final_scores import Results
from densenet_jax.training.history import History, history_from_arrays
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving.identity import (
    compare_data,
    compare_settings,
    have_same_variables,
)
from densenet_jax.training.saving.records import begin_history, list_columns
from densenet_jax.training.step import make_learner
from densenet_jax.weights import native
from densenet_jax.weights.weights import Weights

VERSION = 1
DESCRIPTION_KEY = "checkpoint/description"
_STORED_RESULTS = ("losses", "answers", "margins")  # The data itself gives the other fields.


@dataclass(frozen=True)
class Position:
    """How far a run has come. An epoch's row joins the history once it has been validated."""

    history: History
    step: int
    losses: np.ndarray  # Of the steps since the history's last row.
    seconds: float  # The time that those steps took.

    def after_steps(self, losses: np.ndarray, seconds: float) -> Self:
        """Move on by some steps.

        Args:
            losses: The loss [steps] of each.
            seconds: The time that they took together.

        Returns:
            The new position.
        """
        return replace(
            self,
            step=self.step + len(losses),
            losses=np.concatenate([self.losses, losses]),
            seconds=self.seconds + seconds,
        )

    def after_epoch(self, row: list[float], rate: float) -> Self:
        """Close the epoch whose steps have all been taken.

        Args:
            row: Its value for each of the history's columns.
            rate: The learning rate of its first step.

        Returns:
            The new position.
        """
        history = self.history.with_epoch(row, rate, self.seconds)
        return replace(self, history=history, losses=self.losses[:0], seconds=0.0)


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on."""

    weights: Weights
    slots: list[np.ndarray]  # The optimiser's arrays. Empty before the first step.
    position: Position
    # Digests of the outputs that `--restart` allowed this run to replace.
    replaces: tuple[str, ...] = ()
    # While a run is in one of its folds: the results of the folds before it. Otherwise None.
    earlier_folds: tuple[Results, ...] | None = None

    def has_ended(self, plan: Plan) -> bool:
        """Tell whether the run has taken all its steps, in every fold and after them.

        Args:
            plan: The run.

        Returns:
            True if only its test and its outputs are left.
        """
        return self.earlier_folds is None and self.position.step == plan.steps


class _Version(msgspec.Struct):
    version: int


class _Description(_Version):
    step: int
    seconds: float
    slots: int
    fingerprints: dict[str, str]
    replaces: tuple[str, ...] = ()
    fold: int | None = None


def first_checkpoint(plan: Plan) -> Checkpoint:
    """Describe a run before its first step.

    Args:
        plan: The run.

    Returns:
        Its starting weights, with an empty history.
    """
    position = Position(begin_history(plan), 0, np.zeros(0, "f4"), 0.0)
    return Checkpoint(plan.start, [], position, earlier_folds=() if plan.folds else None)


def to_arrays(checkpoint: Checkpoint, plan: Plan) -> dict[str, np.ndarray]:
    """Lay a checkpoint out for its file.

    Args:
        checkpoint: The state to save.
        plan: The run that it is of.

    Returns:
        The file's arrays, by key.
    """
    position, slots = checkpoint.position, checkpoint.slots
    description = _Description(
        VERSION,
        position.step,
        position.seconds,
        len(slots),
        plan.fingerprints,
        checkpoint.replaces,
        plan.fold,
    )
    return {
        **native.to_arrays(checkpoint.weights),
        **position.history.to_arrays(),
        **{f"checkpoint/optimizer/{i}": slot for i, slot in enumerate(slots)},
        "checkpoint/losses": position.losses,
        **{
            f"checkpoint/folds/{fold}/{name}": array
            for fold, results in enumerate(checkpoint.earlier_folds or ())
            for name in _STORED_RESULTS
            if (array := getattr(results, name)) is not None
        },
        DESCRIPTION_KEY: np.array(msgspec.json.encode(description).decode()),
    }


def from_arrays(arrays: Mapping[str, np.ndarray], plan: Plan, source: str) -> Checkpoint:
    """Read a checkpoint, and refuse one that is damaged or is of any other run.

    Args:
        arrays: The file's content.
        plan: The run that is to resume.
        source: What messages call the file.

    Returns:
        The checkpoint.
    """
    checkpoint, found = _parse(arrays, source)
    fingerprints = found.fingerprints
    settings = dict(plan.settings)
    ended = found.fold is None and checkpoint.position.step == plan.steps
    if ended and plan.loaded and have_same_variables(checkpoint.weights, plan.loaded):
        # The run had already replaced the weights that it started from with its result.
        del settings["loaded_weights"]
    saved = checkpoint.position.history.settings
    if other := compare_settings(saved, settings) or compare_data(fingerprints, plan.fingerprints):
        raise UserError(f"{source} is of a run with {other}")
    if found.fold is not None:
        if (results := _read_folds(arrays, plan, found.fold)) is None:
            raise UserError(f"{source} is damaged: its folds cannot be of this run")
        checkpoint, plan = replace(checkpoint, earlier_folds=results), plan.select_fold(found.fold)
    if part := _find_damage(checkpoint, plan):
        raise UserError(f"{source} is damaged: its {part} cannot be of this run")
    if not checkpoint.weights.seen:  # Weights of format version 1 did not record it.
        checkpoint = replace(checkpoint, weights=replace(checkpoint.weights, seen=plan.start.seen))
    return checkpoint


def _parse(arrays: Mapping[str, np.ndarray], source: str) -> tuple[Checkpoint, _Description]:
    """The checkpoint in a file, and its description."""
    if DESCRIPTION_KEY not in arrays or "history/description" not in arrays:
        raise UserError(f"{source} is not a checkpoint")
    text = str(arrays[DESCRIPTION_KEY])
    try:
        if (version := msgspec.json.decode(text, type=_Version).version) > VERSION:
            raise UserError(f"{source} has format version {version}: it needs a newer densenet-jax")
        found = msgspec.json.decode(text, type=_Description)
        slots = [arrays[f"checkpoint/optimizer/{i}"] for i in range(found.slots)]
        losses = arrays["checkpoint/losses"]
    except (KeyError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UserError(f"{source} is not a whole checkpoint ({error!r:.80})") from error
    weights, history = native.from_arrays(arrays, source), history_from_arrays(arrays, source)
    position = Position(history, found.step, losses, found.seconds)
    return Checkpoint(weights, slots, position, found.replaces), found


def _read_folds(
    arrays: Mapping[str, np.ndarray], plan: Plan, count: int
) -> tuple[Results, ...] | None:
    """The results of the first `count` folds, or None if they do not fit the plan."""
    if not (plan.folds and 0 <= count < plan.folds.count):
        return None
    task, found = plan.dataset.task, []
    for fold in range(count):
        test = plan.folds.select(plan.dataset.train, fold)
        losses, answers, margins = (
            arrays.get(f"checkpoint/folds/{fold}/{name}") for name in _STORED_RESULTS
        )
        has_margins = task.kind == "classification" and len(task.names) == 2
        shapes = [() if each is None else each.shape for each in (losses, answers, margins)]
        wanted = [(len(test),), test.targets.shape, (len(test),) * has_margins]
        if losses is None or answers is None or shapes != wanted:
            return None
        found.append(Results(losses, answers, test.targets, test.groups, margins))
    return tuple(found)


def _find_damage(checkpoint: Checkpoint, plan: Plan) -> str | None:
    """The first part of the checkpoint that does not fit the plan, if there is one."""
    position, slots, losses = checkpoint.position, checkpoint.slots, checkpoint.position.losses
    shapes = [jax.tree.map(np.shape, each.variables) for each in (checkpoint.weights, plan.start)]
    if shapes[0] != shapes[1]:
        return "weights"
    wanted = [
        (each.shape, each.dtype) for each in jax.tree.leaves(make_learner(plan).slot_shapes())
    ]
    if [(each.shape, each.dtype) for each in slots] != wanted:
        return "optimiser's arrays"
    if losses.dtype != np.float32 or losses.ndim != 1 or len(losses) > plan.steps_per_epoch:
        return "losses"
    if not all(np.isfinite(each).all() for each in (*slots, losses)):
        return "non-finite numbers"
    if position.history.columns != list_columns(plan):
        return "history"
    done = len(position.history) * plan.steps_per_epoch + len(losses)
    return None if done == position.step <= plan.steps else "step"
