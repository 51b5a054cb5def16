"""The standard formulation of DenseNet. It follows the paper, and the fast one is tested by it."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from densenet_jax.architectures import DenseNetArchitecture
from densenet_jax.nn.layers import Conv, NormRelu, average_pool, dropout, max_pool
from densenet_jax.nn.network import Network
from densenet_jax.ops.batch import BatchInfo


class DenseNet(Network[DenseNetArchitecture]):
    """Huang, Liu, van der Maaten and Weinberger: Densely Connected Convolutional Networks."""

    @nn.compact
    def body(self, x: Array, batch: BatchInfo | None) -> Array:
        """Apply the stem, the dense blocks with transitions between them, and a last activation."""
        design = self.architecture
        x = self._stem(x, batch)
        for block, layers in enumerate(design.blocks, 1):
            for layer in range(1, layers + 1):
                new = self._dense_layer(f"block{block}_layer{layer}", x, batch)
                x = jnp.concatenate([x, new], axis=-1)
            if block < len(design.blocks):
                kept = design.transition_channels(x.shape[-1])
                x = average_pool(self._unit(f"transition{block}", x, kept, 1, batch))
        return NormRelu(self.conventions, x.shape[-1], name="final_norm")(x, batch)

    @nn.nowrap
    def _stem(self, x: Array, batch: BatchInfo | None) -> Array:
        # The paper's text puts dropout here too, but its authors' code does not.
        design, channels = self.architecture, self.architecture.stem_channels
        if design.stem == "small":
            return Conv(self.conventions, channels, design.kernel_size, name="stem_conv")(x)
        x = Conv(self.conventions, channels, size=7, stride=2, name="stem_conv")(x)
        return max_pool(NormRelu(self.conventions, channels, name="stem_norm")(x, batch))

    @nn.nowrap
    def _dense_layer(self, name: str, x: Array, batch: BatchInfo | None) -> Array:
        """Compute `growth_rate` new maps from all the earlier maps of the block."""
        design = self.architecture
        if design.bottleneck:
            x = self._unit(f"{name}_bottleneck", x, design.bottleneck_channels, 1, batch)
        return self._unit(name, x, design.growth_rate, design.kernel_size, batch)

    @nn.nowrap
    def _unit(self, name: str, x: Array, outputs: int, size: int, batch: BatchInfo | None) -> Array:
        """Apply the paper's composite function: normalisation, ReLU, convolution and dropout."""
        x = NormRelu(self.conventions, x.shape[-1], name=f"{name}_norm")(x, batch)
        x = Conv(self.conventions, outputs, size, name=f"{name}_conv")(x)
        return dropout(x, self.architecture.dropout, name, batch)
