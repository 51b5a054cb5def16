"""Bringing batches of examples to the devices, while these still work on the previous ones.

A dispatch is one call of a compiled program. It takes several batches, so that the host's work
between the calls does not hold up the devices.
"""

import math
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.data.description import Normalization
from densenet_jax.runtime.devices import Device, distribute, on_cpu

# On a CPU, each dispatch gets fresh memory from the system. The page faults cost a large model a
# quarter of a step, so a dispatch should take at least this many batches.
FEWEST_BATCHES = 4

Job = TypeVar("Job")
Loaded = TypeVar("Loaded")


class Feed:
    """Puts chosen examples on the devices, in arrays that always have the same shape."""

    def __init__(
        self,
        values: Inputs,
        mesh: Mesh,
        capacity: int,
        resident: bool = False,
        scaling: Normalization | None = None,
    ) -> None:
        """Prepare to feed from `values`.

        Args:
            values: All the examples, [examples, ...].
            mesh: The devices.
            capacity: The number of batches that a dispatch has room for.
            resident: Whether to copy `values` to each device once, and pick the examples there.
                Otherwise each host reads its own devices' share of each batch.
            scaling: What standardises the values, if they are inputs. The host's part is done here.
        """
        self._prepare = scaling.prepare if scaling else np.asarray
        narrows = scaling and (values.dtype != np.uint8 or scaling.on_host)
        self._dtype = np.dtype(np.float32) if narrows else values.dtype
        self._values, self._mesh, self._capacity = values, mesh, capacity
        whole = self._prepare(values).astype(self._dtype, copy=False) if resident else None
        self._copies = {d: jax.device_put(whole, d) for d in mesh.local_devices if resident}

    def __call__(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> Array:
        """Load the batches of one dispatch.

        Args:
            indices: The examples' positions [batches, examples], with -1 for padding.
            seeds: A seed for each position, if a stream is to apply its own augmentation.

        Returns:
            [capacity, examples, ...], divided by example. Padding and unused batches are zeros.
        """

        def share(device: Device, columns: slice) -> np.ndarray | Array:
            own = fill(indices[:, columns], self._capacity, -1)
            if self._copies:
                taken: Array = _take(self._copies[device], own)
                return taken
            real = own >= 0
            own_seeds = None if seeds is None else seeds[:, columns][real[: len(seeds)]]
            part = np.zeros((*own.shape, *self._values.shape[1:]), self._dtype)
            part[real] = self._prepare(read(self._values, own[real], own_seeds))
            return part

        return distribute(self._mesh, indices.shape[1], share)


def capacity_for(mesh: Mesh, inputs: Inputs, batch_size: int) -> int:
    """Choose how many batches a dispatch has room for.

    Room that is not used must still be copied, so a CPU, whose dispatches are short, gets less.

    Args:
        mesh: The devices.
        inputs: The examples that will be fed.
        batch_size: The examples in a batch, over all devices.

    Returns:
        The number of batches.
    """
    fewest, most, budget = (FEWEST_BATCHES, 64, 8 << 20) if on_cpu(mesh) else (1, 256, 256 << 20)
    batch_bytes = batch_size * math.prod(inputs.shape[1:]) * min(inputs.dtype.itemsize, 4)
    return max(fewest, min(most, budget // batch_bytes))


def fill(array: np.ndarray, size: int, value: int = 0, axis: int = 0) -> np.ndarray:
    """Lengthen an array along one axis.

    Args:
        array: Any array.
        size: The length that the axis should have.
        value: The value of the new entries.
        axis: The axis to lengthen.

    Returns:
        `array` followed by the new entries.
    """
    added = [size - length if i == axis else length for i, length in enumerate(array.shape)]
    return np.concatenate([array, np.full(added, value, array.dtype)], axis)


def prefetch(load: Callable[[Job], Loaded], jobs: Iterable[Job]) -> Generator[Loaded]:
    """Work like `map`, but stay one job ahead in another thread.

    Args:
        load: The function to run in the other thread.
        jobs: Its arguments. This iterable is advanced in the caller's thread.

    Yields:
        The results, in order.
    """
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
    """Pick examples on a device. An index of -1 gives zeros."""
    return values.at[indices].get(mode="fill", fill_value=0, wrap_negative_indices=False)
