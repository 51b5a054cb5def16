"""The Wide ResNet, in both formulations."""

import flax.linen as nn
from jax import Array

from densenet_jax.architectures import WIDE_GROUPS, WideResNetArchitecture
from densenet_jax.nn.computing import Formulation, Scheme
from densenet_jax.nn.fast_layers import FastConv, FastNormRelu, activate
from densenet_jax.nn.layers import Conv, NormRelu, dropout
from densenet_jax.nn.network import Network
from densenet_jax.ops.batch import BatchInfo
from densenet_jax.ops.wide_convolution import SIZE


class WideResNet(Network[WideResNetArchitecture]):
    """Zagoruyko and Komodakis: Wide Residual Networks.

    Attributes:
        fast: Whether to use the fast formulation, in which a CPU convolves by Winograd's method.
            The standard one is plain `lax`. Both compute one function from the same variables.
    """

    init_scheme: Scheme = "wrn"
    fast: bool = True

    @property
    def formulation(self) -> Formulation:
        """The formulation that `fast` selects."""
        return "fast" if self.fast else "standard"

    @nn.compact
    def body(self, x: Array, batch: BatchInfo | None) -> Array:
        """Apply the stem, three groups of residual blocks, and a last activation."""
        design = self.architecture
        by_winograd = self.fast and self.conventions.for_cpu and design.kernel_size == SIZE
        apply_block = self._winograd_block if by_winograd else self._block
        x = self._conv("stem", design.stem_channels, design.kernel_size)(x)
        for group, (channels, stride) in enumerate(WIDE_GROUPS, 1):
            for block in range(1, design.blocks_per_group + 1):
                name = f"group{group}_block{block}"
                x = apply_block(name, x, channels * design.width, 1 if block > 1 else stride, batch)
        return self._norm("final", x.shape[-1])(x, batch)

    @nn.nowrap
    def _block(
        self, name: str, x: Array, channels: int, stride: int, batch: BatchInfo | None
    ) -> Array:
        """Apply a residual block: two convolutions with dropout between them, and a shortcut."""
        size, rate = self.architecture.kernel_size, self.architecture.dropout
        activated = self._norm(f"{name}_first", x.shape[-1])(x, batch)
        y = self._conv(f"{name}_first", channels, size, stride)(activated)
        y = dropout(self._norm(f"{name}_second", channels)(y, batch), rate, name, batch)
        y = self._conv(f"{name}_second", channels, size)(y)
        if stride > 1 or x.shape[-1] != channels:
            # The authors' code projects the activation, though their figure shows the input.
            x = self._conv(f"{name}_shortcut", channels, 1, stride)(activated)
        return x + y

    @nn.nowrap
    def _winograd_block(
        self, name: str, x: Array, channels: int, stride: int, batch: BatchInfo | None
    ) -> Array:
        """Compute what `_block` does, with each activation made inside its convolution."""
        conventions, rate = self.conventions, self.architecture.dropout
        norm = FastNormRelu(conventions, x.shape[-1], name=f"{name}_first_norm")
        conv = FastConv(conventions, channels, SIZE, stride, name=f"{name}_first_conv")
        if stride > 1:  # Winograd's method needs a stride of 1.
            activated = norm(x, batch)
            y = conv(activated)
        else:
            affine = norm.fold(x, batch)
            y = conv.activate_and_convolve(x, affine, batch)
            activated = activate(x, affine).astype(x.dtype)  # XLA drops it if it is not projected.
        norm = FastNormRelu(conventions, channels, name=f"{name}_second_norm")
        conv = FastConv(conventions, channels, SIZE, name=f"{name}_second_conv")
        y = conv.activate_and_convolve(y, norm.fold(y, batch), batch, rate, name)
        if stride > 1 or x.shape[-1] != channels:
            x = self._conv(f"{name}_shortcut", channels, 1, stride)(activated)
        return x + y

    @nn.nowrap
    def _norm(self, name: str, channels: int) -> NormRelu:
        kind = FastNormRelu if self.fast else NormRelu
        return kind(self.conventions, channels, name=f"{name}_norm")

    @nn.nowrap
    def _conv(self, name: str, outputs: int, size: int, stride: int = 1) -> Conv:
        kind = FastConv if self.fast else Conv
        return kind(self.conventions, outputs, size, stride, name=f"{name}_conv")
