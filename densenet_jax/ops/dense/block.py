"""A dense block whose layers all write into one buffer.

The backward pass is written by hand, and needs only that buffer and the bottlenecks' outputs. So
memory grows with the depth, and not with its square.
"""

import math
import operator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from densenet_jax.ops.dense.tiling import CHANNEL_AXIS, Tiling
from densenet_jax.ops.dense.unit import (
    Maps,
    Pixels,
    Spec,
    Unit,
    measure_moments,
    unit_gradients,
    write_unit,
)
from densenet_jax.ops.padding import widen

# Each group of layers takes about a second to compile for training. Larger groups compile sooner
# but waste more multiplications on padding. This many for each step are worth one more group.
MULTIPLICATIONS_WORTH_A_GROUP = 85_000_000
MOST_GROUPS = 12
# Evaluation compiles several times faster and runs in far smaller batches, so its waste counts
# this many times as much.
EVALUATION_WEIGHT = 32
MOST_EVALUATION_GROUPS = 16


class Group(NamedTuple):
    """Consecutive dense layers, stacked on a first axis so that they compile once, as a loop.

    All of them read as many channels as the last one does. The earlier ones have zero weights for
    the channels that they should not see. Inside the loop, the same type holds one layer.
    """

    starts: Array | None  # [layers]: the channel where each layer writes. None in a gradient.
    bottleneck: Unit | None
    conv: Unit


class BlockOutput(NamedTuple):
    """What a dense block computes, or its gradient. To evaluate, it measures no moments."""

    buffer: Array  # Tiles of the block's input, followed by every layer's maps.
    moments: Array | None  # The buffer's mean and variance, [2, channels].
    # For each group, the moments [layers, 2, channels] of its bottlenecks, if it has any. They are
    # only for the running statistics, so no gradient flows through them.
    bottleneck_moments: list[Array | None]


class _Buffers(NamedTuple):
    """What the loop over a group's layers updates. The backward loop holds the gradients."""

    buffer: Array
    moments: Array | None
    bottlenecks: Array | None


class _Saved(NamedTuple):
    """What the forward pass leaves for the backward pass."""

    output: BlockOutput
    bottlenecks: list[Array | None]  # For each group, its bottlenecks' outputs side by side.
    groups: list[Group]
    pixels: Pixels | None


def group_size(tiling: Tiling, layers: int, added_weights: int, training: bool) -> int:
    """Choose how many layers to stack in a group.

    The time to compile falls as 1 / size, and the wasted work grows as the size. Their sum is
    smallest at a square root.

    Args:
        tiling: The layout of the block's maps.
        layers: The number of layers in the block.
        added_weights: How many more weights each layer has than the one before it.
        training: Whether the block is compiled for training.

    Returns:
        The number of layers in each group. The last group may have fewer.
    """
    if not tiling.for_cpu:
        return 1  # A loop would cost kernel launches, which are what limits an accelerator.
    weight, most = (1, MOST_GROUPS) if training else (EVALUATION_WEIGHT, MOST_EVALUATION_GROUPS)
    added_work = weight * added_weights * tiling.examples * math.prod(tiling.spatial)
    size = max(1, round(math.sqrt(MULTIPLICATIONS_WORTH_A_GROUP / added_work)))
    return math.ceil(layers / min(most, math.ceil(layers / size)))


def dense_block(
    spec: Spec, tiles: Array, groups: list[Group], pixels: Pixels | None
) -> BlockOutput:
    """Run all layers of a dense block.

    Args:
        spec: The block's settings.
        tiles: Its input, [tiles, phases, channels, *pixels].
        groups: Its layers' weights.
        pixels: The training batch, or None to evaluate.

    Returns:
        The input followed by every layer's maps, and the moments that training measured.
    """
    added = sum(len(group.conv.kernel) * group.conv.outputs for group in groups)
    width = tiles.shape[CHANNEL_AXIS] + added
    buffer = widen(tiles, width, CHANNEL_AXIS)
    if pixels is None:
        return _forward(spec, buffer, None, groups, None)[0]
    moments = widen(measure_moments(spec, tiles, pixels), width, 1)
    return _fill(spec, buffer, moments, groups, pixels)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _fill(
    spec: Spec, buffer: Array, moments: Array, groups: list[Group], pixels: Pixels
) -> BlockOutput:
    """Fill in the layers' channels of `buffer` and `moments`, which start as zeros."""
    return _forward(spec, buffer, moments, groups, pixels)[0]


def _forward(
    spec: Spec, buffer: Array, moments: Array | None, groups: list[Group], pixels: Pixels | None
) -> tuple[BlockOutput, _Saved]:
    def one_layer(
        carry: _Buffers, entry: tuple[Group, Array | None]
    ) -> tuple[_Buffers, Array | None]:
        (buffer, moments, bottlenecks), (layer, place) = carry, entry
        assert layer.starts is not None
        source, bottleneck_moments = Maps(buffer, moments), None
        if layer.bottleneck:
            start = 0 if bottlenecks is None or place is None else place
            source = write_unit(spec, layer.bottleneck, source, pixels, bottlenecks, start)
            bottlenecks = None if bottlenecks is None else source.values
            bottleneck_moments = source.moments
        new = write_unit(spec, layer.conv, source, pixels)
        if moments is not None and new.moments is not None:
            moments = lax.dynamic_update_slice_in_dim(moments, new.moments, layer.starts, 1)
        buffer = spec.storage.write(buffer, None, layer.starts, new.values)
        return _Buffers(buffer, moments, bottlenecks), bottleneck_moments

    all_bottlenecks, bottleneck_moments = [], []
    for group in groups:
        # Only training keeps the bottlenecks' outputs, which its backward pass reads.
        kept = len(group.conv.kernel) if pixels else 0
        carry = _Buffers(buffer, moments, _bottleneck_buffer(buffer, group, kept))
        carry, stacked = spec.storage.scan(one_layer, carry, (group, _places(group)), ())
        buffer, moments = carry.buffer, carry.moments
        all_bottlenecks.append(carry.bottlenecks)
        bottleneck_moments.append(stacked)
    output = BlockOutput(buffer, moments, bottleneck_moments)
    return output, _Saved(output, all_bottlenecks, groups, pixels)


