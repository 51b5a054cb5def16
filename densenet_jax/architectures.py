"""Frozen, validated descriptions of networks, and the table of named models.

A description leaves out what the data decides: the number of spatial axes, of input channels and
of outputs.
"""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import InitVar, dataclass
from typing import Any, Literal, get_args

from densenet_jax.errors import (
    UserError,
    in_words,
    require_counts,
)
from densenet_jax.options import (
    COUNTS,
    SHARE,
    SWITCH,
    check_options,
    declare,
    number,
    one_of,
    to_python,
    whole_number,
)

MAX_LAYERS = 2000
DROPOUT_FIELDS = ("dropout", "input_dropout", "head_dropout")
BOTTLENECK_WIDTH = 4  # A bottleneck has this many times as many channels as the growth rate.
# Each group of a Wide ResNet: its channels at a width of 1, and the stride of its first block.
WIDE_GROUPS = ((16, 1), (32, 2), (64, 2))


Pooling = Literal["avg", "max", "flatten"]
Stem = Literal["small", "imagenet"]
_POSITIVE = number("above 0", lambda x: x > 0, "X")
_KEPT_SHARE = number("above 0 and at most 1", lambda x: 0 < x <= 1, "SHARE")


@dataclass(frozen=True, kw_only=True)
class _Shared:
    """The fields that every kind of network has. A declared field is also a flag of `train`."""

    stem_channels: int = declare(16, whole_number(), "the maps that the first convolution makes")
    kernel_size: int = declare(3, whole_number(), "an odd side (default in a named model: 3)")
    dropout: float = declare(0.0, SHARE, "the rate after each convolution (default: 0)")
    input_dropout: float = declare(0.0, SHARE, "the rate at the inputs")
    pooling: Pooling = declare(
        "avg", one_of(get_args(Pooling)), "how the last maps reach the head (default: avg)"
    )
    head_units: tuple[int, ...] = declare((), COUNTS, "the widths of the head's hidden layers")
    head_dropout: float = declare(0.0, SHARE, "the rate before the output layer")
    # What batch normalisation adds to the variance. None leaves it to the recipe.
    epsilon: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "head_units", tuple(self.head_units))
        check_options(self)
        if self.kernel_size % 2 == 0:
            raise UserError(f"the kernel size must be odd, not {self.kernel_size}")
        if self.epsilon is not None:
            _POSITIVE.check("epsilon", self.epsilon)

    @property
    def norm_epsilon(self) -> float:
        """`epsilon`, or the papers' value if it is None."""
        return self.epsilon or 1e-5

    @property
    def smallest_input(self) -> int:
        """The shortest side that the network accepts."""
        return 1

    def check_input(self, shape: Sequence[int]) -> None:
        """Raise a `UserError` if the network cannot take examples of this shape.

        Args:
            shape: One example's shape, [*spatial, channels].
        """
        if not 2 <= len(shape) <= 4 or min(shape) < 1:
            raise UserError(
                f"an example needs 1 to 3 spatial axes and then a channel axis, not {tuple(shape)}"
            )
        if min(shape[:-1]) < self.smallest_input:
            raise UserError(
                f"an input of size {'x'.join(map(str, shape[:-1]))} is too small for this network, "
                f"which needs at least {self.smallest_input} on every side: "
                "use larger inputs or fewer blocks"
            )


@dataclass(frozen=True, kw_only=True)
class DenseNetArchitecture(_Shared):
    """A DenseNet (Huang et al., 2017). DenseNet-B has bottlenecks, and DenseNet-C compression."""

    blocks: tuple[int, ...] = declare((12, 12, 12), COUNTS, "layers in each block, in place of -L")
    growth_rate: int = declare(
        12,
        whole_number(metavar="K"),
        "the maps that each layer adds (default on CIFAR: 12)",
        flags=("-k", "--growth-rate"),
    )
    stem: Stem = declare(
        "small", one_of(get_args(Stem)), "imagenet also pools, and divides each side by 4"
    )
    bottleneck: bool = declare(False, SWITCH, "start each layer with a 1x1 convolution")
    compression: float = declare(1.0, _KEPT_SHARE, "of a block's maps that its transition keeps")

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", tuple(self.blocks))
        super().__post_init__()
        require_counts(blocks=[len(self.blocks)])
        _require_few_layers(self.depth)

    @property
    def depth(self) -> int:
        """The paper's L, which counts the convolutions and the output layer."""
        return sum(self.blocks) * (2 if self.bottleneck else 1) + len(self.blocks) + 1

    @property
    def bottleneck_channels(self) -> int:
        """The number of maps that a bottleneck makes."""
        return BOTTLENECK_WIDTH * self.growth_rate

    @property
    def smallest_input(self) -> int:
        """The shortest side that leaves one pixel after all of the pooling."""
        entering_first_block: int = 2 ** (len(self.blocks) - 1)
        return 4 * entering_first_block - 3 if self.stem == "imagenet" else entering_first_block

    def transition_channels(self, channels: int) -> int:
        """Work out the width of a transition.

        Args:
            channels: The number of maps at the end of the block before it.

        Returns:
            The number of maps that it makes.
        """
        return max(1, int(channels * self.compression))

    def __str__(self) -> str:
        letters = "B" * self.bottleneck + "C" * (self.compression < 1)
        return (
            f"DenseNet{'-' + letters if letters else ''} L={self.depth} k={self.growth_rate} "
            f"(blocks {','.join(map(str, self.blocks))}, kernel {self.kernel_size})"
        )


