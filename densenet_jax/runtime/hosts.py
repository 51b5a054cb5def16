"""Training one model in several processes, which are called hosts.

Unless its docstring says otherwise, every host must call a function at the same point of its run.
A process that runs alone can call them all too, and then waits for nobody.
"""

import io
import ipaddress
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec

from densenet_jax.errors import UserError, require_counts
from densenet_jax.runtime import compile_cache
from densenet_jax.runtime import devices as local

Arrays = dict[str, np.ndarray]
BIND_VARIABLE = "JAX_COORDINATOR_BIND_ADDRESS"


def join_hosts(
    coordinator: str | None = None,
    hosts: int | None = None,
    host_index: int | None = None,
    devices: int | None = None,
) -> None:
    """Join a run on several hosts, before anything else uses JAX.

    Give all of the first three arguments, or none of them to let JAX detect Slurm, Open MPI or a
    TPU pod.

    Args:
        coordinator: Where host 0 listens, as "ADDRESS:PORT".
        hosts: The number of hosts.
        host_index: This host's number, from 0.
        devices: The number of CPU devices on this host. The default is one for each usable core.
    """
    local.prepare(devices, exactly=True)
    # JAX's preemption service would catch SIGTERM, and our own handler would never see it.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator is None and hosts is None and host_index is None:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise UserError(
                f"JAX found no cluster ({error}): give --coordinator, --hosts and --host-index"
            ) from error
    elif coordinator is None or hosts is None or host_index is None:
        raise UserError("--coordinator, --hosts and --host-index go together: give all three")
    else:
        _join_at(coordinator, hosts, host_index)
    counts = Counter(each.process_index for each in jax.devices()).values()
    if min(counts) != max(counts):
        raise UserError(
            f"the hosts have {min(counts)} to {max(counts)} devices, and need as many each: give "
            f"--devices {min(counts)} on CPUs, or set CUDA_VISIBLE_DEVICES"
        )
    # `gather` and `on_leader` have connections of their own, with the time limit that `connect`
    # describes. Open them now, because one host may take much longer than another to load its data.
    _meet()


def _join_at(coordinator: str, hosts: int, host_index: int) -> None:
    require_counts(hosts=[hosts])
    if not 0 <= host_index < hosts:
        raise UserError(f"the host index must be 0 to {hosts - 1}, not {host_index}")
    address, _, port = coordinator.rpartition(":")
    if not (address and port.isdecimal() and 0 < int(port) < 2**16):
        raise UserError(f"the coordinator must be ADDRESS:PORT, not {coordinator!r}")
    if host_index == 0 and BIND_VARIABLE not in os.environ:
        _require_own_address(address.strip("[]"), int(port))
    jax.distributed.initialize(
        coordinator,
        hosts,
        host_index,
        cluster_detection_method="deactivate",
        # The service asks for no password, and JAX's default is to listen on every interface.
        coordinator_bind_address=os.environ.get(BIND_VARIABLE, coordinator),
    )


def _require_own_address(address: str, port: int) -> None:
    """Refuse an address on which JAX would crash, or wait minutes for hosts that cannot come."""
    try:
        family, *_, found = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        socket.create_server((found[0], port), family=family).close()
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"host 0 cannot listen at {address}:{port} ({error}): give an address of its own and "
            f"a free port, or name them in {BIND_VARIABLE}"
        ) from error
    if ipaddress.ip_address(found[0]).is_loopback and address not in (found[0], "localhost"):
        raise UserError(
            f"on host 0, {address} means {found[0]}, which no other host can reach: "
            "give its address on the network, or localhost for processes of one machine"
        )


def connect(mesh: Mesh) -> None:
    """Connect the devices of `mesh`. Call this before compiling any program that spans them.

    CPU devices connect when they first exchange an array, and give up if the others do not come
    within 30 seconds. JAX lets only host 0 write the compile cache, so in a repeated run host 0
    would be ready minutes before the rest. A trivial sum makes the connections while the hosts are
    still level, and after that they wait for each other patiently.

    Args:
        mesh: The devices, on all hosts, that will share each batch.
    """
    if alone():
        return
    _meet()

    def add_up() -> jax.Array:
        total: jax.Array = lax.psum(lax.axis_index(mesh.axis_names), mesh.axis_names)
        return total

    program = jax.shard_map(add_up, mesh=mesh, in_specs=(), out_specs=PartitionSpec())
    jax.jit(program)().block_until_ready()


def _meet() -> None:
    """Wait for all hosts, and see to it that GPU hosts will all compile the same programs."""
    # XLA divides the tuning of a program's GPU kernels between the hosts, and each waits for the
    # others' results. A host that found the program in its cache would never send any.
    if not alone() and jax.default_backend() == "gpu":
        compile_cache.disable()
    gather([True])


def alone() -> bool:
    """Tell whether this is the only host. A host may ask at any time.

    Returns:
        False if other hosts take part in the run.
    """
    return bool(jax.process_count() == 1)


def is_leader() -> bool:
    """Tell whether this host reads and writes the run's files. A host may ask at any time.

    Returns:
        True on host 0.
    """
    return jax.process_index() == 0


def gather(value: np.ndarray | Sequence[float]) -> np.ndarray:
    """Collect one value from each host.

    Args:
        value: This host's value. Its shape and type must be the same on all hosts.

    Returns:
        The values [hosts, ...], in the order of the hosts.
    """
    if alone():
        return np.asarray(value)[None]
    return np.asarray(multihost_utils.process_allgather(np.asarray(value)))


@contextmanager
def fail_together() -> Iterator[None]:
    """Raise a `UserError` on every host if the block raises one on any, as for a missing file.

    Otherwise the other hosts would go on, and wait in vain for the one that failed.

    Yields:
        Nothing. The block itself must not wait for other hosts.
    """
    try:
        yield
    except UserError:
        gather([True])
        raise
    if (failed := gather([False])).any():
        raise UserError(f"host {failed.argmax()} cannot start: mend what it reports")


def share_out(rows: int, compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Divide the work on `rows` rows between the hosts, and give each host all of the results.

    Args:
        rows: The number of rows.
        compute: A function from some row numbers [n] to their results [n, ...].

    Returns:
        The results [rows, ...], in order.
    """
    hosts = jax.process_count()
    # The parts must have one length, so the last row is repeated to fill them.
    padded = np.minimum(np.arange(rows + -rows % hosts), rows - 1)
    parts = gather(compute(padded.reshape(hosts, -1)[jax.process_index()]))
    return parts.reshape(-1, *parts.shape[2:])[:rows]


def on_leader(action: Callable[[], Arrays | None]) -> Arrays:
    """Run `action` on the leader only. If it raises a `UserError`, every host raises it.

    Args:
        action: A function that returns named arrays of numbers or text, or nothing.

    Returns:
        Those arrays, on every host. The dictionary is empty if `action` returned nothing.
    """
    if alone():
        return action() or {}
    message = io.BytesIO()
    if is_leader():
        try:
            results: dict[str, Any] = action() or {}
        except UserError as error:
            results = {"refusal": str(error)}
        np.savez(message, **results)
    content = np.frombuffer(message.getvalue(), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(content))))
    content = multihost_utils.broadcast_one_to_all(np.resize(content, size))
    arrays = dict(np.load(io.BytesIO(content.astype(np.uint8).tobytes())))
    if "refusal" in arrays:
        raise UserError(str(arrays["refusal"]))
    return arrays
