"""The training loop. `train` alone owns the state that is on the devices."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import jax
import numpy as np

from densenet_jax.errors import UserError
from densenet_jax.runtime.batching import prefetch
from densenet_jax.runtime.devices import replicate
from densenet_jax.training.batches import Batches
from densenet_jax.training.observer import Observer
from densenet_jax.training.passes import Passes
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving.checkpointer import Checkpointer
from densenet_jax.training.saving.checkpoints import Checkpoint, Position
from densenet_jax.training.state import State
from densenet_jax.training.step import (
    Batch,
    Learner,
    Outcome,
    make_constants,
    make_learner,
    steps_program,
)
from densenet_jax.weights.weights import Weights


def train_to_end(
    plan: Plan, start: Checkpoint, checkpointer: Checkpointer, passes: Passes
) -> Checkpoint:
    """Take the steps that are left of a run or a fold, and choose its thresholds if it is to.

    Args:
        plan: The run or the fold.
        start: Where it stands.
        checkpointer: Saves it.
        passes: Those of `plan`.

    Returns:
        Its end, with weights that are ready to be tested.
    """
    reached = start
    if len(start.position.history) < plan.recipe.epochs:
        reached = train(plan, start, checkpointer, passes, passes.observer)
    if plan.options.threshold != "auto":
        return reached
    with checkpointer.save_on_failure(lambda: reached):
        return replace(reached, weights=passes.choose_thresholds(reached.weights))


def train(
    plan: Plan, start: Checkpoint, checkpointer: Checkpointer, passes: Passes, observer: Observer
) -> Checkpoint:
    """Take all the steps that are left of a run, validating and saving on the way.

    Args:
        plan: The run.
        start: Where it stands.
        checkpointer: Saves it.
        passes: Validates, and stops the run when a signal has come.
        observer: Hears of the progress.

    Returns:
        The run after its last epoch.
    """
    learner, position = make_learner(plan), start.position
    program = steps_program(plan.mesh, learner.network.has_ragged_products)
    # None while the devices are working on it, and for good once it has stopped being finite.
    state: State | None = None

    def dispatch(old: State, loaded: Batch, count: int) -> tuple[State, Outcome]:
        steps = replicate(plan.mesh, np.int32(count))
        new, outcome = program(learner, plan.mesh, batches.stride, old, constants, loaded, steps)
        outcome = jax.tree.map(_copy_to_host, outcome)
        return new, outcome._replace(losses=outcome.losses[:count])

    def take_snapshot() -> Checkpoint | None:
        if state is None:
            return None
        weights, slots = _fetch_weights(learner, state, start.weights), _fetch_slots(state)
        return replace(start, weights=weights, slots=slots, position=position)

    with checkpointer.save_on_failure(take_snapshot):
        with passes.allow_interruption():
            examples, validation, scaling = passes.prepare_examples(start.weights)
            batches, constants = Batches(plan, examples), make_constants(plan, scaling)
            if not (plan.fold or plan.folds):  # The first fold has compiled it for the others.
                observer.note("compiling the training step; later runs of this model reuse it")
            first = _place_state(plan, learner, start.weights, start.slots)
            state, outcome = dispatch(first, batches.load(range(0)), 0)

        dispatches = batches.list_dispatches(position.step)
        with closing(prefetch(lambda steps: (steps, batches.load(steps)), dispatches)) as upcoming:
            while True:
                # A resumed run may stand at the end of an epoch that it had not yet validated.
                epoch_ends = len(position.losses) == plan.steps_per_epoch
                if epoch_ends:
                    measures = position.step == plan.steps and plan.recipe.recompute_statistics
                    if measures or (validation and not checkpointer.has_saved):
                        # These passes have not been compiled yet, and might run out of memory.
                        checkpointer.save(take_snapshot)
                    if measures:
                        weights = _fetch_weights(learner, state, start.weights)
                        weights = passes.measure_statistics(weights)
                        state = _place_state(plan, learner, weights, _fetch_slots(state))
                    l2_loss = plan.recipe.l2_loss(float(outcome.squares))
                    row = [float(position.losses.mean(dtype=float)), l2_loss]
                    if validation:
                        weights = _fetch_weights(learner, state, start.weights)
                        row += passes.validate(weights, validation, scaling)
                    (rate,) = plan.rates([position.step - plan.steps_per_epoch])
                    position = position.after_epoch(row, rate)
                if checkpointer.is_due(position):
                    checkpointer.save(take_snapshot)
                if epoch_ends:
                    with passes.allow_interruption():  # An observer may wait on a full pipe.
                        observer.epoch_ended(position.history)
                passes.stop_if_signalled()
                if position.step == plan.steps:
                    break

                began = time.monotonic()
                steps, loaded = next(upcoming)
                old, state = state, None
                new, outcome = dispatch(old, loaded, len(steps))
                _require_finite(outcome, plan, position, checkpointer)
                seconds = time.monotonic() - began
                state, position = new, position.after_steps(np.asarray(outcome.losses), seconds)
                batches.set_pace(len(steps), seconds)
                with passes.allow_interruption():
                    _report_progress(observer, plan, position)

    final = take_snapshot()
    assert final is not None
    return final


def _place_state(
    plan: Plan, learner: Learner, weights: Weights, slots: Sequence[np.ndarray]
) -> State:
    """Put `weights` on the devices, with the optimiser's `slots`, or with zeros if it has none."""
    shapes, tree = jax.tree.flatten(learner.slot_shapes())
    slots = slots or [np.zeros(each.shape, each.dtype) for each in shapes]
    state = learner.packing.state(weights.variables, jax.tree.unflatten(tree, slots))
    return replicate(plan.mesh, state)


def _fetch_weights(learner: Learner, state: State, like: Weights) -> Weights:
    on_host = jax.tree.map(_copy_to_host, state._replace(optimizer=None))
    return replace(like, variables=learner.packing.variables(on_host))


def _fetch_slots(state: State) -> list[np.ndarray]:
    return [_copy_to_host(slot) for slot in jax.tree.leaves(state.optimizer)]


def _copy_to_host(replicated: jax.Array) -> np.ndarray:
    # A view of a CPU device's buffer would keep the next dispatch from reusing that buffer.
    return np.array(replicated.addressable_data(0))


def _require_finite(
    outcome: Outcome, plan: Plan, position: Position, checkpointer: Checkpointer
) -> None:
    if not (
        outcome.finite and math.isfinite(outcome.squares) and np.isfinite(outcome.losses).all()
    ):
        raise UserError(
            f"the loss stopped being finite in epoch {len(position.history) + 1}: try a learning "
            f"rate (--eta) below {plan.recipe.learning_rate:g}"
            f"{checkpointer.describe_last_checkpoint()}"
        )


def _report_progress(observer: Observer, plan: Plan, position: Position) -> None:
    recipe, epoch = plan.recipe, len(position.history) + 1
    done, total = len(position.losses) * recipe.batch_size, plan.steps_per_epoch * recipe.batch_size
    observer.progress(
        f"epoch {epoch}/{recipe.epochs}", done, total, (recipe.epochs - epoch) * total
    )
