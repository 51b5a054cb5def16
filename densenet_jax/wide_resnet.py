"""The Wide ResNet."""

import flax.linen as nn
from jax import Array

from densenet_jax.architectures import WIDE_GROUPS, WideResNetArchitecture
from densenet_jax.nn.computing import Scheme
from densenet_jax.nn.layers import Conv, NormRelu, arranged, dropout, dropout_by_seeds
from densenet_jax.nn.network import Network
from densenet_jax.ops.batch import BatchInfo
from densenet_jax.ops.normalization import fold
from densenet_jax.ops.wide_convolution import (
    SIZE,
    convolve_at_points,
    convolve_wide,
    evaluate_kernel,
)


class WideResNet(Network[WideResNetArchitecture]):
    """Zagoruyko and Komodakis: Wide Residual Networks."""

    init_scheme: Scheme = "wrn"
    fast: bool = True  # Whether a CPU uses Winograd's method, at a kernel of 3 and stride 1.

    @nn.compact
    def body(self, x: Array, batch: BatchInfo | None) -> Array:
        design = self.architecture
        x = Conv(self.conventions, design.stem_channels, design.kernel_size, name="stem_conv")(x)
        for group, (channels, stride) in enumerate(WIDE_GROUPS, 1):
            for block in range(1, design.blocks_per_group + 1):
                name = f"group{group}_block{block}"
                x = self.block(name, x, channels * design.width, stride if block == 1 else 1, batch)
        return NormRelu(self.conventions, x.shape[-1], name="final_norm")(x, batch)

    @nn.nowrap
    def block(
        self, name: str, x: Array, channels: int, stride: int, batch: BatchInfo | None
    ) -> Array:
        activated, y = self.unit(name, "first", x, channels, stride, batch)
        _, y = self.unit(name, "second", y, channels, 1, batch)
        if stride > 1 or x.shape[-1] != channels:
            # The authors' code projects the activation, though their figure shows the input.
            x = Conv(self.conventions, channels, 1, stride, name=f"{name}_shortcut_conv")(activated)
        return x + y

    @nn.nowrap
    def unit(
        self, block: str, which: str, x: Array, outputs: int, stride: int, batch: BatchInfo | None
    ) -> tuple[Array, Array]:
        """`x` after normalisation, ReLU and the second unit's dropout, and that convolved."""
        design, inputs = self.architecture, x.shape[-1]
        norm = NormRelu(self.conventions, inputs, name=f"{block}_{which}_norm")
        conv = Conv(
            self.conventions, outputs, design.kernel_size, stride, name=f"{block}_{which}_conv"
        )
        rate, seeds = design.dropout if which == "second" else 0, batch.seeds if batch else None
        if not (self.fast and self.conventions.for_cpu and (conv.size, stride) == (SIZE, 1)):
            activated = dropout(norm(x, batch), rate, block, batch)
            return activated, conv(activated)

        def activate(x: Array, seeds: Array | None, affine: Array) -> Array:
            return dropout_by_seeds(nn.relu(x * affine[0] + affine[1]), rate, block, seeds)

        affine = fold(norm.affine(), norm.moments(x, batch), self.conventions.epsilon)
        kernel = conv.kernel(x.ndim - 2, inputs)
        if batch:
            y = convolve_wide(activate, x, seeds, affine, kernel)
        else:
            points = arranged(conv, "points", lambda: evaluate_kernel(kernel))
            y = convolve_at_points(activate, x, None, affine, points)
        return activate(x, seeds, affine).astype(x.dtype), y  # Compiled only where it is used.
