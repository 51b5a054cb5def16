"""Choosing the devices that share a batch, compiling for them, and putting arrays on them."""

import ctypes
import math
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from densenet_jax.errors import UserError
from densenet_jax.runtime import compile_cache

AXIS = "devices"  # The name of a mesh's only axis.
MAX_DEVICES = 1024
EVERYWHERE = PartitionSpec()  # Every device holds the whole array.
BY_EXAMPLE = PartitionSpec(None, AXIS)  # The devices divide the examples of [batches, examples].
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")

CPU_COMPILER_OPTIONS = {
    # The default scheduler starts all the work it can at once, and so keeps far more arrays alive.
    # That would pay only if some cores were idle, but each core is a device of its own.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,  # This has no effect on a processor without such vectors.
}
# These options give matrix products to Eigen in place of YNNPACK. On x86, Eigen is faster when the
# widths are not whole numbers of vectors, and when one device's work is spread over several cores.
# It is slower on wide, even products.
EIGEN_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}

Device = Any  # `jax.Device` comes from a compiled module, and mypy cannot use it as a type.
Tree = TypeVar("Tree")


def prepare(count: int | None = None, exactly: bool = False) -> None:
    """Turn on the compile cache, and make each usable core a CPU device.

    A device for each core is far faster than XLA's own threads, and it runs the same code as
    several GPUs do. Nothing changes if JAX has started, or if the user has set the number.

    Args:
        count: The fewest devices to make. There may be more, since the number cannot change later
            and the next call may want all cores.
        exactly: Whether to make no more than `count`.
    """
    if count is not None and not 1 <= count <= MAX_DEVICES:
        raise UserError(f"the number of devices must be 1 to {MAX_DEVICES}, not {count}")
    compile_cache.enable()
    _release_memory_after_compiling()
    chosen_by_flag = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not chosen_by_flag:
        from joblib import cpu_count  # It respects the process's affinity and a container's quota.

        wanted = count if count and exactly else max(count or 1, cpu_count())
        with suppress(RuntimeError):  # JAX has started, so its devices stay as they are.
            jax.config.update("jax_num_cpu_devices", wanted)


