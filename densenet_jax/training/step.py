"""The training step, and the program that runs many of them in one dispatch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.sharding import Mesh

from densenet_jax.data.dataset import Augmentation
from densenet_jax.data.description import Normalization, standardize
from densenet_jax.nn.losses import LOSSES
from densenet_jax.nn.network import Network
from densenet_jax.runtime.augmentation import augment
from densenet_jax.runtime.devices import AXIS, BY_EXAMPLE, EVERYWHERE, jit_for, replicate
from densenet_jax.training.optimizers import optimizer
from densenet_jax.training.plan import Plan
from densenet_jax.training.recipes import Optimizer
from densenet_jax.training.state import Packing, State


class Constants(NamedTuple):
    """What every step of a run reads. As arguments, they let other runs reuse its program."""

    scaling: Array  # The inputs' mean and deviation, [2, channels].
    weight_decay: Array


def make_constants(plan: Plan, scaling: Normalization) -> Constants:
    """Put a run's constants on its devices.

    Args:
        plan: The run.
        scaling: What standardises the inputs of its steps.

    Returns:
        The constants.
    """
    values: Any = scaling.as_array(), np.float32(plan.recipe.weight_decay)
    return replicate(plan.mesh, Constants(*values))


class Batch(NamedTuple):
    """One device's share of a step. For a dispatch, each field has a first axis of steps."""

    inputs: Array  # Raw, [examples, ...].
    targets: Array
    seeds: Array  # [examples] uint32, for augmentation.
    key: Array  # [2] uint32, for dropout: the run's seed and the step's number.
    rate: Array


@dataclass(frozen=True)
class Learner:
    """The training step, as a pure function. The fields are all that its program depends on."""

    network: Network[Any]
    loss: Callable[[Array, Array], Array]
    optimizer: Optimizer
    augmentation: Augmentation
    packing: Packing
    batch_size: int  # Over all devices. Any further places in a batch are padding.

    def slot_shapes(self) -> Any:
        """Describe the optimiser's state, which starts as zeros.

        Returns:
            optax's tree, with a `jax.ShapeDtypeStruct` in place of each array.
        """
        layout = self.packing.trained
        size = sum(math.prod(shape) for *_, shape in layout.entries)
        trained = jax.ShapeDtypeStruct((size,), jnp.float32)
        return jax.eval_shape(optimizer(self.optimizer, layout, 0, 0).init, trained)

    def step(self, state: State, constants: Constants, batch: Batch) -> tuple[State, Array]:
        """Take one step. Call it under `shard_map` or `pmap`, with the axis name "devices".

        Args:
            state: The same on every device.
            constants: The same on every device.
            batch: This device's share of the examples.

        Returns:
            The next state, and the mean loss of the whole batch.
        """
        with self.network.product_precision():
            return self._step(state, constants, batch)

    def _step(self, state: State, constants: Constants, batch: Batch) -> tuple[State, Array]:
        x = augment(standardize(batch.inputs, constants.scaling), batch.seeds, self.augmentation)
        mask = jnp.ones(len(x))
        if len(x) * lax.axis_size(AXIS) > self.batch_size:  # The last places are padding.
            mask *= lax.axis_index(AXIS) * len(x) + jnp.arange(len(x)) < self.batch_size
        network = self.network.clone(axis_name=AXIS)
        rngs = {"dropout": jax.random.wrap_key_data(batch.key, impl="threefry2x32")}

        def share_of_loss(trained: Array) -> tuple[Array, Any]:
            variables = self.packing.variables(state._replace(trained=trained))
            outputs, moved = network.apply(
                variables, x, True, mask, rngs=rngs, mutable="batch_stats"
            )
            return jnp.sum(self.loss(outputs, batch.targets) * mask) / self.batch_size, moved

        (loss, moved), gradient = jax.value_and_grad(share_of_loss, has_aux=True)(state.trained)
        loss, gradient = lax.psum((loss, gradient), AXIS)
        rule = optimizer(self.optimizer, self.packing.trained, batch.rate, constants.weight_decay)
        change, slots = rule.update(gradient, state.optimizer, state.trained)
        trained = optax.apply_updates(state.trained, change)
        statistics = self.packing.statistics.join(moved["batch_stats"])
        return State(trained, state.frozen, statistics, slots), loss


