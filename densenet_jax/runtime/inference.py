"""Running a network over any number of examples, on this host's devices."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from densenet_jax.data.dataset import Inputs
from densenet_jax.data.description import Normalization, standardize
from densenet_jax.nn.fast_layers import ARRANGED
from densenet_jax.nn.initialization import Shape
from densenet_jax.nn.network import Network, Variables
from densenet_jax.nn.outline import outline
from densenet_jax.runtime.batching import Feed, capacity_for, fill, prefetch
from densenet_jax.runtime.devices import (
    BY_EXAMPLE,
    EVERYWHERE,
    free_memory,
    jit_for,
    local_mesh,
    on_cpu,
    replicate,
)
from densenet_jax.runtime.memory import FLOAT_BYTES, choose_device_count, inference_memory

# Takes a network, its variables and standardised inputs, and gives a result for each example.
Function = Callable[[Network[Any], Variables, Array], Array]
Progress = Callable[[int, int], None]  # Takes the number of examples done, and their total.

# One device's batch has about this many pixels. On a CPU, a larger one would not fit in the cache.
CPU_BATCH_PIXELS = 1 << 14
ACCELERATOR_BATCH_PIXELS = 1 << 21
MAX_BATCH = 512
BATCHES_A_DISPATCH = 8  # Enough to hide a CPU's page faults in the fresh memory of a dispatch.
# The most bytes of inputs and results that one device gets in a dispatch, but for a single example.
CPU_DISPATCH_BYTES = 32 << 20
ACCELERATOR_DISPATCH_BYTES = 256 << 20


def outputs(network: Network[Any], variables: Variables, x: Array) -> Array:
    """Evaluate the whole network. This is a function for `Runner`.

    Args:
        network: The module.
        variables: Its variables.
        x: Standardised inputs [examples, *spatial, channels].

    Returns:
        Logits or standardised values, [examples, outputs].
    """
    return jnp.asarray(network.apply(variables, x))


def features(network: Network[Any], variables: Variables, x: Array) -> Array:
    """Evaluate the network up to its head. This is a function for `Runner`.

    Args:
        network: The module.
        variables: Its variables.
        x: Standardised inputs [examples, *spatial, channels].

    Returns:
        What the head reads, [examples, features].
    """
    return jnp.asarray(network.apply(variables, x, method="features"))


class _Workload(NamedTuple):
    """How some examples are divided into batches."""

    mesh: Mesh
    per_device: int  # Examples in one device's share of a batch.
    most_batches: int  # The most batches in a dispatch.


class Runner:
    """Runs a network in batches that fit in memory. It puts the variables on the devices once."""

    def __init__(
        self,
        network: Network[Any],
        variables: Variables,
        normalization: Normalization,
        devices: int | None = None,
    ) -> None:
        """Prepare to run `network`. Nothing is compiled or copied yet.

        Args:
            network: The module.
            variables: Its variables.
            normalization: How to standardise the raw inputs.
            devices: The most devices to use, or None for no limit.
        """
        self._network, self._normalization = network, normalization
        place = partial(_place_constants, network, variables, normalization.as_array())
        self._place_constants = lru_cache(maxsize=2)(place)
        # The division depends on the free memory, which drifts. It is remembered, so that another
        # call of the same size finds its program compiled.
        self._divide_work = lru_cache(maxsize=16)(partial(_divide_work, network, devices))

    def __call__(
        self,
        function: Function,
        inputs: Inputs,
        progress: Progress | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """Apply a function of the network to raw examples.

        Args:
            function: `outputs`, `features`, or another function whose result for an example is no
                larger than the network's last maps.
            inputs: The raw examples, [examples, ...].
            progress: Is called after each dispatch.
            rows: The positions of the examples to use, or None for all.

        Returns:
            The results [rows, ...], in the order of `rows`.
        """
        rows = np.arange(len(inputs)) if rows is None else rows
        network, total, shape = self._network, len(rows), inputs.shape[1:]
        itemsize = min(inputs.dtype.itemsize, FLOAT_BYTES)  # A feed gives no more than float32.
        mesh, per_device, most = self._divide_work(function, total, shape, itemsize)
        batch = per_device * mesh.size
        capacity = min(capacity_for(mesh, inputs, batch), most)
        constants = self._place_constants(mesh, (per_device, *shape))
        feed = Feed(inputs, mesh, capacity, scaling=self._normalization)
        # A lone example runs on one device, and Eigen then shares each product between the cores.
        eigen = network.has_ragged_products or total == 1
        run = jit_for(mesh, _run, eigen, static_argnums=(0, 1, 2))

        def load(start: int) -> tuple[Array, int]:
            chosen = rows[start : start + capacity * batch]
            padded = fill(chosen, len(chosen) + -len(chosen) % batch, -1)
            return feed(padded.reshape(-1, batch)), len(chosen)

        results, done, starts = np.empty(0), 0, range(0, total, capacity * batch)
        for raw, count in (prefetch if len(starts) > 1 else map)(load, starts):
            batches = np.int32(math.ceil(count / batch))
            found = np.asarray(run(function, network, mesh, *constants, raw, batches))
            if not done:
                results = np.empty((total, *found.shape[2:]), found.dtype)
            results[done : done + count] = found.reshape(-1, *found.shape[2:])[:count]
            done += count
            if progress:
                progress(done, total)
        return results


def _divide_work(
    network: Network[Any],
    devices: int | None,
    function: Function,
    examples: int,
    shape: Shape,
    itemsize: int,
) -> _Workload:
    """Choose the devices and the batches for `examples` of `shape`, within the free memory."""
    mesh = local_mesh(examples, devices)
    if examples == 1:
        return _Workload(mesh, 1, 1)
    design, for_cpu = network.architecture, on_cpu(mesh)
    # The head of a frozen body can be given features [examples, features], which skip the body.
    stages = outline(design, shape, network.outputs) if len(shape) > 1 else None
    results = math.prod(stages[-2].shape) if stages and function is not outputs else network.outputs
    moved = itemsize * math.prod(shape) + FLOAT_BYTES * results  # For each example.
    room = (CPU_DISPATCH_BYTES if for_cpu else ACCELERATOR_DISPATCH_BYTES) // moved
    pixels = CPU_BATCH_PIXELS if for_cpu else ACCELERATOR_BATCH_PIXELS
    free = free_memory(local_mesh(1))

    def estimate(per_device: int) -> int:
        # The arrays of a dispatch exist on the host and on the device, and the next is loading.
        dispatch = 3 * moved * min(max(1, room), per_device * BATCHES_A_DISPATCH)
        if stages is None:
            return dispatch
        return dispatch + inference_memory(design, stages, per_device, network.formulation, for_cpu)

    def choose_share(count: int) -> int:
        """Choose a power of two, so that few sizes are ever compiled."""
        wanted = max(1, min(pixels / math.prod(shape[:-1]), MAX_BATCH, examples / count))
        size = 1 << math.ceil(math.log2(wanted))
        while size > 1 and (size > room or (free is not None and estimate(size) > free / 2)):
            size //= 2
        return size

    if for_cpu and free is not None:
        counts = {mesh.size, *(1 << power for power in range(mesh.size.bit_length()))}
        needs = {count: count * estimate(choose_share(count)) for count in counts}
        mesh = local_mesh(examples, choose_device_count(needs, free, devices is not None))
    per_device = choose_share(mesh.size)
    return _Workload(mesh, per_device, max(1, min(BATCHES_A_DISPATCH, room // per_device)))


def _place_constants(
    network: Network[Any], variables: Variables, scaling: np.ndarray, mesh: Mesh, shape: Shape
) -> tuple[Variables, Array]:
    """Put the variables and the scaling on `mesh`, with the weights arranged for `shape`."""
    variables = jax.device_put(variables)  # CPU devices share an array that JAX has allocated.
    # Passing hundreds of arrays that are never read would cost each call milliseconds.
    needed = {
        kind: {name: layer for name, layer in layers.items() if network.needs_when_arranged(name)}
        for kind, layers in variables.items()
    }
    return replicate(mesh, (needed | _arrange(network, shape, variables), jnp.asarray(scaling)))


@partial(jax.jit, static_argnums=(0, 1))
def _arrange(network: Network[Any], shape: Shape, variables: Variables) -> Any:
    """Compute the collection `ARRANGED`. The compiler drops the rest of the evaluation."""
    with network.product_precision():
        return network.apply(variables, jnp.zeros(shape), mutable=ARRANGED)[1]


def _run(function: Function, network: Network[Any], mesh: Mesh, *arrays: Any) -> Array:
    """Run one dispatch. `arrays` are the arguments of `on_device`, for all devices together."""

    def on_device(variables: Variables, scaling: Array, raw: Array, batches: Array) -> Array:
        """Run the first `batches` of `raw` [capacity, examples, ...]. The others give zeros."""

        @jax.jit  # So that it is traced once, for the shape and for the loop.
        def one_batch(x: Array) -> Array:
            return function(network, variables, standardize(x, scaling))

        def store(index: Array, results: Array) -> Array:
            return results.at[index].set(one_batch(raw[index]))

        if len(raw) == 1:
            return jnp.asarray(one_batch(raw[0]))[None]
        one = jax.eval_shape(one_batch, raw[0])
        results: Array = lax.fori_loop(0, batches, store, jnp.zeros((len(raw), *one.shape)))
        return results

    specs = (EVERYWHERE, EVERYWHERE, BY_EXAMPLE, EVERYWHERE)
    run = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=BY_EXAMPLE, check_vma=False)
    with network.product_precision():
        return jnp.asarray(run(*arrays))
