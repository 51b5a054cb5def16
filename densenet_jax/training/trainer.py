"""The state of a run on its devices, and the feeding of steps to it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from densenet_jax.data.dataset import Augmentation, Split
from densenet_jax.data.description import Normalization
from densenet_jax.nn.losses import LOSSES
from densenet_jax.runtime.batching import Feed, capacity_for, fill
from densenet_jax.runtime.devices import distribute, free_memory, on_cpu, replicate
from densenet_jax.training.plan import Plan
from densenet_jax.training.state import Packing
from densenet_jax.training.step import Batch, Constants, Learner, Outcome, steps_program
from densenet_jax.weights.weights import Weights

ACCELERATOR_STRIDE = 8


def learner_for(plan: Plan) -> Learner:
    recipe, frozen = plan.recipe, plan.options.freeze_body
    network = plan.model(plan.start).network
    return Learner(
        network.clone(unbiased_variance=recipe.unbiased_variance, frozen_body=frozen),
        LOSSES[plan.start.data.task.kind],
        recipe.optimizer,
        plan.augmentation or Augmentation(),
        Packing.of(plan.start.variables, frozen),
        recipe.batch_size,
    )


class Trainer:
    """Trains on `examples`, which `scaling` standardises: the plan's own, or their features."""

    def __init__(self, plan: Plan, examples: Split, scaling: Normalization) -> None:
        self._plan, self._mesh, self._weights = plan, plan.mesh, plan.start
        self.learner = learner_for(plan)
        batch_size, inputs = plan.recipe.batch_size, examples.inputs
        self.capacity = capacity_for(self._mesh, inputs, batch_size)
        self.stride = steps_per_turn(plan, self.capacity)
        self._places = batch_size + -batch_size % self._mesh.size
        self._inputs = Feed(inputs, self._mesh, self.capacity, stays_on_device(plan, examples))
        self._targets = Feed(
            plan.start.data.task.encode(examples.targets), self._mesh, self.capacity
        )
        constants: Any = scaling.as_array(), np.float32(plan.recipe.weight_decay)
        self._constants = replicate(self._mesh, Constants(*constants))

    def restore(self, weights: Weights, slots: Sequence[np.ndarray] = ()) -> None:
        """Go on from `weights`, with the optimiser's arrays `slots`, or else with new ones."""
        state = self.learner.packing.state(weights.variables, None)
        shapes, tree = jax.tree.flatten(self.learner.slot_shapes())
        slots = slots or [np.zeros(each.shape, each.dtype) for each in shapes]
        self._weights = weights
        self._state = replicate(
            self._mesh, state._replace(optimizer=jax.tree.unflatten(tree, slots))
        )

    def weights(self) -> Weights:
        state = jax.tree.map(_copied, self._state._replace(optimizer=None))
        return replace(self._weights, variables=self.learner.packing.variables(state))

    def slots(self) -> list[np.ndarray]:
        return [_copied(slot) for slot in jax.tree.leaves(self._state.optimizer)]

    def load(self, steps: range) -> Batch:
        """The batches of at most `capacity` steps of one epoch. Any thread may call it."""
        plan, size, numbers = self._plan, self._plan.recipe.batch_size, np.array(steps, int)
        epoch, first = divmod(steps.start, plan.steps_per_epoch)
        draws = epoch_draws(plan.options.seed, epoch, len(plan.dataset.train))
        order, seeds = draws[:, first * size : (first + len(steps)) * size].reshape(2, -1, size)
        order, seeds = fill(order, self._places, -1, 1), fill(seeds, self._places, 0, 1)
        seeds = fill(seeds.astype(np.uint32), self.capacity)
        keys = np.stack(np.broadcast_arrays(plan.options.seed, numbers), 1).astype(np.uint32)
        rates = plan.rates(numbers).astype(np.float32)
        shared: Any = fill(keys, self.capacity), fill(rates, self.capacity)
        return Batch(
            self._inputs(order, seeds if plan.augmentation else None),
            self._targets(order),
            distribute(self._mesh, self._places, lambda _, columns: seeds[:, columns]),
            *replicate(self._mesh, shared),
        )

    def run(self, batches: Batch, count: int) -> Outcome:
        """Take `count` steps. With 0 it only compiles."""
        steps = replicate(self._mesh, np.int32(count))
        self._state, outcome = steps_program(self._mesh, self.learner.network.has_ragged_products)(
            self.learner, self._mesh, self.stride, self._state, self._constants, batches, steps
        )
        outcome = jax.tree.map(_copied, outcome)
        return Outcome(outcome.losses[:count], outcome.squares, outcome.finite)


@lru_cache(maxsize=2)
def epoch_draws(seed: int, epoch: int, examples: int) -> np.ndarray:
    """[2, examples]: the epoch's order of the examples, and a seed for each place in it."""
    rng = np.random.default_rng([seed, epoch])
    return np.stack([rng.permutation(examples), rng.integers(2**32, size=examples)])


def steps_per_turn(plan: Plan, capacity: int) -> int:
    """The stride of `run_steps`, such that the last turn of a short epoch wastes little."""
    turns = math.ceil(plan.steps_per_epoch / min(ACCELERATOR_STRIDE, capacity))
    return 1 if on_cpu(plan.mesh) else math.ceil(plan.steps_per_epoch / turns)


def stays_on_device(plan: Plan, examples: Split) -> bool:
    """Whether to copy the inputs to each device once. CPU devices share the host's array."""
    inputs = examples.inputs
    if on_cpu(plan.mesh) or not isinstance(inputs, np.ndarray):
        return False
    return inputs.nbytes < (free_memory(plan.mesh) - plan.memory) / 2


def _copied(replicated: jax.Array) -> np.ndarray:
    # A view of a CPU device's buffer would keep the next dispatch from reusing it.
    return np.array(replicated.addressable_data(0))
