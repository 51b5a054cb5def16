"""Choosing the devices that share a batch, and putting arrays on them."""

import math
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from densenet_jax.errors import UserError
from densenet_jax.runtime import compile_cache

AXIS = "devices"
MAX_DEVICES = 1024
EVERYWHERE = PartitionSpec()
BY_EXAMPLE = PartitionSpec(None, AXIS)  # Of [batches, examples, ...].

CPU_COMPILER_OPTIONS = {
    # The default order starts all it can at once, and so keeps far more arrays alive. That would
    # pay only with idle cores, and each core is a device.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,  # Where the processor has such vectors.
}
# Leaves products to Eigen, not YNNPACK. On x86 that is faster where their widths are ragged, and
# at sharing one device's work between cores. Wide, even products are slower.
EIGEN_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}

Tree = TypeVar("Tree")


def prepare(count: int | None = None, exactly: bool = False) -> None:
    """Make each usable core a device, and at least `count`, unless that is settled already.

    A device a core is far faster than XLA's own threads, and it is the multi-GPU code as well.
    The number cannot change later, so a call that uses few must leave the rest for the next.
    """
    if count is not None and not 1 <= count <= MAX_DEVICES:
        raise UserError(f"the number of devices must be 1 to {MAX_DEVICES}, not {count}")
    compile_cache.enable()
    chosen_by_flag = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not chosen_by_flag:
        from joblib import cpu_count  # Respects affinity and quota.

        wanted = count if count and exactly else max(count or 1, cpu_count())
        with suppress(RuntimeError):  # JAX has started, so its devices stay as they are.
            jax.config.update("jax_num_cpu_devices", wanted)


def local_devices(count: int | None = None) -> list[Any]:
    """This host's devices, or the first `count` of them."""
    prepare(count)
    found = jax.local_devices()
    if count is not None and count > len(found):
        raise UserError(f"{count} devices were asked for, and JAX has {len(found)}: ask for fewer")
    return list(found[:count])


def local_mesh(examples: int, count: int | None = None) -> Mesh:
    """The devices of this host that `examples` at once can keep busy."""
    found = local_devices(count)
    return Mesh(found[: _useful(len(found), examples)], (AXIS,))


def global_mesh(examples: int, count: int | None = None) -> Mesh:
    """Likewise on all hosts, with as many devices on each."""
    per_host = _useful(len(local_devices(count)), math.ceil(examples / jax.process_count()))
    hosts = range(jax.process_count())
    return Mesh([each for host in hosts for each in jax.local_devices(host)[:per_host]], (AXIS,))


def on_cpu(mesh: Mesh) -> bool:
    return bool(mesh.devices.flat[0].platform == "cpu")


@cache
def jit_for(mesh: Mesh, function: Callable[..., Any], eigen: bool = False, **arguments: Any) -> Any:
    """`jax.jit`, with the compiler's options that suit `mesh`."""
    options = CPU_COMPILER_OPTIONS if on_cpu(mesh) else {}
    if on_cpu(mesh) and eigen and platform.machine() in ("x86_64", "AMD64"):
        options = options | EIGEN_OPTIONS
    known = {name: value for name, value in options.items() if _is_known(name, value)}
    return jax.jit(function, compiler_options=known or None, **arguments)


@cache
def _is_known(option: str, value: Any) -> bool:
    """A new XLA may remove such an option. That may cost speed, but must not stop a run."""
    try:
        jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def free_memory(mesh: Mesh) -> int:
    """The bytes that each device can still allocate. CPU devices share their host's."""
    if on_cpu(mesh):
        return free_host_memory() // len(mesh.local_devices)
    statistics = mesh.local_devices[0].memory_stats()
    return int(statistics["bytes_limit"] - statistics["bytes_in_use"])


def free_host_memory() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as limit:  # noqa: PTH123
        free = min(free, int(limit.read()) - psutil.Process().memory_info().rss)  # A container's.
    return free


def replicate(mesh: Mesh, tree: Tree) -> Tree:
    """A copy on every device of NumPy arrays that all hosts hold alike."""
    sharding = NamedSharding(mesh, EVERYWHERE)

    def place(value: Any) -> Array:
        array = np.asarray(value)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    placed: Tree = jax.tree.map(place, tree)
    return placed


def distribute(mesh: Mesh, examples: int, share: Callable[[Any, slice], Any]) -> Array:
    """An array [batches, examples, ...] of which `share(device, columns)` makes each local part."""
    per_device, order = examples // mesh.size, list(mesh.devices.flat)
    starts = {order.index(device) * per_device: device for device in mesh.local_devices}
    parts = {at: share(device, slice(at, at + per_device)) for at, device in starts.items()}
    batches, _, *others = parts[min(parts)].shape
    shape, sharding = (batches, examples, *others), NamedSharding(mesh, BY_EXAMPLE)

    def part(index: Any) -> Any:
        return parts[index[1].start or 0]

    return jax.make_array_from_callback(shape, sharding, part)  # One transfer for all devices.


def _useful(devices: int, examples: int) -> int:
    """The fewest devices that get no more examples each than all of them would."""
    return math.ceil(examples / math.ceil(examples / devices))
