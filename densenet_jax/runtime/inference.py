"""Running a network over any number of examples, on all of this host's devices."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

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
from densenet_jax.runtime.batching import Feed, capacity_for, fill, prefetch
from densenet_jax.runtime.devices import (
    BY_EXAMPLE,
    EVERYWHERE,
    jit_for,
    local_mesh,
    on_cpu,
    replicate,
)

# From standardised inputs [examples, ...] to a result for each example.
Function = Callable[[Network[Any], Variables, Array], Array]
Progress = Callable[[int, int], None]  # Takes the examples done, and their total.

CPU_BATCH_PIXELS = 1 << 14  # For each device. A larger batch would only leave the cache.
ACCELERATOR_BATCH_PIXELS = 1 << 21
MAX_BATCH = 512
BATCHES_A_DISPATCH = 8  # Enough to hide a CPU's page faults in a dispatch's fresh memory.


def outputs(network: Network[Any], variables: Variables, x: Array) -> Array:
    return jnp.asarray(network.apply(variables, x))


def features(network: Network[Any], variables: Variables, x: Array) -> Array:
    return jnp.asarray(network.apply(variables, x, method="features"))


class Runner:
    """A network and its variables, which are put on the devices once."""

    def __init__(
        self,
        network: Network[Any],
        variables: Variables,
        normalization: Normalization,
        devices: int | None = None,
    ) -> None:
        self._network, self._devices = network, devices
        place = partial(_placed, network, variables, normalization.as_array())
        self._on_devices = lru_cache(maxsize=2)(place)

    def __call__(
        self,
        function: Function,
        inputs: Inputs,
        progress: Progress | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """`function` of the raw `inputs` [examples, ...], or just of their `rows`."""
        rows = np.arange(len(inputs)) if rows is None else rows
        network, total = self._network, len(rows)
        mesh = local_mesh(total, self._devices)
        batch = _batch_size(mesh, total, math.prod(inputs.shape[1:-1]))
        constants = self._on_devices(mesh, (batch // mesh.size, *inputs.shape[1:]))
        capacity = 1 if total == 1 else min(capacity_for(mesh, inputs, batch), BATCHES_A_DISPATCH)
        feed = Feed(inputs, mesh, capacity)
        run = jit_for(
            mesh, _run, network.has_ragged_products or total == 1, static_argnums=(0, 1, 2)
        )

        def load(start: int) -> tuple[Array, int]:
            chosen = rows[start : start + capacity * batch]
            padded = fill(chosen, len(chosen) + -len(chosen) % batch, -1)
            return feed(padded.reshape(-1, batch)), len(chosen)

        results, done, starts = [], 0, range(0, total, capacity * batch)
        for raw, count in (prefetch if len(starts) > 1 else map)(load, starts):
            batches = np.int32(math.ceil(count / batch))
            result = run(function, network, mesh, *constants, raw, batches)
            results.append(np.asarray(result).reshape(-1, *result.shape[2:])[:count])
            done += count
            if progress:
                progress(done, total)
        return np.concatenate(results)


def _placed(
    network: Network[Any], variables: Variables, scaling: np.ndarray, mesh: Mesh, shape: Shape
) -> tuple[Variables, Any]:
    """The constants of `_run` on `mesh`, with the weights arranged for batches of `shape`."""
    variables = jax.device_put(variables)  # CPU devices share an array that JAX has allocated.
    # Passing hundreds of unread arrays would cost each call milliseconds.
    needed = {
        kind: {name: layer for name, layer in layers.items() if network.needs_when_arranged(name)}
        for kind, layers in variables.items()
    }
    return replicate(mesh, (needed | _arrange(network, shape, variables), scaling))


@partial(jax.jit, static_argnums=(0, 1))
def _arrange(network: Network[Any], shape: Shape, variables: Variables) -> Any:
    with network.product_precision():
        return network.apply(variables, jnp.zeros(shape), mutable=ARRANGED)[1]


def _batch_size(mesh: Mesh, examples: int, pixels: int) -> int:
    """A power of two for each device, so that few sizes are ever compiled."""
    fitting = (CPU_BATCH_PIXELS if on_cpu(mesh) else ACCELERATOR_BATCH_PIXELS) / pixels
    wanted = max(1, min(fitting, MAX_BATCH, examples / mesh.size))
    return int(mesh.size << math.ceil(math.log2(wanted)))


def _run(function: Function, network: Network[Any], mesh: Mesh, *arrays: Any) -> Array:
    def on_device(variables: Variables, scaling: Array, raw: Array, batches: Array) -> Array:
        @jax.jit  # Traced once, for the shape and for the loop.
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
