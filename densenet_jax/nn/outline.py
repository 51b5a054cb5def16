"""A network's stages and the shapes of its variables, worked out without JAX.

Tracing the network would give the same shapes, but takes seconds. Every layer checks the shapes of
the variables that it is given, so a difference between this file and a network raises an error.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from densenet_jax.architectures import (
    WIDE_GROUPS,
    Architecture,
    DenseNetArchitecture,
    WideResNetArchitecture,
)
from densenet_jax.nn.initialization import Shape


@dataclass
class Stage:
    """A part of a network: the stem, a block or group, a transition, or the head.

    Attributes:
        name: Such as "stem" or "block2".
        pixels: The number of places in one example at which each of its kernels is applied.
        shape: The shape of its output for one example, [*spatial, channels].
        layers: The shapes of its weights, as {layer: {weight: shape}}, in order of use.
    """

    name: str
    pixels: int
    shape: Shape = ()
    layers: dict[str, dict[str, Shape]] = field(default_factory=dict)

    @property
    def kernels(self) -> list[Shape]:
        """The shapes of its kernels, each [*window, inputs, outputs]."""
        return [layer["kernel"] for layer in self.layers.values() if "kernel" in layer]

    @property
    def parameters(self) -> int:
        """The number of values in its weights."""
        return sum(math.prod(shape) for layer in self.layers.values() for shape in layer.values())

    @property
    def flops(self) -> int:
        """The multiplications and additions that its kernels take in one example's forward pass."""
        return 2 * self.pixels * sum(map(math.prod, self.kernels))

    def add_norm(self, name: str, channels: int) -> None:
        """Add a batch normalisation.

        Args:
            name: The layer's name, without "_norm".
            channels: The number of channels that it normalises.
        """
        self.layers[f"{name}_norm"] = {"scale": (channels,), "shift": (channels,)}

    def add_conv(self, name: str, kernel: Shape) -> None:
        """Add a convolution.

        Args:
            name: The layer's name, without "_conv".
            kernel: Its kernel's shape, [*window, inputs, outputs].
        """
        self.layers[f"{name}_conv"] = {"kernel": kernel}

    def add_unit(self, name: str, kernel: Shape) -> None:
        """Add a batch normalisation and the convolution that reads it.

        Args:
            name: The start of both layers' names.
            kernel: The kernel's shape, [*window, inputs, outputs].
        """
        self.add_norm(name, kernel[-2])
        self.add_conv(name, kernel)


def outline(design: Architecture, input_shape: Shape, outputs: int) -> list[Stage]:
    """List the stages of a network.

    Args:
        design: The network's description.
        input_shape: One example's shape, [*spatial, channels].
        outputs: The number of logits or values for each example.

    Returns:
        The stages, from the stem to the head. The head includes the last normalisation.
    """
    design.check_input(input_shape)
    stem = _outline_stem(design, input_shape)
    if isinstance(design, DenseNetArchitecture):
        body = [stem, *_outline_dense_blocks(design, stem.shape)]
    else:
        body = [stem, *_outline_wide_groups(design, stem.shape)]
    return [*body, _outline_head(design, body[-1].shape, outputs)]


def _outline_stem(design: Architecture, shape: Shape) -> Stage:
    sides, channels = shape[:-1], design.stem_channels
    large = isinstance(design, DenseNetArchitecture) and design.stem == "imagenet"
    sides = _apply_stride(sides, 2) if large else sides
    stage = Stage("stem", math.prod(sides), (*_apply_stride(sides, 2 if large else 1), channels))
    stage.add_conv(
        "stem", (*(7 if large else design.kernel_size,) * len(sides), shape[-1], channels)
    )
    if large:
        stage.add_norm("stem", channels)
    return stage


def _outline_dense_blocks(design: DenseNetArchitecture, shape: Shape) -> Iterator[Stage]:
    sides, channels, growth = shape[:-1], shape[-1], design.growth_rate
    point, window = (1,) * len(sides), (design.kernel_size,) * len(sides)
    for block, layers in enumerate(design.blocks, 1):
        stage = Stage(f"block{block}", math.prod(sides), (*sides, channels + layers * growth))
        for layer in range(1, layers + 1):
            name, inputs = f"block{block}_layer{layer}", channels
            if design.bottleneck:
                inputs = design.bottleneck_channels
                stage.add_unit(f"{name}_bottleneck", (*point, channels, inputs))
            stage.add_unit(name, (*window, inputs, growth))
            channels += growth
        yield stage
        if block < len(design.blocks):
            sides, kept = tuple(side // 2 for side in sides), design.transition_channels(channels)
            stage = Stage(f"transition{block}", stage.pixels, (*sides, kept))
            stage.add_unit(stage.name, (*point, channels, kept))
            channels = kept
            yield stage


def _outline_wide_groups(design: WideResNetArchitecture, shape: Shape) -> Iterator[Stage]:
    sides, inputs = shape[:-1], shape[-1]
    point, window = (1,) * len(sides), (design.kernel_size,) * len(sides)
    for group, (narrow, stride) in enumerate(WIDE_GROUPS, 1):
        sides, channels = _apply_stride(sides, stride), narrow * design.width
        stage = Stage(f"group{group}", math.prod(sides), (*sides, channels))
        if stride > 1 or inputs != channels:
            stage.add_conv(f"group{group}_block1_shortcut", (*point, inputs, channels))
        for block in range(1, design.blocks_per_group + 1):
            stage.add_unit(f"group{group}_block{block}_first", (*window, inputs, channels))
            stage.add_unit(f"group{group}_block{block}_second", (*window, channels, channels))
            inputs = channels
        yield stage


def _outline_head(design: Architecture, shape: Shape, outputs: int) -> Stage:
    stage = Stage("head", 1, (outputs,))
    stage.add_norm("final", shape[-1])
    features = math.prod(shape) if design.pooling == "flatten" else shape[-1]
    for number, kernel in enumerate(pairwise((features, *design.head_units, outputs)), 1):
        name = f"head_hidden{number}" if number <= len(design.head_units) else "head_output"
        stage.layers[name] = {"kernel": kernel, "bias": kernel[1:]}
    return stage


def _apply_stride(sides: Shape, stride: int) -> Shape:
    return tuple(-(-side // stride) for side in sides)
