"""DenseNets and Wide ResNets in PyTorch: the tests' oracle and the benchmarks' peer.

They share nothing with the JAX networks but the architecture's description. Inputs are
channels-first, [examples, channels, *spatial], and keys are torchvision's where it has the layer.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from densenet_jax.architectures import Architecture, DenseNetArchitecture, WideResNetArchitecture

Layers = dict[str, dict[str, Any]]  # {layer: {variable: array}}
Variables = dict[str, Layers]

_CONVS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_AVERAGE_POOLS = (nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d)
_MAX_POOLS = (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)


class LayerFactory:
    """Makes layers for one number of spatial axes."""

    def __init__(self, rank: int, epsilon: float) -> None:
        self.index, self.epsilon = rank - 1, epsilon

    def make_conv(self, inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
        conv = _CONVS[self.index](inputs, outputs, size, stride, padding=size // 2, bias=False)
        nn.init.kaiming_normal_(conv.weight)
        return conv

    def make_norm(self, channels: int) -> nn.Module:
        return _NORMS[self.index](channels, eps=self.epsilon)

    def make_average_pool(self) -> nn.Module:
        return _AVERAGE_POOLS[self.index](2)

    def make_max_pool(self) -> nn.Module:
        return _MAX_POOLS[self.index](3, stride=2, padding=1)


class DenseLayer(nn.Sequential):
    """Norm, ReLU, convolution and dropout, twice over if the layer has a bottleneck."""

    def __init__(self, parts: LayerFactory, design: DenseNetArchitecture, inputs: int) -> None:
        super().__init__()
        growth = design.growth_rate
        steps = [(4 * growth, 1)] * design.bottleneck + [(growth, design.kernel_size)]
        for number, (outputs, size) in enumerate(steps, 1):
            self.add_module(f"norm{number}", parts.make_norm(inputs))
            self.add_module(f"relu{number}", nn.ReLU(inplace=True))
            self.add_module(f"conv{number}", parts.make_conv(inputs, outputs, size))
            self.add_module(f"drop{number}", nn.Dropout(design.dropout))
            inputs = outputs


class DenseBlock(nn.ModuleDict):
    """Layers that each read the maps of all the layers before them."""

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.values():
            x = torch.cat([x, layer(x)], dim=1)
        return x


class WideBlock(nn.Module):
    """A Wide ResNet's pair of convolutions, with the shortcut around them."""

    def __init__(
        self,
        parts: LayerFactory,
        design: WideResNetArchitecture,
        inputs: int,
        outputs: int,
        stride: int,
    ) -> None:
        super().__init__()
        self.norm1 = parts.make_norm(inputs)
        self.conv1 = parts.make_conv(inputs, outputs, design.kernel_size, stride)
        self.norm2 = parts.make_norm(outputs)
        self.drop = nn.Dropout(design.dropout)
        self.conv2 = parts.make_conv(outputs, outputs, design.kernel_size)
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = parts.make_conv(inputs, outputs, 1, stride) if reshapes else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.norm1(x).relu_()
        residual: Tensor = self.conv2(self.drop(self.norm2(self.conv1(activated)).relu_()))
        return residual.add_(x if self.shortcut is None else self.shortcut(activated))