@dataclass(frozen=True, kw_only=True)
class WideResNetArchitecture(_Shared):
    """A Wide ResNet (Zagoruyko and Komodakis, 2016). Its depth is 6n + 4, for n blocks a group."""

    # A DenseNet takes this flag too, and turns it into three blocks of equal size.
    depth: int = declare(
        28, whole_number(), "layers in all (default on CIFAR: 40)", flags=("-L", "--depth")
    )
    width: int = 10  # How many times as wide as the original ResNet it is.
    # The key of `WIDE_RESNET_PRESETS` that this came from, which brings a recipe with it. It is not
    # a field, since it says nothing of the network: it is neither compared nor saved.
    preset: InitVar[str | None] = None

    def __post_init__(self, preset: str | None) -> None:
        object.__setattr__(self, "preset", preset)
        super().__post_init__()
        require_counts(width=[self.width])
        _count_layers_per_block(self.depth, 2)

    @property
    def blocks_per_group(self) -> int:
        """The number of residual blocks in each group."""
        return _count_layers_per_block(self.depth, 2)

    def __str__(self) -> str:
        return f"WRN-{self.depth}-{self.width}"


Architecture = DenseNetArchitecture | WideResNetArchitecture

_BC = {"bottleneck": True, "compression": 0.5}
_IMAGENET = {**_BC, "stem": "imagenet", "growth_rate": 32}
DENSENETS: dict[str, dict[str, Any]] = {
    "densenet": {"depth": 40},
    "densenet-bc": {**_BC, "depth": 100},
    "densenet121": {**_IMAGENET, "blocks": (6, 12, 24, 16)},
    "densenet161": {**_IMAGENET, "blocks": (6, 12, 36, 24), "growth_rate": 48},
    "densenet169": {**_IMAGENET, "blocks": (6, 12, 32, 32)},
    "densenet201": {**_IMAGENET, "blocks": (6, 12, 48, 32)},
    "densenet264": {**_IMAGENET, "blocks": (6, 12, 64, 48)},
}
WIDE_RESNET_PRESETS: dict[str, dict[str, Any]] = {
    "wrn-cifar10": {"depth": 28, "width": 10, "dropout": 0.3},
    "wrn-svhn": {"depth": 16, "width": 8, "dropout": 0.4},
}


def architecture(name: str = "densenet", **options: Any) -> Architecture:
    """Describe a named model.

    Args:
        name: A key of `DENSENETS` or `WIDE_RESNET_PRESETS`, or "wrn-DEPTH-WIDTH".
        **options: Fields of the description, which replace the model's own values. A DenseNet also
            takes `depth`, which stands for three blocks of equal size.

    Returns:
        The description.
    """
    name, options = name.lower(), _convert_options(options)
    if name in DENSENETS:
        return _describe_densenet(DENSENETS[name], options)
    if name in WIDE_RESNET_PRESETS:
        values: dict[str, Any] = {**WIDE_RESNET_PRESETS[name], "preset": name}
    elif match := re.fullmatch(r"wrn-(\d{1,9})-(\d{1,9})", name):
        values = {"depth": int(match[1]), "width": int(match[2])}
    else:
        known = ", ".join([*DENSENETS, "wrn-DEPTH-WIDTH", *WIDE_RESNET_PRESETS])
        raise UserError(f"unknown model {name!r}: choose from {known}")
    return change_architecture(WideResNetArchitecture(**values), **options)


def change_architecture(design: Architecture, **options: Any) -> Architecture:
    """Make a changed copy of a description.

    Args:
        design: The description.
        **options: The changes, as `architecture` takes them.

    Returns:
        The new description.
    """
    options = _convert_options(options)
    if isinstance(design, DenseNetArchitecture):
        return _describe_densenet(dataclasses.asdict(design), options)
    _require_fields(WideResNetArchitecture, "a Wide ResNet", options)
    return dataclasses.replace(design, **options)


def _convert_options(options: dict[str, Any]) -> dict[str, Any]:
    """Turn NumPy's values into Python's, and a lone number into a list where one is needed."""
    options = {name: to_python(value) for name, value in options.items()}
    single = [name for name in ("blocks", "head_units") if isinstance(options.get(name), int)]
    return options | {name: (options[name],) for name in single}


def _describe_densenet(preset: dict[str, Any], options: dict[str, Any]) -> DenseNetArchitecture:
    if "depth" in options and "blocks" in options:
        raise UserError("give either the depth or the blocks, not both")
    fields = preset | options
    depth = fields.pop("depth", None)
    if "blocks" not in fields or "depth" in options:
        layers = _count_layers_per_block(depth, 2 if fields.get("bottleneck") else 1)
        fields["blocks"] = (layers,) * 3
    if preset.get("bottleneck"):
        fields.setdefault("stem_channels", 2 * fields.get("growth_rate", 12))
    _require_fields(DenseNetArchitecture, "a DenseNet", fields)
    return DenseNetArchitecture(**fields)


def _count_layers_per_block(depth: int, convolutions_per_layer: int) -> int:
    require_counts(depth=[depth])
    _require_few_layers(depth)
    step = 3 * convolutions_per_layer
    layers, left_over = divmod(depth - 4, step)
    if layers < 1 or left_over:
        nearest = sorted({step * max(1, n) + 4 for n in (layers, layers + 1)})
        why = ", as this model's layers come in pairs" * (convolutions_per_layer == 2)
        raise UserError(
            f"the depth must be {step}n + 4{why}, and {depth} is not: "
            f"use {' or '.join(map(str, nearest))}"
        )
    return layers


def _require_few_layers(depth: int) -> None:
    if depth > MAX_LAYERS:
        raise UserError(f"a depth of {depth} is past the limit of {MAX_LAYERS}")


def _require_fields(kind: type[Architecture], label: str, options: dict[str, Any]) -> None:
    if unknown := options.keys() - {field.name for field in dataclasses.fields(kind)}:
        raise UserError(
            f"{label} has no {' or '.join(map(in_words, sorted(unknown)))}: leave it out"
        )
