"""How much memory a network needs to train, from its outline."""

import math

from densenet_jax.architectures import Architecture, DenseNetArchitecture
from densenet_jax.errors import UserError
from densenet_jax.nn.computing import Formulation, Precision
from densenet_jax.nn.outline import Stage

# Weights, gradients, up to two optimiser slots, and the kernels as the convolutions arrange them.
COPIES_OF_WEIGHTS = 8
MAX_CHANNELS = 1 << 17


def training_memory(
    architecture: Architecture,
    stages: list[Stage],
    examples: int,
    formulation: Formulation = "fast",
    precision: Precision = "float32",
) -> int:
    """An estimate of the bytes that one device needs for a training step on `examples`."""
    kernels = [(stage.pixels, kernel) for stage in stages for kernel in stage.kernels]
    convolutions = [kernel for _, kernel in kernels if len(kernel) > 2]
    widths = [max(math.prod(kernel[:-2]), kernel[-2]) for kernel in convolutions]
    if max(*widths, *(kernel[-1] for _, kernel in kernels)) > MAX_CHANNELS:
        raise UserError(
            f"a layer would be past the limit of {MAX_CHANNELS:,} channels, outputs or kernel "
            "taps: choose a smaller model"
        )
    values = sum(pixels * kernel[-1] for pixels, kernel in kernels)
    if isinstance(architecture, DenseNetArchitecture) and formulation == "fast":
        # Every map once, and the gradient of the largest block, twice while it changes hands.
        values += 2 * max(math.prod(stage.shape) for stage in stages)
    else:
        values += 2 * sum(pixels * kernel[-2] for pixels, kernel in kernels)
    weights = COPIES_OF_WEIGHTS * 4 * sum(stage.parameters for stage in stages)
    return weights + examples * values * (2 if precision == "bfloat16" else 4)
