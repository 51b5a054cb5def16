"""The fast formulation of DenseNet. It computes the standard one's function from its variables.

This file gathers the variables and keeps the running statistics, and `ops.dense` does the
arithmetic. docs/fast-formulation.md explains the design.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from densenet_jax.architectures import DenseNetArchitecture
from densenet_jax.nn.computing import Formulation
from densenet_jax.nn.fast_layers import FastConv, FastNormRelu, arrange_once
from densenet_jax.nn.network import Network
from densenet_jax.ops.batch import BatchInfo
from densenet_jax.ops.dense.block import Group, dense_block, group_size
from densenet_jax.ops.dense.storage import Storage, materialize
from densenet_jax.ops.dense.tile_convolution import arrange_kernels
from densenet_jax.ops.dense.tiling import Tiling
from densenet_jax.ops.dense.unit import Pixels, Spec, Unit, activate, apply_unit, fold_moments
from densenet_jax.ops.dropout import layer_seed, pixel_seeds
from densenet_jax.ops.normalization import fold
from densenet_jax.ops.padding import widen
from densenet_jax.ops.pooling import max_pool


class DenseNet(Network[DenseNetArchitecture]):
    """A DenseNet that stores each map once, and measures its moments once."""

    @property
    def formulation(self) -> Formulation:
        """Always "fast"."""
        return "fast"

    @property
    def has_ragged_products(self) -> bool:
        """True with the ImageNet stem, whose later blocks have maps of 14x14 or 7x7."""
        return self.architecture.stem == "imagenet"

    @nn.nowrap
    def needs_when_arranged(self, layer: str) -> bool:
        """Only the stem and the head still read their own variables."""
        return not layer.startswith(("block", "transition", "final"))

    @nn.compact
    def body(self, x: Array, batch: BatchInfo | None) -> Array:
        """Apply the stem and then each dense block."""
        x = self._stem(x, batch)
        for number in range(1, len(self.architecture.blocks) + 1):
            x = _FusedBlock(self, number, x.shape, batch)(x)
        return x

    @nn.nowrap
    def _stem(self, x: Array, batch: BatchInfo | None) -> Array:
        design, channels = self.architecture, self.architecture.stem_channels
        if design.stem == "small":
            return FastConv(self.conventions, channels, design.kernel_size, name="stem_conv")(x)
        x = FastConv(self.conventions, channels, size=7, stride=2, name="stem_conv")(x)
        x = max_pool(FastNormRelu(self.conventions, channels, name="stem_norm")(x, batch))
        # XLA's CPU compiler would otherwise pool inside the loop that cuts the tiles, and slowly.
        return materialize(x, -1) if self.conventions.for_cpu else x


class _BlockWeights(NamedTuple):
    """The weights of a `_FusedBlock`, in the form that `ops.dense` takes."""

    groups: list[Group]
    transition: Unit | None  # Every block but the last has one.
    final_affine: Array | None  # The last block has the final norm's scale and shift instead.


class _FusedBlock:
    """A dense block together with what follows it: a transition, or the last activation.

    Both work on the same tiles, so the maps change their layout only once for each block. This is
    no Flax module. The layers that it declares belong to the network itself, so that they have the
    same names as in the standard formulation.
    """

    def __init__(
        self, network: DenseNet, number: int, shape: tuple[int, ...], batch: BatchInfo | None
    ) -> None:
        """Declare the block with this `number`, from 1, for inputs of `shape`."""
        design = network.architecture
        tiling = Tiling.choose(shape, design.kernel_size, network.conventions.for_cpu)
        self.design, self.conventions, self.batch = design, network.conventions, batch
        storage = Storage(as_bits=tiling.for_cpu and batch is not None)
        self.spec = Spec(tiling, storage, design.norm_epsilon, design.dropout, network.axis_name)
        # Pooling before the transition's 1x1 convolution gives the same result as after it, for a
        # quarter of the work on pictures. That does not hold if dropout comes between the two.
        self.transition_spec = replace(self.spec, pool_first=not (batch and design.dropout))

        # Training updates the running statistics of these norms. The first read the block's
        # buffer, and the others, which are listed by group, read a bottleneck's output.
        self.buffer_norms: list[FastNormRelu] = []
        self.bottleneck_norms: list[list[FastNormRelu]] = []
        self.weights = arrange_once(
            network,
            f"stage{number}_{tiling.phases}_phases",
            lambda: self._declare_block(number, shape[-1]),
        )

    def __call__(self, x: Array) -> Array:
        """Apply the block. Both `x` and the result are [examples, *spatial, channels]."""
        tiling = self.spec.tiling
        tiles = self._train(x, self.batch) if self.batch else self._evaluate(x)
        return (tiling.after_pooling if self.weights.transition else tiling).untile(tiles)

    def _evaluate(self, x: Array) -> Array:
        # Evaluation need not wait for the moments of the whole batch. So each tile goes through
        # all layers at once, and stays in the cache.
        def one_tile(tile: Array) -> Array:
            output = dense_block(self.spec, tile[None], self.weights.groups, None)
            return self._finish(output.buffer, None, None)[0]

        # A tile that is in the cache gains nothing from bfloat16, and converting takes time.
        wide = x.astype(jnp.float32) if self.spec.tiling.for_cpu else x
        tiles: Array = lax.map(one_tile, self.spec.tiling.tile(wide))
        return tiles.astype(x.dtype)

    def _train(self, x: Array, batch: BatchInfo) -> Array:
        tiling = self.spec.tiling
        seeds = pixel_seeds(batch.seeds, tiling.spatial)
        mask = lax.broadcast_in_dim(batch.mask, seeds.shape, (0,))
        count = batch.size * math.prod(tiling.spatial)
        pixels = Pixels(tiling.tile(mask), tiling.tile(seeds), count)
        output = dense_block(self.spec, tiling.tile(x), self.weights.groups, pixels)
        assert output.moments is not None
        for norm in self.buffer_norms:
            norm.track(output.moments[:, : norm.channels], count)
        for norms, stacked in zip(self.bottleneck_norms, output.bottleneck_moments, strict=True):
            for norm, moments in zip(norms, () if stacked is None else stacked, strict=True):
                norm.track(moments, count)
        return self._finish(output.buffer, output.moments, pixels)

    def _finish(self, buffer: Array, moments: Array | None, pixels: Pixels | None) -> Array:
        """Apply the transition or the last activation to the block's filled buffer."""
        _, transition, final_affine = self.weights
        if transition is None:
            assert final_affine is not None
            affine = fold_moments(self.spec, final_affine, moments)
            return activate(self.spec, buffer, affine).astype(buffer.dtype)
        tiles = apply_unit(self.transition_spec, transition, buffer, moments, pixels)
        return tiles if self.transition_spec.pool_first else self.spec.tiling.pool(tiles)

    def _declare_block(self, number: int, inputs: int) -> _BlockWeights:
        design, tiling = self.design, self.spec.tiling
        layers, growth = design.blocks[number - 1], design.growth_rate
        widths = [(f"block{number}_layer{i + 1}", inputs + i * growth) for i in range(layers)]
        taps = design.kernel_size ** len(tiling.spatial)
        weights_per_input = design.bottleneck_channels if design.bottleneck else taps * growth
        size = group_size(tiling, layers, growth * weights_per_input, self.batch is not None)
        groups = [self._declare_group(dict(widths[i : i + size])) for i in range(0, layers, size)]

        channels = inputs + layers * growth
        if number == len(design.blocks):
            self.buffer_norms.append(FastNormRelu(self.conventions, channels, name="final_norm"))
            return _BlockWeights(groups, None, self._read_affine(self.buffer_norms[-1]))
        width, kept = {f"transition{number}": channels}, design.transition_channels(channels)
        stacked, norms = self._declare_units(self.transition_spec, width, kept, 1)
        self.buffer_norms += norms
        return _BlockWeights(groups, jax.tree.map(lambda stack: stack[0], stacked), None)

    def _declare_group(self, widths: dict[str, int]) -> Group:
        """Declare dense layers. `widths` maps each one's name to the channels that it reads."""
        design, starts = self.design, jnp.array(list(widths.values()))
        growth, size, inner = design.growth_rate, design.kernel_size, design.bottleneck_channels
        if design.bottleneck:
            inputs = {f"{name}_bottleneck": width for name, width in widths.items()}
            bottleneck, norms = self._declare_units(self.spec, inputs, inner, 1)
            between = dict.fromkeys(widths, inner)
            conv, bottleneck_norms = self._declare_units(self.spec, between, growth, size)
        else:
            bottleneck, bottleneck_norms = None, []
            conv, norms = self._declare_units(self.spec, widths, growth, size)
        self.buffer_norms += norms
        self.bottleneck_norms.append(bottleneck_norms)
        return Group(starts, bottleneck, conv)

    def _declare_units(
        self, spec: Spec, widths: dict[str, int], outputs: int, size: int
    ) -> tuple[Unit, list[FastNormRelu]]:
        """Declare a norm and a convolution for each name, and stack them at the widest's width."""
        widest, norms, affines, kernels = max(widths.values()), [], [], []
        for name, width in widths.items():
            norms.append(FastNormRelu(self.conventions, width, name=f"{name}_norm"))
            conv = FastConv(self.conventions, outputs, size, name=f"{name}_conv")
            affines.append(widen(self._read_affine(norms[-1]), widest, -1))
            kernels.append(widen(conv.kernel(len(spec.tiling.spatial), width), widest, -2))
        stacked = arrange_kernels(spec.output_tiling, jnp.stack(kernels))
        seeds = [layer_seed(name) for name in widths]
        return Unit(jnp.stack(affines), stacked, jnp.array(seeds)), norms

    def _read_affine(self, norm: FastNormRelu) -> Array:
        """Read a norm's scale and shift. To evaluate, fold its running moments into them."""
        affine = norm.affine()
        return affine if self.batch else fold(affine, norm.running_moments(), self.spec.epsilon)