def _backward(
    spec: Spec, saved: _Saved, d_output: BlockOutput
) -> tuple[Array, Array | None, list[Group], None]:
    """Go through the layers from the last to the first.

    By the time a layer's turn comes, all readers of its maps have added to their gradient.
    """
    moments, pixels = saved.output.moments, saved.pixels
    assert moments is not None  # Only training comes here, and it measures the moments.

    def one_layer(
        carry: _Buffers,
        entry: tuple[Group, Array | None, Array | None],
        buffer: Array,
        bottlenecks: Array | None,
    ) -> tuple[_Buffers, Group]:
        (d_buffer, d_moments, d_bottleneck), (layer, place, bottleneck_moments) = carry, entry
        (start, bottleneck, conv), d_buffer = _wait_for_later_layers(spec.tiling, layer, d_buffer)
        assert start is not None
        assert d_moments is not None
        own = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=conv.outputs, axis=1)
        source, output = Maps(buffer, moments), Maps(buffer, own(moments), start)
        # This is a copy, since the gradient of the earlier channels is about to be added in place.
        d_output = Maps(spec.storage.read(d_buffer, None, start, conv.outputs), own(d_moments))
        d_conv = None
        if bottlenecks is not None and d_bottleneck is not None and place is not None:
            between = Maps(bottlenecks, bottleneck_moments, place)
            d_output, d_conv = unit_gradients(
                spec, conv, between, pixels, output, d_output, d_bottleneck, add=False
            )
            output, d_bottleneck = between, d_output.values
        d_source, d_first = unit_gradients(
            spec, bottleneck or conv, source, pixels, output, d_output, d_buffer, add=True
        )
        d_layer = Group(None, d_first, d_conv) if d_conv else Group(None, None, d_first)
        d_moments = jax.tree.map(operator.add, d_moments, d_source.moments)
        return _Buffers(d_source.values, d_moments, d_bottleneck), d_layer

    buffer, groups, d_groups = saved.output.buffer, saved.groups, []
    # The layers take turns with one buffer for the gradient of a bottleneck's output.
    carry = _Buffers(d_output.buffer, d_output.moments, _bottleneck_buffer(buffer, groups[0], 1))
    for number, group in reversed(list(enumerate(groups))):
        layers = group, _places(group), saved.output.bottleneck_moments[number]
        buffers = buffer, saved.bottlenecks[number]
        carry, d_group = spec.storage.scan(one_layer, carry, layers, buffers, reverse=True)
        d_groups.append(d_group)
    return carry.buffer, carry.moments, d_groups[::-1], None


_fill.defvjp(_forward, _backward)


def _bottleneck_buffer(buffer: Array, group: Group, layers: int) -> Array | None:
    """Make tiles of zeros for the outputs of `layers` bottlenecks, or None if there are none."""
    if not (group.bottleneck and layers):
        return None
    channels = layers * group.bottleneck.outputs
    return jnp.zeros((*buffer.shape[:2], channels, *buffer.shape[3:]), buffer.dtype)


def _places(group: Group) -> Array | None:
    """Find the channel where each layer's bottleneck starts, in the group's buffer of them."""
    if group.bottleneck is None:
        return None
    return jnp.arange(len(group.conv.kernel)) * group.bottleneck.outputs


def _wait_for_later_layers(tiling: Tiling, layer: Group, d_buffer: Array) -> tuple[Group, Array]:
    """Return the same values, tied together so that `layer` cannot be used before `d_buffer` is.

    An accelerator's layers are not in a loop. Without this tie, XLA would notice that the backward
    pass computes the forward pass's activations again, and would keep them all in memory instead.
    """
    if tiling.for_cpu:
        return layer, d_buffer
    # A barrier fixes an array's layout to the order of its axes, so the gradient passes it untiled,
    # in the order that the convolutions use. The later layers' channels are no longer needed, and
    # leaving them out saves XLA a copy of the others.
    units, values = (layer.bottleneck, layer.conv), tiling.untile(d_buffer)
    needed = values[..., : (layer.bottleneck or layer.conv).inputs + layer.conv.outputs]
    affines = [None if unit is None else unit.affine for unit in units]
    (first, second), needed = lax.optimization_barrier((affines, needed))
    bottleneck = None if layer.bottleneck is None else layer.bottleneck._replace(affine=first)
    layer = Group(layer.starts, bottleneck, layer.conv._replace(affine=second))
    return layer, tiling.tile(widen(needed, values.shape[-1], -1))