@cache
def _release_memory_after_compiling() -> None:
    """Have the memory that the compiler frees returned to the system, from now on.

    Compiling a step leaves hundreds of MB in small free pieces, which glibc keeps. The program's
    large arrays cannot reuse them, so they would add to the peak.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    trim = ctypes.CDLL(None).malloc_trim

    def on_event(event: str, duration_secs: float, **_: str | int) -> None:
        if event == "/jax/core/compile/backend_compile_duration" and duration_secs > 1:
            trim(0)

    jax.monitoring.register_event_duration_secs_listener(on_event)


def local_devices(count: int | None = None) -> list[Device]:
    """List this host's devices.

    Args:
        count: How many to take, or None for all.

    Returns:
        The first `count` devices.
    """
    prepare(count)
    found = jax.local_devices()
    if count is not None and count > len(found):
        raise UserError(f"{count} devices were asked for, and JAX has {len(found)}: ask for fewer")
    return list(found[:count])


def local_mesh(examples: int, count: int | None = None) -> Mesh:
    """Choose the devices of this host that a batch can keep busy.

    Args:
        examples: The size of the batch.
        count: The most devices to take, or None for no limit.

    Returns:
        A mesh of those devices.
    """
    found = local_devices(count)
    return Mesh(found[: _count_useful(len(found), examples)], (AXIS,))


def global_mesh(examples: int, count: int | None = None) -> Mesh:
    """Choose the devices of all hosts that a batch can keep busy.

    Args:
        examples: The size of the batch, over all hosts.
        count: The most devices to take on each host, or None for no limit.

    Returns:
        A mesh with the same number of devices on each host.
    """
    share = math.ceil(examples / jax.process_count())
    return first_devices(_count_useful(len(local_devices(count)), share))


def first_devices(count: int) -> Mesh:
    """Make a mesh of the first few devices of every host.

    Args:
        count: How many devices to take on each host.

    Returns:
        The mesh, in the order of the hosts.
    """
    hosts = range(jax.process_count())
    return Mesh([each for host in hosts for each in jax.local_devices(host)[:count]], (AXIS,))


def on_cpu(mesh: Mesh) -> bool:
    """Tell CPU devices from accelerators.

    Args:
        mesh: Devices of one kind.

    Returns:
        True if they are CPU devices.
    """
    return bool(mesh.devices.flat[0].platform == "cpu")


@cache
def jit_for(mesh: Mesh, function: Callable[..., Any], eigen: bool = False, **arguments: Any) -> Any:
    """Apply `jax.jit` with the compiler's options that suit some devices.

    Args:
        mesh: The devices that the function will run on.
        function: The function to compile.
        eigen: Whether an x86 CPU should use `EIGEN_OPTIONS`.
        **arguments: Further arguments of `jax.jit`. They must be hashable.

    Returns:
        The jitted function. Equal arguments give the same object, so its programs are reused.
    """
    options = CPU_COMPILER_OPTIONS if on_cpu(mesh) else {}
    if on_cpu(mesh) and eigen and platform.machine() in ("x86_64", "AMD64"):
        options = options | EIGEN_OPTIONS
    known = {name: value for name, value in options.items() if _is_known(name, value)}
    return jax.jit(function, compiler_options=known or None, **arguments)


@cache
def _is_known(option: str, value: object) -> bool:
    """Try an option. If a new XLA has removed it, that may cost speed but must not stop a run."""
    try:
        jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def free_memory(mesh: Mesh) -> int | None:
    """Find how much each of this host's devices can still allocate.

    Args:
        mesh: The devices. CPU devices get equal shares of their host's memory.

    Returns:
        The number of bytes, or None for an accelerator that does not report its memory.
    """
    if on_cpu(mesh):
        return _free_host_memory() // len(mesh.local_devices)
    statistics = mesh.local_devices[0].memory_stats() or {}
    if statistics.get("bytes_limit", 0) <= 0:
        return None
    return int(statistics["bytes_limit"] - statistics.get("bytes_in_use", 0))


def _free_host_memory() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    # Outside a container the file is missing, or it holds the word "max".
    with suppress(OSError, ValueError):
        free = min(free, int(CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


def replicate(mesh: Mesh, tree: Tree) -> Tree:
    """Put arrays on every device.

    Args:
        mesh: The devices.
        tree: Arrays that have the same values on all hosts. CPU devices each get a copy of a NumPy
            array, but they share the memory of an array that JAX has allocated.

    Returns:
        The same tree, of JAX arrays that span `mesh`.
    """
    sharding = NamedSharding(mesh, EVERYWHERE)

    def place(value: np.ndarray | Array) -> Array:
        array = np.asarray(value)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    placed: Tree = jax.tree.map(place, tree)
    return placed


def distribute(
    mesh: Mesh, examples: int, share: Callable[[Device, slice], np.ndarray | Array]
) -> Array:
    """Build an array whose examples are divided between the devices.

    Args:
        mesh: The devices.
        examples: The examples in each batch, a multiple of the number of devices.
        share: Takes one of this host's devices and its slice of the examples, and returns its part
            [batches, examples in the slice, ...].

    Returns:
        An array [batches, examples, ...] that spans `mesh`.
    """
    per_device, order = examples // mesh.size, list(mesh.devices.flat)
    starts = {order.index(device) * per_device: device for device in mesh.local_devices}
    parts = {at: share(device, slice(at, at + per_device)) for at, device in starts.items()}
    batches, _, *others = parts[min(parts)].shape
    shape, sharding = (batches, examples, *others), NamedSharding(mesh, BY_EXAMPLE)

    def part(index: tuple[slice, ...] | None) -> np.ndarray | Array:
        assert index is not None
        return parts[index[1].start or 0]

    return jax.make_array_from_callback(shape, sharding, part)  # One transfer serves all devices.


def _count_useful(devices: int, examples: int) -> int:
    """Count the fewest devices that get no more examples each than all of them would."""
    return math.ceil(examples / math.ceil(examples / devices))
