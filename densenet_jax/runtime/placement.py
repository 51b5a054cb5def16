"""Choosing the devices of a training run, so that it fits in their memory."""

from jax.sharding import Mesh

from densenet_jax.architectures import Architecture
from densenet_jax.errors import UserError
from densenet_jax.nn.computing import Formulation, Precision
from densenet_jax.nn.initialization import Shape
from densenet_jax.nn.outline import outline
from densenet_jax.runtime.devices import free_memory, global_mesh
from densenet_jax.runtime.memory import training_memory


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
    """Choose the devices, and estimate the bytes that each needs. Refuse a run that cannot fit."""
    mesh = global_mesh(batch_size, devices)
    stages = outline(design, input_shape, outputs)
    examples = 1 if freeze_body else -(-batch_size // mesh.size)
    needed = training_memory(design, stages, examples, formulation, precision)
    if needed > (free := free_memory(mesh)):
        local = len(mesh.local_devices)
        raise UserError(
            f"training a {design} at batch {batch_size} needs about {local * needed / 1e9:,.1f} GB "
            f"of memory, and {local * free / 1e9:,.1f} GB is free: reduce the batch size, the "
            "input size, or the model's depth or width"
        )
    return mesh, needed
