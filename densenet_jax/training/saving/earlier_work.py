"""Deciding where a run starts, from what its files already hold.

A run resumes from its checkpoint, is found to be finished, or starts afresh. It is refused if it
would replace the work of any other run, unless the user asks for a restart.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from densenet_jax.errors import UserError
from densenet_jax.files.kinds import CHECKPOINT_ENDING
from densenet_jax.files.npz import read_npz
from densenet_jax.files.paths import Location, locate
from densenet_jax.runtime import hosts
from densenet_jax.training.history import DESCRIPTION_KEY, History, history_from_arrays
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving import checkpoints, state_folder
from densenet_jax.training.saving.checkpoints import Checkpoint
from densenet_jax.training.saving.identity import (
    compare_data,
    compare_settings,
    has_random_data,
)
from densenet_jax.training.saving.outputs import Outputs
from densenet_jax.training.saving.records import TEST_DATA, digest_test_data
from densenet_jax.weights import native
from densenet_jax.weights.weights import Weights


@dataclass(frozen=True)
class Unfinished:
    """A run that has steps to take, or a test to finish."""

    checkpoint: Checkpoint
    source: Location | None  # The file that it resumes from. None if it starts afresh.


@dataclass(frozen=True)
class Finished:
    """A run that has taken all its steps."""

    weights: Weights | None  # None if only its history was saved.
    history: History
    source: Location
    # The outputs for the weights and for the history, each only if it has yet to be written.
    missing: tuple[Location | None, Location | None] = (None, None)


def find_start(
    plan: Plan, outputs: Outputs, restart: bool, needs_model: bool
) -> Unfinished | Finished:
    """Find how much of a run is done already, and refuse one that would destroy other work.

    Args:
        plan: The run.
        outputs: Its files, each of which is absent or of the right kind.
        restart: Whether to start afresh and replace whatever they hold.
        needs_model: Whether a run of which only the history was saved must be trained again.

    Returns:
        Where to go on from.
    """
    digests = {path: _digest_file(path) for path in (outputs.weights, outputs.errors) if path}
    existing = {path: digest for path, digest in digests.items() if digest}
    first = checkpoints.first_checkpoint(plan)
    if restart:
        return Unfinished(replace(first, replaces=tuple(existing.values())), None)

    kept = _find_kept(plan)
    try:
        resumed, refusal = _resume(plan, outputs, list(existing), kept), None
    except UserError as error:  # That checkpoint is only in the way if there is work to do.
        resumed, refusal = None, error
    if resumed:
        protected = [
            path
            for path, digest in existing.items()
            # A run that has a checkpoint of tuning a file in place was always meant to replace it.
            if digest not in resumed.checkpoint.replaces
            and not (outputs.in_place and path is outputs.weights)
        ]
        remedy = f"move it away to resume from {resumed.source}, or give --restart"
        for path in protected:
            _read_result(path, plan, outputs, remedy)
        # Beside a finished result, a checkpoint from before the last step is of an abandoned run.
        if not protected or resumed.checkpoint.has_ended(plan):
            return resumed

    result = _find_result(plan, outputs, list(existing), kept)
    usable = result and (result.weights or not (needs_model or outputs.weights))
    if result and usable and not _awaits_test(result.history):
        weights, errors = (None if x in existing else x for x in (outputs.weights, outputs.errors))
        return replace(result, missing=(weights, errors))
    if refusal:
        remedy = "give --restart to begin again, or choose another output"
        raise UserError(f"cannot resume: {refusal}; {remedy}") from refusal
    if result and result.weights:  # It stopped in its test, and its checkpoint has gone since.
        end = replace(first.position, history=result.history, step=plan.steps)
        return Unfinished(Checkpoint(result.weights, [], end), None)
    return Unfinished(first, None)


def _find_result(
    plan: Plan, outputs: Outputs, existing: list[Location], kept: list[Location]
) -> Finished | None:
    """Find this run's result in the `existing` outputs, or else among the `kept` files."""
    remedy = "choose another output, or give --restart to replace it"
    results = [_read_result(path, plan, outputs, remedy) for path in existing]
    if results and has_random_data(plan.dataset):
        raise UserError(
            f"{existing[0]} holds a finished run, and data with random transforms cannot be "
            f"compared with that run's: {remedy}"
        )
    # A command that names no output asks for training, whatever the state folder holds.
    if (results or outputs.weights) and outputs.weights not in existing:
        for path in kept:
            if not path.typed.endswith(CHECKPOINT_ENDING):
                with suppress(UserError):  # It was tested on other data, or is damaged.
                    return _read_result(path, plan, outputs, remedy)
    return results[0] if results else None


