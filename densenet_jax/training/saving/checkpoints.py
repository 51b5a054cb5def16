"""A run in progress, as one file. docs/files.md specifies it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from densenet_jax.errors import UserError, in_words
from densenet_jax.training.context import describe_context
from densenet_jax.training.history import (
    TRAINING_COLUMNS,
    History,
    history_from_arrays,
    validation_columns,
)
from densenet_jax.training.plan import Plan
from densenet_jax.training.trainer import learner_for
from densenet_jax.weights import native
from densenet_jax.weights.weights import Weights

VERSION = 1
MEND = "give --restart to begin again, or choose another output"


@dataclass
class Position:
    """How far a run has come. An epoch's row joins the history once it has been validated."""

    history: History
    step: int
    losses: np.ndarray  # Of the steps since the history's last row.
    seconds: float  # That those steps took.


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    slots: list[np.ndarray]  # The optimiser's.
    position: Position


def beginning(plan: Plan) -> Checkpoint:
    """The run before its first step."""
    columns, none = _columns(plan), np.zeros(0)
    errors = np.zeros((0, len(columns)))
    history = History(errors, columns, none, none, plan.settings, describe_context(plan))
    return Checkpoint(plan.start, [], Position(history, 0, np.zeros(0, np.float32), 0.0))


def to_arrays(checkpoint: Checkpoint, plan: Plan) -> dict[str, np.ndarray]:
    position = checkpoint.position
    description = {
        "version": VERSION,
        "step": position.step,
        "seconds": position.seconds,
        "slots": len(checkpoint.slots),
        "fingerprints": plan.fingerprints,
    }
    return {
        **native.to_arrays(checkpoint.weights),
        **position.history.to_arrays(),
        **{f"checkpoint/optimizer/{i}": slot for i, slot in enumerate(checkpoint.slots)},
        "checkpoint/losses": position.losses,
        "checkpoint/description": np.array(json.dumps(description)),
    }


def from_arrays(arrays: Mapping[str, np.ndarray], plan: Plan, source: str) -> Checkpoint:
    """The checkpoint, if it is whole and of the very run that `plan` describes."""
    if "checkpoint/description" not in arrays or "history/description" not in arrays:
        raise UserError(f"{source} is not a checkpoint")
    try:
        description = json.loads(str(arrays["checkpoint/description"]))
        version = int(description["version"])
        if version <= VERSION:
            fingerprints = dict(description["fingerprints"])
            slots = [arrays[f"checkpoint/optimizer/{i}"] for i in range(description["slots"])]
            step, seconds = int(description["step"]), float(description["seconds"])
            losses = arrays["checkpoint/losses"]
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise UserError(f"{source} is not a whole checkpoint ({error!r:.80})") from error
    if version > VERSION:
        raise UserError(f"{source} has format version {version}, which needs a newer densenet-jax")
    weights, history = native.from_arrays(arrays, source), history_from_arrays(arrays, source)
    checkpoint = Checkpoint(weights, slots, Position(history, step, losses, seconds))

    settings = json.loads(json.dumps(plan.settings))
    if step == plan.steps and _alike(np.array_equal, weights, plan.start):
        del settings["loaded_weights"]  # It had just replaced them with its result when it died.
    differences = _differences(history.settings, settings) or [
        f"other {name}" for name, now in plan.fingerprints.items() if fingerprints.get(name) != now
    ]
    if differences:
        raise UserError(f"{source} is of a run with {'; '.join(differences[:4])}")
    if part := _misfit(checkpoint, plan):
        raise UserError(f"{source} is damaged: its {part} cannot be of this run")
    return checkpoint


def _misfit(checkpoint: Checkpoint, plan: Plan) -> str | None:
    position, slots, losses = checkpoint.position, checkpoint.slots, checkpoint.position.losses
    if not _alike(lambda a, b: a.shape == b.shape, checkpoint.weights, plan.start):
        return "weights"
    wanted = jax.tree.leaves(learner_for(plan).slot_shapes())
    if [(each.shape, each.dtype) for each in slots] != [
        (each.shape, each.dtype) for each in wanted
    ]:
        return "optimiser's arrays"
    if losses.dtype != np.float32 or losses.ndim != 1 or len(losses) > plan.steps_per_epoch:
        return "losses"
    if not all(np.isfinite(each).all() for each in (*slots, losses)):
        return "non-finite numbers"
    if position.history.columns != _columns(plan):
        return "history"
    done = len(position.history) * plan.steps_per_epoch + len(losses)
    return None if done == position.step <= plan.steps else "step"


def _columns(plan: Plan) -> tuple[str, ...]:
    validation = (
        validation_columns(plan.start.data.task.headline) if plan.dataset.validation else ()
    )
    return (*TRAINING_COLUMNS, *validation)


def _alike(test: Callable[[np.ndarray, np.ndarray], bool], first: Weights, second: Weights) -> bool:
    ours, theirs = (dict(jax.tree.leaves_with_path(each.variables)) for each in (first, second))
    return ours.keys() == theirs.keys() and all(test(ours[key], theirs[key]) for key in ours)


def _differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    # A setting that a later release adds is absent from older files, which are still this run's.
    return [
        f"{in_words(name)} {saved[name]!s:.80}, not {value}"
        for name, value in now.items()
        if saved.get(name, value) != value
    ]
