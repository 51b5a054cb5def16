"""Estimating the memory that a network needs, and how many CPU devices that leaves room for.

The estimates follow from a network's outline, so they need neither JAX nor compiling.
docs/memory.md compares them with measured peaks, and `python -m benchmarks.memory` repeats that.
"""

import math
from collections.abc import Mapping

from densenet_jax.architectures import Architecture, DenseNetArchitecture
from densenet_jax.errors import UserError
from densenet_jax.nn.computing import Formulation, Precision
from densenet_jax.nn.outline import Stage

FLOAT_BYTES = 4
MAX_CHANNELS = 1 << 17
# A device holds the weights, up to two slots of the optimiser, the gradient before and after its
# sum over the devices, and the kernels in the form that the convolutions take.
DEVICE_COPIES_OF_WEIGHTS = 6
# The host holds the initial weights. It also fetches the weights and the slots for a checkpoint,
# and copies them again when it changes their layout. This number fits the measured peaks.
HOST_COPIES_OF_WEIGHTS = 8
# A dispatch takes several batches, and the next ones are loaded while it runs.
COPIES_OF_INPUTS = 8
# What compiling may take. Further CPU devices leave that much free where they can.
COMPILER_BYTES = 2 << 30


def training_memory(
    architecture: Architecture,
    stages: list[Stage],
    examples: int,
    formulation: Formulation = "fast",
    precision: Precision = "float32",
    for_cpu: bool = True,
) -> int:
    """Estimate the memory that one device needs for a training step.

    Args:
        architecture: The network.
        stages: Its outline.
        examples: The device's share of the batch.
        formulation: How the network is computed.
        precision: With "bfloat16", the stored maps take half the room.
        for_cpu: Whether the device is a CPU, which needs room for its own convolutions.

    Returns:
        The number of bytes.

    Raises:
        UserError: A layer is so wide that compiling it would be hopeless.
    """
    _require_narrow_layers(stages)
    kernels = [(stage.pixels, kernel) for stage in stages for kernel in stage.kernels]
    outputs = sum(pixels * kernel[-1] for pixels, kernel in kernels)
    inputs = sum(pixels * kernel[-2] for pixels, kernel in kernels)
    stem = _count_stem_values(stages)
    # Every layer's output is kept for the backward pass. What else is kept depends on the network.
    if formulation == "standard":
        # Each layer's input before and after it is normalised, and after ReLU.
        others = 3 * inputs + 6 * stem
    elif isinstance(architecture, DenseNetArchitecture):
        # The gradient of the largest block, which exists twice while a transition hands it over.
        others = 2 * max(math.prod(stage.shape) for stage in stages) + stem
    else:
        others = 2 * inputs
    maps = (outputs + others) * (2 if precision == "bfloat16" else FLOAT_BYTES)
    maps += FLOAT_BYTES * _count_input_values(architecture, stages)
    tile = _tile_memory(architecture, stages, formulation) if for_cpu else 0
    return DEVICE_COPIES_OF_WEIGHTS * _weights_memory(stages) + examples * maps + tile


def host_memory(architecture: Architecture, stages: list[Stage], examples: int) -> int:
    """Estimate the memory that a host needs for training, beside its devices and the data set.

    Args:
        architecture: The network.
        stages: Its outline.
        examples: The host's share of the batch.

    Returns:
        The number of bytes.
    """
    batch = examples * FLOAT_BYTES * _count_input_values(architecture, stages)
    return HOST_COPIES_OF_WEIGHTS * _weights_memory(stages) + COPIES_OF_INPUTS * batch


def inference_memory(
    architecture: Architecture,
    stages: list[Stage],
    examples: int,
    formulation: Formulation,
    for_cpu: bool,
) -> int:
    """Estimate the memory that one device needs for a forward pass, apart from the weights.

    Args:
        architecture: The network.
        stages: Its outline.
        examples: The device's share of the batch.
        formulation: How the network is computed.
        for_cpu: Whether the device is a CPU, which needs room for its own convolutions.

    Returns:
        The number of bytes.
    """
    # Nothing is kept for later, so the peak is at the largest layer. It has its input, its
    # activation, its output, and a copy of one of them in another layout.
    largest = max(
        max(math.prod(stage.shape), stage.pixels * max(kernel[-2:]))
        for stage in stages
        for kernel in stage.kernels
    )
    values = 4 * largest + _count_input_values(architecture, stages)
    tile = _tile_memory(architecture, stages, formulation) if for_cpu else 0
    return examples * values * FLOAT_BYTES + tile


def choose_device_count(needs: Mapping[int, int], free: int, requested: bool = False) -> int:
    """Choose how many CPU devices to use. They share one memory, and each needs some of its own.

    More devices only add speed, so they must never be the reason that a run dies. The estimates
    are rough and the compiler needs room too. Further devices therefore get only a part of what a
    single device would leave free.

    Args:
        needs: For each possible number of devices, the bytes that all of them need together. The
            number 1 must be among them.
        free: The bytes that are free.
        requested: Whether the user asked for the largest number. It is then taken if its estimate
            fits at all.

    Returns:
        The largest number for which there is room, or 1 if there is room for none.
    """
    if requested and needs[max(needs)] <= free:
        return max(needs)
    spare = free - needs[1]
    allowed = needs[1] + max(spare // 8, (spare - COMPILER_BYTES) // 2)
    return max((count for count, needed in needs.items() if needed <= allowed), default=1)


def _require_narrow_layers(stages: list[Stage]) -> None:
    kernels = [kernel for stage in stages for kernel in stage.kernels]
    widths = [max(math.prod(kernel[:-2]), kernel[-2]) for kernel in kernels if len(kernel) > 2]
    if max(*widths, *(kernel[-1] for kernel in kernels)) > MAX_CHANNELS:
        raise UserError(
            f"a layer would be past the limit of {MAX_CHANNELS:,} channels, outputs or kernel "
            "taps: choose a smaller model"
        )


def _weights_memory(stages: list[Stage]) -> int:
    return FLOAT_BYTES * sum(stage.parameters for stage in stages)


def _count_stem_values(stages: list[Stage]) -> int:
    """Count the outputs of the stem's convolution for one example, before any pooling."""
    return stages[0].pixels * stages[0].shape[-1]


def _count_input_values(architecture: Architecture, stages: list[Stage]) -> int:
    """Count the values of one example. The ImageNet stem has halved each of its sides."""
    *window, channels, _ = stages[0].kernels[0]
    halved = isinstance(architecture, DenseNetArchitecture) and architecture.stem == "imagenet"
    return stages[0].pixels * channels * (1 << len(window) if halved else 1)


def _tile_memory(architecture: Architecture, stages: list[Stage], formulation: Formulation) -> int:
    """Estimate what a CPU needs to take one example through one fast dense layer.

    It holds the layer's outputs once for each tap of the kernel, and a few copies of its inputs.
    That is little beside a batch of small examples, but most of the memory for one large example.
    """
    if formulation == "standard" or not isinstance(architecture, DenseNetArchitecture):
        return 0
    largest = 0
    for stage in stages[1:-1]:
        for *window, inputs, outputs in stage.kernels:
            products = math.prod(window) * outputs
            if len(window) > 1 and window[0] == 3 and stage.shape[0] % 4 == 0:
                products //= 2  # Winograd's method applies.
            largest = max(largest, stage.pixels * (products + 4 * inputs))
    return FLOAT_BYTES * largest
