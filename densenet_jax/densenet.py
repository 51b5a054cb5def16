"""The standard formulation of DenseNet: it reads like the paper, and checks the fast one."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from densenet_jax.architectures import DenseNetArchitecture
from densenet_jax.nn.layers import Conv, NormRelu, dropout
from densenet_jax.nn.network import Network
from densenet_jax.ops.batch import BatchInfo
from densenet_jax.ops.pooling import average_pool, max_pool
from densenet_jax.ops.storage import stored


class DenseNet(Network[DenseNetArchitecture]):
    """Huang, Liu, van der Maaten and Weinberger: Densely Connected Convolutional Networks."""

    @nn.compact
    def body(self, x: Array, batch: BatchInfo | None) -> Array:
        design = self.architecture
        x = self.stem(x, batch)
        for block, layers in enumerate(design.blocks, 1):
            for layer in range(1, layers + 1):
                name, new = f"block{block}_layer{layer}", x
                if design.bottleneck:
                    new = self.unit(f"{name}_bottleneck", new, design.bottleneck_channels, 1, batch)
                new = self.unit(name, new, design.growth_rate, design.kernel_size, batch)
                x = jnp.concatenate([x, new], axis=-1)
            if block < len(design.blocks):
                kept = design.transition_channels(x.shape[-1])
                x = average_pool(self.unit(f"transition{block}", x, kept, 1, batch))
        return NormRelu(self.conventions, x.shape[-1], name="final_norm")(x, batch)

    @nn.nowrap
    def stem(self, x: Array, batch: BatchInfo | None) -> Array:
        # No dropout here: the paper's text has some, but its authors' code does not.
        design, channels = self.architecture, self.architecture.stem_channels
        if design.stem == "small":
            return Conv(self.conventions, channels, design.kernel_size, name="stem_conv")(x)
        x = Conv(self.conventions, channels, size=7, stride=2, name="stem_conv")(x)
        x = max_pool(NormRelu(self.conventions, channels, name="stem_norm")(x, batch))
        return stored(x, -1) if self.conventions.for_cpu else x

    @nn.nowrap
    def unit(self, name: str, x: Array, outputs: int, size: int, batch: BatchInfo | None) -> Array:
        """The paper's composite function: normalisation, ReLU, convolution, dropout."""
        x = NormRelu(self.conventions, x.shape[-1], name=f"{name}_norm")(x, batch)
        x = Conv(self.conventions, outputs, size, name=f"{name}_conv")(x)
        return dropout(x, self.architecture.dropout, name, batch)
