"""Several processes that train one model. With just one, all of this is immediate."""

import io
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

from densenet_jax import devices as local
from densenet_jax.errors import UserError

Arrays = dict[str, np.ndarray]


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
    local.prepare(devices)
    if coordinator is None and hosts is None and host_index is None:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise UserError(
                f"JAX found no cluster ({error}): give --coordinator, --hosts and --host-index"
            ) from error
        return
    if coordinator is None or hosts is None or host_index is None:
        raise UserError("--coordinator, --hosts and --host-index go together: give all three")
    if not 0 <= host_index < hosts:
        raise UserError(f"the host index must be 0 to {hosts - 1}, not {host_index}")
    address, _, port = coordinator.rpartition(":")
    if not (address and port.isdecimal()):
        raise UserError(f"the coordinator must be ADDRESS:PORT, not {coordinator!r}")
    jax.distributed.initialize(
        coordinator,
        hosts,
        host_index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,  # The default listens on every interface.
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
