"""Several processes that train one model. With just one, all of this is immediate."""

import io
import ipaddress
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils

from densenet_jax.errors import UserError, require_counts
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

    Give all of `coordinator` ("ADDRESS:PORT" of host 0), `hosts` and `host_index`, or none of them
    for JAX to detect Slurm, Open MPI or a TPU pod.
    """
    local.prepare(devices, exactly=True)
    # JAX's own service would swallow SIGTERM until a loop of its kind asks about it.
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
    """JAX would crash on an address that it cannot use, or wait minutes for the other hosts."""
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


def alone() -> bool:
    return bool(jax.process_count() == 1)


def is_leader() -> bool:
    """Whether this is the host that reads and writes the run's files."""
    return jax.process_index() == 0


def gather(value: np.ndarray | Sequence[float]) -> np.ndarray:
    """Every host's `value`, as [hosts, ...]. All hosts must call it."""
    if alone():
        return np.asarray(value)[None]
    return np.asarray(multihost_utils.process_allgather(np.asarray(value)))


@contextmanager
def together() -> Iterator[None]:
    """A mistake on one host, such as a missing file, stops the others, which would wait for it."""
    try:
        yield
    except UserError:
        gather([True])
        raise
    if (failed := gather([False])).any():
        raise UserError(f"host {failed.argmax()} cannot start: mend what it reports")


def shared_out(rows: int, compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`compute(range(rows))`, of which each host works out a part."""
    hosts = jax.process_count()
    padded = np.minimum(np.arange(rows + -rows % hosts), rows - 1)
    parts = gather(compute(padded.reshape(hosts, -1)[jax.process_index()]))
    return parts.reshape(-1, *parts.shape[2:])[:rows]


def on_leader(action: Callable[[], Arrays | None]) -> Arrays:
    """Run `action` on the leader alone. Every host gets its arrays, or raises its UserError."""
    if alone():
        return action() or {}
    message = io.BytesIO()
    if is_leader():
        try:
            np.savez(message, allow_pickle=False, **(action() or {}))
        except UserError as error:
            np.savez(message, refusal=str(error))
    content = np.frombuffer(message.getvalue(), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(content))))
    content = multihost_utils.broadcast_one_to_all(np.resize(content, size))
    arrays = dict(np.load(io.BytesIO(content.astype(np.uint8).tobytes())))
    if "refusal" in arrays:
        raise UserError(str(arrays["refusal"]))
    return arrays
