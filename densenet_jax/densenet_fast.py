"""The fast formulation of DenseNet: the standard one's function, from the same variables.

This file gathers the variables and keeps the running statistics; `ops` does the arithmetic.
docs/architecture.md explains the design.
"""

import math
from dataclasses import replace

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
        return self.architecture.stem == "imagenet"

    @nn.nowrap
    def needs_when_arranged(self, layer: str) -> bool:
        return not layer.startswith(("block", "transition", "final"))

    @nn.compact
    def body(self, x: Array, batch: BatchInfo | None) -> Array:
        x = self._stem(x, batch)
        for block in range(1, len(self.architecture.blocks) + 1):
            x = _Stage(self, block, x.shape, batch)(x)
        return x

    @nn.nowrap
    def _stem(self, x: Array, batch: BatchInfo | None) -> Array:
        design, channels = self.architecture, self.architecture.stem_channels
        if design.stem == "small":
            return FastConv(self.conventions, channels, design.kernel_size, name="stem_conv")(x)
        x = FastConv(self.conventions, channels, size=7, stride=2, name="stem_conv")(x)
        x = max_pool(FastNormRelu(self.conventions, channels, name="stem_norm")(x, batch))
        return materialize(x, -1) if self.conventions.for_cpu else x


class _Stage:
    """A dense block and what follows it: a transition, or the last activation."""

    def __init__(
        self, network: DenseNet, block: int, shape: tuple[int, ...], batch: BatchInfo | None
    ):
        design = network.architecture
        tiling = Tiling.choose(shape, design.kernel_size, network.conventions.for_cpu)
        self.design, self.conventions, self.batch = design, network.conventions, batch
        storage = Storage(as_bits=tiling.for_cpu and batch is not None)
        self.spec = Spec(tiling, storage, design.norm_epsilon, design.dropout, network.axis_name)
        self.readers: list[FastNormRelu] = []  # The norms that read the block's buffer.
        self.inner_norms: list[list[FastNormRelu]] = []  # Those that read bottlenecks, by group.

        # Pooling commutes with a 1x1 convolution and quarters its work, unless dropout is between.
        self.transition_spec = replace(self.spec, pool_first=not (batch and design.dropout))
        self.groups, self.transition, self.final_affine = arrange_once(
            network, f"stage{block}_{tiling.phases}_phases", lambda: self._declare(block, shape[-1])
        )

    def _declare(self, block: int, inputs: int) -> tuple[list[Group], Unit | None, Array | None]:
        """The block's layers, and either its transition or the last activation's affine."""
        design, tiling = self.design, self.spec.tiling
        layers, growth = design.blocks[block - 1], design.growth_rate
        widths = [(f"block{block}_layer{i + 1}", inputs + i * growth) for i in range(layers)]
        taps = design.kernel_size ** len(tiling.spatial)
        weights_per_input = design.bottleneck_channels if design.bottleneck else taps * growth
        size = group_size(tiling, layers, growth * weights_per_input, self.batch is not None)
        groups = [self._layers(dict(widths[i : i + size])) for i in range(0, layers, size)]

        channels = inputs + layers * growth
        if block == len(design.blocks):
            self.readers.append(FastNormRelu(self.conventions, channels, name="final_norm"))
            return groups, None, self._affine(self.readers[-1])
        width, kept = {f"transition{block}": channels}, design.transition_channels(channels)
        stacked = self._units(self.transition_spec, width, kept, 1, self.readers)
        return groups, jax.tree.map(lambda stack: stack[0], stacked), None

    def __call__(self, x: Array) -> Array:
        """From and to [examples, *spatial, channels]."""
        tiling = self.spec.tiling
        tiles = self._train(x, self.batch) if self.batch else self._evaluate(x)
        return (tiling.after_pooling if self.transition else tiling).untile(tiles)

    def _evaluate(self, x: Array) -> Array:
        def one_tile(tile: Array) -> Array:  # With no moments to wait for, it stays in the cache.
            buffer, *_ = dense_block(self.spec, tile[None], self.groups, None)
            return self._leave(buffer, None, None)[0]

        wide = x.astype(jnp.float32) if self.spec.tiling.for_cpu else x  # Narrow would be slower.
        tiles: Array = lax.map(one_tile, self.spec.tiling.tile(wide))
        return tiles.astype(x.dtype)

    def _train(self, x: Array, batch: BatchInfo) -> Array:
        tiling = self.spec.tiling
        seeds = pixel_seeds(batch.seeds, tiling.spatial)
        mask = lax.broadcast_in_dim(batch.mask, seeds.shape, (0,))
        count = batch.size * math.prod(tiling.spatial)
        pixels = Pixels(tiling.tile(mask), tiling.tile(seeds), count)
        buffer, moments, inner_moments = dense_block(self.spec, tiling.tile(x), self.groups, pixels)
        for norm in self.readers:
            norm.track(moments[:, : norm.channels], count)
        for norms, stacked in zip(self.inner_norms, inner_moments, strict=True):
            for norm, inner in zip(norms, () if stacked is None else stacked, strict=True):
                norm.track(inner, count)
        return self._leave(buffer, moments, pixels)

    def _leave(self, buffer: Array, moments: Array | None, pixels: Pixels | None) -> Array:
        if self.transition is None:
            assert self.final_affine is not None
            affine = fold_moments(self.spec, self.final_affine, moments)
            return activate(self.spec, buffer, affine).astype(buffer.dtype)
        tiles = apply_unit(self.transition_spec, self.transition, buffer, moments, pixels)
        return tiles if self.transition_spec.pool_first else self.spec.tiling.pool(tiles)

    def _layers(self, widths: dict[str, int]) -> Group:
        """Declare the dense layers that have these names and read so many channels."""
        design, starts = self.design, jnp.array(list(widths.values()))
        self.inner_norms.append([])
        bottleneck, norms = None, self.readers
        if design.bottleneck:
            inputs = {f"{name}_bottleneck": width for name, width in widths.items()}
            bottleneck = self._units(self.spec, inputs, design.bottleneck_channels, 1, norms)
            widths, norms = dict.fromkeys(widths, design.bottleneck_channels), self.inner_norms[-1]
        conv = self._units(self.spec, widths, design.growth_rate, design.kernel_size, norms)
        return Group(starts, bottleneck, conv)

    def _units(
        self, spec: Spec, widths: dict[str, int], outputs: int, size: int, norms: list[FastNormRelu]
    ) -> Unit:
        """Declare the standard formulation's variables, stack them, and add to `norms`."""
        widest, affines, kernels = max(widths.values()), [], []
        for name, width in widths.items():
            norms.append(FastNormRelu(self.conventions, width, name=f"{name}_norm"))
            conv = FastConv(self.conventions, outputs, size, name=f"{name}_conv")
            affines.append(widen(self._affine(norms[-1]), widest, -1))
            kernels.append(widen(conv.kernel(len(spec.tiling.spatial), width), widest, -2))
        stacked = arrange_kernels(spec.output_tiling, jnp.stack(kernels))
        return Unit(jnp.stack(affines), stacked, jnp.array([layer_seed(name) for name in widths]))

    def _affine(self, norm: FastNormRelu) -> Array:
        affine = norm.affine()
        return affine if self.batch else fold(affine, norm.running_moments(), self.spec.epsilon)