def _awaits_test(history: History) -> bool:
    return TEST_DATA in history.fingerprints and not history.test


def _resume(
    plan: Plan, outputs: Outputs, existing: list[Location], kept: list[Location]
) -> Unfinished | None:
    """Read the first checkpoint that there is, in any place where this run may have left one."""

    def read(path: Location | None) -> Unfinished | None:
        arrays = _read_on_leader(path) if path else {}
        return (
            Unfinished(checkpoints.from_arrays(arrays, plan, str(path)), path) if arrays else None
        )

    # The other places are from before an output was added, and so count only until it exists.
    if (own := read(outputs.checkpoint)) or outputs.weights in existing:
        return own
    if (former := read(outputs.former_checkpoint)) or existing:
        return former
    for path in kept:
        if path.typed.endswith(CHECKPOINT_ENDING):
            with suppress(UserError):  # A damaged file that the user never named stops nothing.
                return read(path)
    return None


def _read_result(path: Location, plan: Plan, outputs: Outputs, remedy: str) -> Finished:
    """Read a weights file or a history. Unless it is of this very run, refuse with `remedy`."""
    arrays = _read_on_leader(path)
    if DESCRIPTION_KEY not in arrays:
        raise UserError(f"{path} records no settings, so it may be another run's: {remedy}")
    weights = None if path is outputs.errors else native.from_arrays(arrays, str(path))
    history = history_from_arrays(arrays, str(path))

    settings = dict(plan.settings)
    if history.settings.get("loaded_weights") and outputs.in_place:
        del settings["loaded_weights"]  # The run has replaced them with its result.
    if other := compare_settings(history.settings, settings):
        raise UserError(f"{path} holds a finished run with {other}: {remedy}")
    if not history.fingerprints:
        raise UserError(f"{path} does not record its data, so it may be another run's: {remedy}")
    # Until a model has been tested, its test data may still change.
    test = {} if _awaits_test(history) else {TEST_DATA: None} | digest_test_data(plan)
    if other := compare_data(history.fingerprints, {**plan.fingerprints, **test}):
        raise UserError(f"{path} holds a finished run on {other}: {remedy}")
    return Finished(weights, history, path)


def _find_kept(plan: Plan) -> list[Location]:
    """The files of this run in the leader's state folder."""
    if has_random_data(plan.dataset):  # They might be of a run with other transforms.
        return []
    found = hosts.on_leader(
        lambda: {"paths": np.array([*map(str, state_folder.find_files(plan))], str)}
    )
    return [locate(path) for path in found["paths"].tolist()]


def _read_on_leader(path: Location) -> dict[str, np.ndarray]:
    """A file's arrays on every host, or none if it does not exist."""
    return hosts.on_leader(lambda: read_npz(path) if path.path.is_file() else None)


def _digest_file(path: Location) -> str:
    """A digest of the leader's file on every host. Empty if there is nothing in it to lose."""

    def digest() -> dict[str, np.ndarray]:
        if not (path.path.is_file() and path.path.stat().st_size):
            return {}
        with path.path.open("rb") as file:
            return {"digest": np.array(hashlib.file_digest(file, "sha256").hexdigest())}

    return str(hosts.on_leader(digest).get("digest", ""))
