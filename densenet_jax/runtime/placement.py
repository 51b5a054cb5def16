"""Choosing the devices of a training run, so that it fits in their memory."""

import math

import jax
from jax.sharding import Mesh

from densenet_jax.architectures import Architecture
from densenet_jax.errors import UserError
from densenet_jax.nn.computing import Formulation, Precision
from densenet_jax.nn.initialization import Shape
from densenet_jax.nn.outline import outline
from densenet_jax.runtime import hosts
from densenet_jax.runtime.devices import first_devices, free_memory, global_mesh, on_cpu
from densenet_jax.runtime.memory import choose_device_count, host_memory, training_memory


def place_training(
    design: Architecture,
    input_shape: Shape,
    outputs: int,
    batch_size: int,
    *,
    devices: int | None,
    formulation: Formulation,
    precision: Precision,
    freeze_body: bool,
) -> tuple[Mesh, int]:
    """Choose the devices of a run, or refuse a run that cannot fit.

    Each accelerator brings its own memory, so a run takes all that its batch can keep busy. CPU
    devices share the host's memory and each holds a copy of the model, so a run takes only as many
    as there is room for. This function waits for no other host: call `agree_on_mesh` afterwards.

    Args:
        design: The network.
        input_shape: One example's [*spatial, channels].
        outputs: The network's number of outputs.
        batch_size: The examples in a step, over all hosts and devices.
        devices: The most devices to use on each host, or None for no limit.
        formulation: How the network is computed.
        precision: The precision of its maps.
        freeze_body: Whether only the head is trained.

    Returns:
        The devices, and an estimate of the bytes that each of them needs.

    Raises:
        UserError: The run fits on no number of devices.
    """
    mesh, stages = global_mesh(batch_size, devices), outline(design, input_shape, outputs)
    most, for_cpu = len(mesh.local_devices), on_cpu(mesh)

    def share(count: int) -> int:
        return math.ceil(batch_size / (count * int(jax.process_count())))

    def on_each(count: int) -> int:
        examples = 1 if freeze_body else share(count)  # A frozen body keeps no maps.
        return training_memory(design, stages, examples, formulation, precision, for_cpu)

    free = free_memory(first_devices(1))
    if for_cpu and free is not None:
        # Of the numbers that give each device the same share, only the smallest is worth having.
        counts = {share(count): count for count in range(most, 0, -1)}.values()
        on_host = host_memory(design, stages, share(1))
        needs = {count: on_host + count * on_each(count) for count in counts}
        count = choose_device_count(needs, free, requested=devices is not None)
        needed, where = needs[count], ""
    else:
        count, needed, where = most, on_each(most), " on each device"
    if free is not None and needed > free:
        raise UserError(
            f"training a {design} at batch {batch_size} needs about {needed / 1e9:,.1f} GB of "
            f"memory{where}, and {free / 1e9:,.1f} GB is free: reduce the batch size, the input "
            "size, or the model's depth or width"
        )
    return first_devices(count), on_each(count)


def agree_on_mesh(mesh: Mesh) -> Mesh:
    """Settle on as many devices on each host as the host with the least room has chosen.

    Every host must call this at the same point of its run.

    Args:
        mesh: This host's result of `place_training`.

    Returns:
        The same devices on all hosts.
    """
    return first_devices(int(hosts.gather([len(mesh.local_devices)]).min()))
