"""Which examples each step gets, and how many steps go to the devices at once."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from densenet_jax.data.dataset import Split
from densenet_jax.runtime import hosts
from densenet_jax.runtime.batching import FEWEST_BATCHES, Feed, capacity_for, fill
from densenet_jax.runtime.devices import distribute, free_memory, on_cpu, replicate
from densenet_jax.training.plan import Plan
from densenet_jax.training.step import Batch

ACCELERATOR_STRIDE = 8
# A dispatch is one call of the compiled program. It should be long enough to hide the host's work,
# and short enough that a signal soon stops the run.
DISPATCH_SECONDS = 2.0
LONGEST_DISPATCH_SECONDS = 8.0  # A slow model may take this long, to get FEWEST_BATCHES steps.


class Batches:
    """Cuts a run into dispatches, and loads the batches of each onto the devices.

    The content of a step depends only on the seed and the step's number, never on the dispatches.
    """

    def __init__(self, plan: Plan, examples: Split) -> None:
        """`examples` are the plan's training data, or a frozen body's features of it."""
        self._plan, mesh, batch_size = plan, plan.mesh, plan.recipe.batch_size
        self._capacity = capacity_for(mesh, examples.inputs, batch_size)
        if plan.make_model(plan.start).network.trains_slowly_in_loops:
            self._capacity = 1  # `run_steps` then takes its step outside any loop.
        self.stride = choose_stride(plan, self._capacity)
        self._steps_per_dispatch = self.stride
        self._places = batch_size + -batch_size % mesh.size  # Padding evens out the devices.
        # A frozen body's features [examples, features] need no standardising.
        scaling = plan.start.data.normalization if len(examples.inputs.shape) > 2 else None
        resident = stays_on_device(plan, examples)
        self._inputs = Feed(examples.inputs, mesh, self._capacity, resident, scaling)
        self._targets = Feed(plan.start.data.task.encode(examples.targets), mesh, self._capacity)
        draw = partial(draw_epoch, targets=examples.targets, balance=plan.options.balance)
        self._draw_epoch = lru_cache(maxsize=2)(draw)

    def list_dispatches(self, first_step: int) -> Iterator[range]:
        """Cut the rest of the run into dispatches, each as long as `set_pace` last decided.

        Args:
            first_step: The next step to take.

        Yields:
            The steps of each dispatch. None crosses the end of an epoch.
        """
        step, per_epoch = first_step, self._plan.steps_per_epoch
        while step < self._plan.steps:
            stop = min(step + self._steps_per_dispatch, (step // per_epoch + 1) * per_epoch)
            yield range(step, stop)
            step = stop

    def set_pace(self, steps: int, seconds: float) -> None:
        """Size later dispatches by the speed of the last one, on the slowest host.

        Args:
            steps: How many steps it took.
            seconds: How long they took on this host.
        """
        steps_per_second = steps / float(hosts.gather([seconds]).max())
        fewest = min(FEWEST_BATCHES, int(LONGEST_DISPATCH_SECONDS * steps_per_second))
        wanted = max(DISPATCH_SECONDS * steps_per_second, fewest)
        turns = min(round(wanted / self.stride), self._capacity // self.stride)
        self._steps_per_dispatch = self.stride * max(1, turns)

    def load(self, steps: range) -> Batch:
        """Put the batches of one dispatch on the devices. Any thread may call this.

        Args:
            steps: Those of the dispatch.

        Returns:
            Their batches. The first axis always has one length, and is padded past the steps.
        """
        plan, size, capacity = self._plan, self._plan.recipe.batch_size, self._capacity
        epoch, first = divmod(steps.start, plan.steps_per_epoch)
        draws = self._draw_epoch(plan.options.seed, epoch)
        order, seeds = draws[:, first * size : (first + len(steps)) * size].reshape(2, -1, size)
        order, seeds = fill(order, self._places, -1, 1), fill(seeds, self._places, 0, 1)
        seeds = fill(seeds.astype(np.uint32), capacity)
        keys = np.array([(plan.options.seed, step) for step in steps], np.uint32).reshape(-1, 2)
        rates = plan.rates(steps).astype(np.float32)
        same_everywhere: Any = fill(keys, capacity), fill(rates, capacity)
        return Batch(
            self._inputs(order, seeds if plan.augmentation else None),
            self._targets(order),
            distribute(plan.mesh, self._places, lambda _, columns: seeds[:, columns]),
            *replicate(plan.mesh, same_everywhere),
        )


def draw_epoch(seed: int, epoch: int, targets: np.ndarray, balance: bool = False) -> np.ndarray:
    """Draw an epoch's random numbers.

    Args:
        seed: The run's.
        epoch: Its number, from 0.
        targets: Those of the training set.
        balance: As for `draw_order`.

    Returns:
        [2, examples]: the order of the examples, and a seed for augmenting each place in it.
    """
    rng = np.random.default_rng([seed, epoch])
    order = draw_order(rng, targets, balance)
    return np.stack([order, rng.integers(2**32, size=len(order))])


def draw_order(rng: np.random.Generator, targets: np.ndarray, balance: bool) -> np.ndarray:
    """Draw the examples of one pass over the training data.

    Balancing only changes which examples a step gets, so the compiled step is the same without it.

    Args:
        rng: Decides the order.
        targets: Those of the training set.
        balance: Whether to even out the classes or labels.

    Returns:
        [examples]: a permutation. With `balance`, each class instead fills an equal share of the
        places, so a rare class's examples are repeated and a common one's are sampled.
    """
    order = rng.permutation(len(targets))
    if not balance:
        return order
    if targets.ndim == 2:  # An example's class is its rarest label, or -1 if it has none.
        rarity = targets / np.maximum(targets.sum(0), 1)
        targets = np.where(targets.any(1), rarity.argmax(1), -1)
    by_class = order[np.argsort(targets[order], kind="stable")]
    _, starts, sizes = np.unique(targets[by_class], return_index=True, return_counts=True)
    # The classes take turns. No example is repeated before all of its class have had a place.
    turns = rng.permutation(len(order))
    classes = rng.permutation(len(sizes))[turns % len(sizes)]
    return np.asarray(by_class[starts[classes] + turns // len(sizes) % sizes[classes]])


def choose_stride(plan: Plan, capacity: int) -> int:
    """Choose the steps in a turn of `run_steps`, so that an epoch's last turn wastes few.

    Args:
        plan: The run.
        capacity: The most steps that a dispatch can hold.

    Returns:
        The stride. It is 1 on a CPU, where a turn costs nothing.
    """
    turns = math.ceil(plan.steps_per_epoch / min(ACCELERATOR_STRIDE, capacity))
    return 1 if on_cpu(plan.mesh) else math.ceil(plan.steps_per_epoch / turns)


def stays_on_device(plan: Plan, examples: Split) -> bool:
    """Decide whether to copy all inputs to each accelerator once.

    Args:
        plan: The run.
        examples: Its training data.

    Returns:
        True for an array that takes under half of the memory that the model leaves free.
    """
    inputs = examples.inputs
    if on_cpu(plan.mesh) or not isinstance(inputs, np.ndarray):  # CPUs read the host's array.
        return False
    free = free_memory(plan.mesh)  # None if the accelerator does not say.
    return free is not None and inputs.nbytes < (free - plan.memory) / 2
