"""A run in progress, as one file. docs/files.md specifies it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from densenet_jax.errors import UserError, in_words
from densenet_jax.training.history import History, history_from_arrays
from densenet_jax.training.plan import Plan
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
    weights, history = native.from_arrays(arrays, source), history_from_arrays(arrays, source)
    try:
        description = json.loads(str(arrays["checkpoint/description"]))
        version = int(description["version"])
        if version <= VERSION:
            fingerprints = dict(description["fingerprints"])
            slots = [arrays[f"checkpoint/optimizer/{i}"] for i in range(description["slots"])]
            step, seconds = int(description["step"]), float(description["seconds"])
            position = Position(history, step, arrays["checkpoint/losses"], seconds)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{source} is not a whole checkpoint ({error!r:.80})") from error
    if version > VERSION:
        raise UserError(f"{source} has format version {version}, which needs a newer densenet-jax")
    differences = _differences(history.settings, json.loads(json.dumps(plan.settings))) or [
        f"other {name}" for name, now in plan.fingerprints.items() if fingerprints.get(name) != now
    ]
    if differences:
        raise UserError(f"{source} is of a run with {'; '.join(differences[:4])}")
    if step != len(history) * plan.steps_per_epoch + position.losses.size or step > plan.steps:
        raise UserError(f"{source} is damaged: its step does not fit its history")
    return Checkpoint(weights, slots, position)


def _differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    # A setting that a later release adds is absent from older files, which are still this run's.
    return [
        f"{in_words(name)} {saved[name]!s:.80}, not {value}"
        for name, value in now.items()
        if saved.get(name, value) != value
    ]