def make_learner(plan: Plan) -> Learner:
    """Build the step of a run.

    Args:
        plan: The run.

    Returns:
        Its step.
    """
    recipe, options, task = plan.recipe, plan.options, plan.start.data.task
    network = plan.make_model(plan.start).network
    return Learner(
        network.clone(unbiased_variance=recipe.unbiased_variance, frozen_body=options.freeze_body),
        LOSSES[task.kind],
        recipe.optimizer,
        plan.augmentation or Augmentation(),
        Packing.of(plan.start.variables, options.freeze_body),
        recipe.batch_size,
    )


class Outcome(NamedTuple):
    """What the host needs to know after a dispatch."""

    losses: Array  # [steps]. Those past the number of steps that were asked for mean nothing.
    squares: Array  # The sum of the trained weights' squares, afterwards.
    finite: Array  # Whether every number of the state is still finite.


def steps_program(mesh: Mesh, has_ragged_products: bool) -> Any:
    """Wrap `run_steps` in `jax.jit`.

    Args:
        mesh: The devices that it will run on.
        has_ragged_products: The network's, which decides the compiler's options.

    Returns:
        The compiled function. It reuses the memory of the state that it is given.
    """
    return jit_for(mesh, run_steps, has_ragged_products, static_argnums=(0, 1, 2), donate_argnums=3)


def run_steps(
    learner: Learner,
    mesh: Mesh,
    stride: int,
    state: State,
    constants: Constants,
    batches: Batch,
    count: Array,
) -> tuple[State, Outcome]:
    """Take the first `count` steps of `batches`. Any count runs the same program.

    When a loop's length is not fixed, a GPU asks the host at every turn whether to go on. To ask
    less often, a turn takes `stride` steps, and any steps past `count` are thrown away.

    Args:
        learner: The step.
        mesh: The devices that share each batch.
        stride: The steps in a turn of the loop.
        state: Before the first of the steps.
        constants: Those of the run.
        batches: With a first axis of steps.
        count: How many of the steps to take.

    Returns:
        The state after the last step, and what came of the steps.
    """

    def on_device(
        state: State, constants: Constants, batches: Batch, count: Array
    ) -> tuple[State, Outcome]:
        def turn(number: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            def step(offset: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
                (old, losses), index = carry, number * stride + offset
                new, loss = learner.step(old, constants, jax.tree.map(lambda x: x[index], batches))
                if stride > 1:
                    new = jax.tree.map(partial(jnp.where, index < count), new, old)
                return new, losses.at[index].set(loss, mode="drop")

            state, losses = lax.fori_loop(0, stride, step, carry, unroll=stride == 1)
            return state, losses

        if learner.network.trains_slowly_in_loops and len(batches.rate) == 1:
            # Even an unrolled loop or a `lax.cond` around the step would make it slow.
            new, loss = learner.step(state, constants, jax.tree.map(lambda x: x[0], batches))
            state, losses = jax.tree.map(partial(jnp.where, count > 0), new, state), loss[None]
        else:
            turns = (count + stride - 1) // stride
            state, losses = lax.fori_loop(0, turns, turn, (state, jnp.zeros(len(batches.rate))))
        finite = math.prod(jnp.isfinite(part).all() for part in jax.tree.leaves(state))
        return state, Outcome(losses, jnp.sum(jnp.square(state.trained)), jnp.asarray(finite))

    batch_specs: Any = (BY_EXAMPLE, BY_EXAMPLE, BY_EXAMPLE, EVERYWHERE, EVERYWHERE)
    specs = (EVERYWHERE, EVERYWHERE, Batch(*batch_specs), EVERYWHERE)
    run = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=EVERYWHERE, check_vma=False)
    state, outcome = run(state, constants, batches, count)
    return state, outcome
