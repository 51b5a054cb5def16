"""The Wide ResNet."""

import flax.linen as nn
from jax import Array

from densenet_jax.architectures import WIDE_GROUPS, WideResNetArchitecture
from densenet_jax.initialization import Scheme
from densenet_jax.layers import Conv, NormRelu, arranged, dropout
from densenet_jax.network import Network
from densenet_jax.ops.batch import Batch
from densenet_jax.ops.tile_convolution import arrange_kernels
from densenet_jax.ops.tiling import Tiling
from densenet_jax.ops.unit import convolve_activation


class TiledConv(Conv):
    """On a CPU, the fast DenseNet's convolution, at half the work. It takes a ReLU's output."""

    def __call__(self, x: Array) -> Array:
        if self.stride > 1 or not self.conventions.for_cpu:
            return super().__call__(x)
        tiling = Tiling.choose(x.shape, self.size, for_cpu=True)

        def arrange() -> Array:
            return arrange_kernels(tiling, self.kernel(x.ndim - 2, x.shape[-1])[None])[0]

        kernel = arranged(self, f"kernel_{tiling.phases}_phases", arrange)
        return convolve_activation(tiling, x, kernel)


class WideResNet(Network[WideResNetArchitecture]):
    """Zagoruyko and Komodakis: Wide Residual Networks."""

    init_scheme: Scheme = "wrn"
    convolution: type[Conv] = TiledConv  # Of the blocks. `Conv` is the standard formulation.

    @nn.compact
    def body(self, x: Array, batch: Batch | None) -> Array:
        design = self.architecture
        x = Conv(self.conventions, design.stem_channels, design.kernel_size, name="stem_conv")(x)
        for group, (channels, stride) in enumerate(WIDE_GROUPS, 1):
            for block in range(1, design.blocks_per_group + 1):
                name = f"group{group}_block{block}"
                x = self.block(name, x, channels * design.width, stride if block == 1 else 1, batch)
        return NormRelu(self.conventions, x.shape[-1], name="final_norm")(x, batch)

    @nn.nowrap
    def block(self, name: str, x: Array, channels: int, stride: int, batch: Batch | None) -> Array:
        conv, conventions, size = self.convolution, self.conventions, self.architecture.kernel_size
        activated = NormRelu(conventions, x.shape[-1], name=f"{name}_first_norm")(x, batch)
        y = conv(conventions, channels, size, stride, name=f"{name}_first_conv")(activated)
        y = NormRelu(conventions, channels, name=f"{name}_second_norm")(y, batch)
        y = dropout(y, self.architecture.dropout, name, batch)
        y = conv(conventions, channels, size, name=f"{name}_second_conv")(y)
        if stride > 1 or x.shape[-1] != channels:
            # The authors' code projects the activation, though their figure shows the input.
            x = Conv(conventions, channels, 1, stride, name=f"{name}_shortcut_conv")(activated)
        return x + y
