"""Bringing batches of examples to the devices, while the last ones are being worked on."""

import math
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.runtime.devices import distribute, on_cpu

# A CPU faults in a dispatch's memory afresh, which costs a large model a quarter of one step.
FEWEST_BATCHES = 4

Job = TypeVar("Job")
Loaded = TypeVar("Loaded")


class Feed:
    """Gives the examples at chosen indices as an array [capacity, examples, ...] on `mesh`.

    A `resident` array is copied to each device once, and gathered there. Anything else is read on
    the host, each host reading just its own devices' share.
    """

    def __init__(self, values: Inputs, mesh: Mesh, capacity: int, resident: bool = False) -> None:
        self._values, self._mesh, self._capacity = values, mesh, capacity
        self._copies = {d: jax.device_put(values, d) for d in mesh.local_devices if resident}

    def __call__(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> Array:
        """`indices` is [batches, examples], and -1 for padding. `seeds` go to a stream."""

        def share(device: Any, columns: slice) -> Any:
            own = fill(indices[:, columns], self._capacity, -1)
            if self._copies:
                return _take(self._copies[device], own)
            part, real = (
                np.zeros((*own.shape, *self._values.shape[1:]), self._values.dtype),
                own >= 0,
            )
            own_seeds = None if seeds is None else seeds[:, columns][real[: len(seeds)]]
            part[real] = read(self._values, own[real], own_seeds)
            return part

        return distribute(self._mesh, indices.shape[1], share)


def capacity_for(mesh: Mesh, inputs: Inputs, batch_size: int) -> int:
    """How many batches one dispatch can take. Unused places cost a copy, so a CPU gets few."""
    fewest, most, budget = (FEWEST_BATCHES, 64, 8 << 20) if on_cpu(mesh) else (1, 256, 256 << 20)
    batch_bytes = batch_size * math.prod(inputs.shape[1:]) * inputs.dtype.itemsize
    return max(fewest, min(most, budget // batch_bytes))


def fill(array: np.ndarray, size: int, value: int = 0, axis: int = 0) -> np.ndarray:
    """`array`, lengthened to `size` along `axis` with `value`."""
    added = [size - length if i == axis else length for i, length in enumerate(array.shape)]
    return np.concatenate([array, np.full(added, value, array.dtype)], axis)


def prefetch(load: Callable[[Job], Loaded], jobs: Iterable[Job]) -> Generator[Loaded]:
    """`map(load, jobs)`, one job ahead in another thread. `jobs` is advanced in this one."""
    with ThreadPoolExecutor(1) as pool:
        pending = []
        for job in jobs:
            pending.append(pool.submit(load, job))
            if len(pending) > 1:
                yield pending.pop(0).result()
        if pending:
            yield pending[0].result()


@jax.jit
def _take(values: Array, indices: Array) -> Array:
    return values.at[indices].get(mode="fill", fill_value=0, wrap_negative_indices=False)