class Network(nn.Module):
    """A DenseNet or a Wide ResNet.

    Attributes:
        features: The body, which ends in a norm layer.
        names: For the key of each layer here, its name in the JAX networks.
    """

    def __init__(self, design: Architecture, input_shape: Sequence[int], outputs: int) -> None:
        super().__init__()
        *sides, channels = input_shape
        self.pooling = design.pooling
        self.names: dict[str, str] = {}
        self.input_dropout = nn.Dropout(design.input_dropout)
        self.features = nn.Sequential()
        parts = LayerFactory(len(sides), design.epsilon or 1e-5)
        if isinstance(design, DenseNetArchitecture):
            channels = self._add_dense_blocks(parts, design, channels)
            stem_stride = 4 if design.stem == "imagenet" else 1
            sides = [math.ceil(side / stem_stride) >> (len(design.blocks) - 1) for side in sides]
        else:
            channels = self._add_wide_groups(parts, design, channels)
            sides = [math.ceil(side / 4) for side in sides]
        self._add("norm5", parts.make_norm(channels), {"": "final_norm"})

        pooled = channels * math.prod(sides) if design.pooling == "flatten" else channels
        widths = [pooled, *design.head_units]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.head_dropout = nn.Dropout(design.head_dropout)
        self.classifier = nn.Linear(widths[-1], outputs)
        self.names |= {f"hidden.{i}": f"head_hidden{i + 1}" for i in range(len(self.hidden))}
        self.names["classifier"] = "head_output"

    def forward(self, x: Tensor) -> Tensor:
        x = self.features(self.input_dropout(x)).relu_()
        spatial = tuple(range(2, x.ndim))
        if self.pooling == "flatten":
            x = x.movedim(1, -1).flatten(1)
        else:
            x = x.amax(spatial) if self.pooling == "max" else x.mean(spatial)
        for layer in self.hidden:
            x = layer(x).relu_()
        outputs: Tensor = self.classifier(self.head_dropout(x))
        return outputs

    def _add(self, key: str, module: nn.Module, names: dict[str, str] | None = None) -> None:
        self.features.add_module(key, module)
        self.names |= {f"features.{key}{part}": name for part, name in (names or {}).items()}

    def _add_dense_blocks(
        self, parts: LayerFactory, design: DenseNetArchitecture, inputs: int
    ) -> int:
        channels = design.stem_channels
        if design.stem == "imagenet":
            self._add("conv0", parts.make_conv(inputs, channels, 7, stride=2), {"": "stem_conv"})
            self._add("norm0", parts.make_norm(channels), {"": "stem_norm"})
            self._add("relu0", nn.ReLU(inplace=True))
            self._add("pool0", parts.make_max_pool())
        else:
            self._add(
                "conv0", parts.make_conv(inputs, channels, design.kernel_size), {"": "stem_conv"}
            )
        for number, layers in enumerate(design.blocks, 1):
            block, names = DenseBlock(), {}
            for layer in range(1, layers + 1):
                block[f"denselayer{layer}"] = DenseLayer(parts, design, channels)
                channels += design.growth_rate
                for step, role in enumerate(["_bottleneck"] * design.bottleneck + [""], 1):
                    for kind in ("norm", "conv"):
                        name = f"block{number}_layer{layer}{role}_{kind}"
                        names[f".denselayer{layer}.{kind}{step}"] = name
            self._add(f"denseblock{number}", block, names)
            if number < len(design.blocks):
                kept = max(1, math.floor(channels * design.compression))
                transition = OrderedDict(
                    norm=parts.make_norm(channels),
                    relu=nn.ReLU(inplace=True),
                    conv=parts.make_conv(channels, kept, 1),
                    drop=nn.Dropout(design.dropout),
                    pool=parts.make_average_pool(),
                )
                key, channels = f"transition{number}", kept
                names = {".norm": f"{key}_norm", ".conv": f"{key}_conv"}
                self._add(key, nn.Sequential(transition), names)
        return channels

    def _add_wide_groups(
        self, parts: LayerFactory, design: WideResNetArchitecture, inputs: int
    ) -> int:
        channels = design.stem_channels
        self._add("conv0", parts.make_conv(inputs, channels, design.kernel_size), {"": "stem_conv"})
        for group in (1, 2, 3):
            for number in range(1, (design.depth - 4) // 6 + 1):
                key, outputs = f"group{group}_block{number}", 8 * 2**group * design.width
                stride = 2 if group > 1 and number == 1 else 1
                names = {
                    ".norm1": f"{key}_first_norm",
                    ".conv1": f"{key}_first_conv",
                    ".norm2": f"{key}_second_norm",
                    ".conv2": f"{key}_second_conv",
                    ".shortcut": f"{key}_shortcut_conv",
                }
                self._add(key, WideBlock(parts, design, channels, outputs, stride), names)
                channels = outputs
        return channels


def build(architecture: Architecture, input_shape: Sequence[int], outputs: int) -> Network:
    """Build the PyTorch twin of a JAX network.

    Args:
        architecture: The description that both are built from.
        input_shape: An example's shape as the JAX network takes it: [*spatial, channels].
        outputs: The number of logits or values.

    Returns:
        The network, with weights of its own.
    """
    return Network(architecture, input_shape, outputs)


def load_variables(module: Network, variables: Variables) -> None:
    """Copy a JAX network's variables into `module`."""
    with torch.no_grad():
        for collection, layer, name, tensor in _list_tensors(module):
            value = torch.from_numpy(np.array(variables[collection][layer][name]))
            target = _view_channels_last(tensor)
            if value.shape != target.shape:
                raise ValueError(f"{layer}/{name} has shape {value.shape}, not {target.shape}")
            target.copy_(value)


def read_variables(module: Network) -> Variables:
    """Return copies of the weights and running statistics, as a JAX network holds them."""
    return _collect_arrays(module, lambda tensor: tensor)


def read_gradients(module: Network) -> Layers:
    """Return the gradients that `backward` left, arranged like a JAX network's "params"."""
    return _collect_arrays(module, lambda tensor: tensor.grad)["params"]


def _collect_arrays(module: Network, pick: Callable[[Tensor], Tensor | None]) -> Variables:
    tree: Variables = {"params": {}, "batch_stats": {}}
    for collection, layer, name, tensor in _list_tensors(module):
        if (picked := pick(tensor)) is not None:
            array = _view_channels_last(picked).numpy(force=True).copy()
            tree[collection].setdefault(layer, {})[name] = array
    return tree


def _list_tensors(module: Network) -> Iterator[tuple[str, str, str, Any]]:
    """Yield each tensor with its collection, layer and name in the JAX networks."""
    for key, part in module.named_modules():
        if isinstance(part, (*_CONVS, nn.Linear)):
            yield "params", module.names[key], "kernel", part.weight
        if isinstance(part, nn.Linear):
            yield "params", module.names[key], "bias", part.bias
        if isinstance(part, _NORMS):
            yield "params", module.names[key], "scale", part.weight
            yield "params", module.names[key], "shift", part.bias
            yield "batch_stats", module.names[key], "mean", part.running_mean
            yield "batch_stats", module.names[key], "var", part.running_var


def _view_channels_last(tensor: Tensor) -> Tensor:
    """View a kernel [outputs, inputs, *window] as [*window, inputs, outputs]."""
    return tensor.permute(*range(2, tensor.ndim), 1, 0) if tensor.ndim > 1 else tensor
