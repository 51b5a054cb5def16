"""What a network costs, stage by stage: worked out from shapes, with nothing allocated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from densenet_jax.architectures import Architecture, DenseNetArchitecture
from densenet_jax.errors import UserError
from densenet_jax.initialization import Shape
from densenet_jax.networks import Formulation, Precision, variable_shapes

# Weights, gradients, up to two optimiser slots, and the kernels as the convolutions arrange them.
COPIES_OF_WEIGHTS = 8
MAX_CHANNELS = 1 << 17


@dataclass(frozen=True)
class Stage:
    """Counts are for one example."""

    name: str
    shape: Shape  # Of its output: [*spatial, channels].
    parameters: int
    flops: int  # Of a forward pass's convolutions and dense layers; a multiply-add is two.
    values_read: int  # By all of those layers together.
    values_made: int


def stages(architecture: Architecture, input_shape: Shape, outputs: int) -> list[Stage]:
    architecture.check_input(input_shape)
    if max(widest_layer(architecture, input_shape), input_shape[-1], outputs) > MAX_CHANNELS:
        raise UserError(
            f"a layer would be past the limit of {MAX_CHANNELS:,} channels, outputs or kernel "
            "taps: choose a smaller model"
        )
    params = variable_shapes(architecture, input_shape, outputs)["params"]
    layers = {name: list(group) for name, group in groupby(sorted(params), _stage_of)}
    layers["head"] += layers.pop("final")
    found, channels = [], input_shape[-1]
    for name, working, leaving in _sizes(architecture, input_shape[:-1]):
        own = {layer: params[layer] for layer in layers[name]}
        kernels = {layer: own[layer]["kernel"].shape for layer in own if "kernel" in own[layer]}
        widths = [shape[-1] for layer, shape in kernels.items() if "bottleneck" not in layer]
        channels = channels + sum(widths) if name.startswith("block") else widths[-1]
        pixels = math.prod(working)
        found.append(
            Stage(
                name,
                (*leaving, channels),
                parameters=sum(each.size for layer in own.values() for each in layer.values()),
                flops=2 * pixels * sum(map(math.prod, kernels.values())),
                values_read=pixels * sum(shape[-2] for shape in kernels.values()),
                values_made=pixels * sum(shape[-1] for shape in kernels.values()),
            )
        )
    return found


def widest_layer(architecture: Architecture, input_shape: Shape) -> int:
    """A bound on the channels, units and kernel taps of the layers, found without tracing them."""
    if isinstance(architecture, DenseNetArchitecture):
        added = architecture.growth_rate * sum(architecture.blocks)
    else:
        added = 64 * architecture.width
    taps: int = architecture.kernel_size ** (len(input_shape) - 1)
    return max(architecture.stem_channels + added, taps, *architecture.head_units)


def training_memory(
    architecture: Architecture,
    stages: list[Stage],
    examples: int,
    formulation: Formulation = "fast",
    precision: Precision = "float32",
) -> int:
    """An estimate of the bytes that one device needs for a training step on `examples`."""
    made = sum(stage.values_made for stage in stages)
    if isinstance(architecture, DenseNetArchitecture) and formulation == "fast":
        # Every map once, and the gradient of the largest block, twice while it changes hands.
        values = made + 2 * max(math.prod(stage.shape) for stage in stages)
    else:
        values = made + 2 * sum(stage.values_read for stage in stages)
    weights = COPIES_OF_WEIGHTS * 4 * sum(stage.parameters for stage in stages)
    return weights + examples * values * (2 if precision == "bfloat16" else 4)


def _stage_of(layer: str) -> str:
    return layer.partition("_")[0]


def _sizes(architecture: Architecture, sides: Shape) -> Iterator[tuple[str, Shape, Shape]]:
    """Each stage's name, the size of its convolutions' outputs, and the size that it passes on."""

    def strided(sides: Shape) -> Shape:
        return tuple(math.ceil(side / 2) for side in sides)

    if isinstance(architecture, DenseNetArchitecture):
        working = strided(sides) if architecture.stem == "imagenet" else sides
        sides = strided(working) if architecture.stem == "imagenet" else sides
        yield "stem", working, sides
        for block in range(1, len(architecture.blocks)):
            yield f"block{block}", sides, sides
            yield f"transition{block}", sides, (sides := tuple(side // 2 for side in sides))
        yield f"block{len(architecture.blocks)}", sides, sides
    else:
        yield "stem", sides, sides
        for group in (1, 2, 3):
            sides = strided(sides) if group > 1 else sides
            yield f"group{group}", sides, sides
    yield "head", (), ()
