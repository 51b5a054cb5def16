"""A dense block on one buffer, whose backward pass needs only that buffer and the bottlenecks."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from densenet_jax.ops.dense.tiling import CHANNEL_AXIS, Tiling
from densenet_jax.ops.dense.unit import (
    Maps,
    Pixels,
    Spec,
    Unit,
    measure,
    unit_gradients,
    write_unit,
)
from densenet_jax.ops.padding import widen

# A group of layers takes about a second to compile for training. These set how much padded work is
# worth saving that: see `group_size`.
MULTIPLICATIONS_WORTH_A_GROUP = 85_000_000
MOST_GROUPS = 12
# Evaluation compiles several times faster, and is run in far smaller batches.
EVALUATION_WEIGHT = 32
MOST_EVALUATION_GROUPS = 16


class Group(NamedTuple):
    """Consecutive dense layers, stacked on a first axis so that they compile once, as a scan.

    All read as many channels as the last of them. The others have zero weights for the excess.
    """

    starts: Any  # [layers]: the channel of the buffer where each one writes. A gradient has none.
    bottleneck: Unit | None
    conv: Unit


# The buffer, its moments, and for each group the moments of its bottlenecks, if it has any.
Output = tuple[Array, Any, list[Any]]


def group_size(tiling: Tiling, layers: int, added_weights: int, training: bool) -> int:
    """How many of a block's `layers` to stack, if each has `added_weights` more than the last.

    Compile time falls as 1 / size and padded work grows as the size, hence the square root.
    """
    if not tiling.for_cpu:
        return 1  # A loop would cost kernel launches, which is what limits an accelerator.
    weight, most = (1, MOST_GROUPS) if training else (EVALUATION_WEIGHT, MOST_EVALUATION_GROUPS)
    added_work = weight * added_weights * tiling.examples * math.prod(tiling.spatial)
    size = max(1, round(math.sqrt(MULTIPLICATIONS_WORTH_A_GROUP / added_work)))
    return math.ceil(layers / min(most, math.ceil(layers / size)))


def dense_block(spec: Spec, tiles: Array, groups: list[Group], pixels: Pixels | None) -> Output:
    """`tiles` followed by every layer's maps, their moments, and those of the bottlenecks.

    The latter are [layers, 2, channels], for running statistics: no gradient flows through them.
    """
    added = sum(len(group.conv.kernel) * group.conv.outputs for group in groups)
    width = tiles.shape[CHANNEL_AXIS] + added
    buffer = widen(tiles, width, CHANNEL_AXIS)
    if pixels is None:
        return _forward(spec, buffer, None, groups, None)[0]
    return _fill(spec, buffer, widen(measure(spec, tiles, pixels), width, 1), groups, pixels)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _fill(spec: Spec, buffer: Array, moments: Array, groups: list[Group], pixels: Pixels) -> Output:
    return _forward(spec, buffer, moments, groups, pixels)[0]


def _forward(
    spec: Spec, buffer: Array, moments: Any, groups: list[Group], pixels: Pixels | None
) -> tuple[Output, Any]:
    def one_layer(carry: Any, layer_and_place: tuple[Group, Any]) -> tuple[Any, Any]:
        (buffer, moments, inner), ((start, bottleneck, conv), place) = carry, layer_and_place
        source = Maps(buffer, moments)
        if bottleneck:
            source = write_unit(spec, bottleneck, source, pixels, inner, place if pixels else 0)
            inner = None if inner is None else source.values
        new = write_unit(spec, conv, source, pixels)
        if pixels:
            moments = lax.dynamic_update_slice_in_dim(moments, new.moments, start, 1)
        buffer = spec.storage.write(buffer, None, start, new.values)
        return (buffer, moments, inner), bottleneck and source.moments

    inners, inner_moments = [], []
    for group in groups:
        # To train, the group's bottlenecks stay, side by side in a buffer of their own.
        kept = len(group.conv.kernel) if pixels else 0
        carry = buffer, moments, _bottleneck_buffer(buffer, group, kept)
        layers = group, _places(group)
        (buffer, moments, inner), stacked = spec.storage.scan(one_layer, carry, layers)
        inners.append(inner)
        inner_moments.append(stacked)
    output = buffer, moments, inner_moments
    return output, (output, inners, groups, pixels)


def _backward(spec: Spec, saved: Any, d_output: Output) -> tuple[Any, ...]:
    (buffer, moments, inner_moments), inners, groups, pixels = saved

    # Last layer first: by its turn, all readers of its maps have added to their gradient.
    def one_layer(carry: Any, stacked: Any, buffer: Array, inner: Array) -> tuple[Any, Group]:
        (d_buffer, d_moments, d_inner), (layer, place, own_moments) = carry, stacked
        (start, bottleneck, conv), d_buffer = _in_turn(spec.tiling, layer, d_buffer)
        own = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=conv.outputs, axis=1)
        source, made = Maps(buffer, moments), Maps(buffer, own(moments), start)
        # A copy, since the gradient of the earlier channels is about to be added in place.
        d_made = Maps(spec.storage.read(d_buffer, None, start, conv.outputs), own(d_moments))
        first, d_conv = bottleneck or conv, None
        if bottleneck:
            between = Maps(inner, own_moments, place)
            d_made, d_conv = unit_gradients(
                spec, conv, between, pixels, made, d_made, d_inner, add=False
            )
            made, d_inner = between, d_made.values
        d_source, d_first = unit_gradients(
            spec, first, source, pixels, made, d_made, d_buffer, add=True
        )
        d_layer = Group(None, d_first, d_conv) if d_conv else Group(None, None, d_first)
        return (d_source.values, d_moments + d_source.moments, d_inner), d_layer

    carry, d_groups = (*d_output[:2], _bottleneck_buffer(buffer, groups[0], 1)), []
    for group, inner, stacked in list(zip(groups, inners, inner_moments, strict=True))[::-1]:
        layers = group, _places(group), stacked
        carry, d_group = spec.storage.scan(one_layer, carry, layers, buffer, inner, reverse=True)
        d_groups.append(d_group)
    return *carry[:2], d_groups[::-1], None


_fill.defvjp(_forward, _backward)


def _bottleneck_buffer(buffer: Array, group: Group, layers: int) -> Array | None:
    if not (group.bottleneck and layers):
        return None
    channels = layers * group.bottleneck.outputs
    return jnp.zeros((*buffer.shape[:2], channels, *buffer.shape[3:]), buffer.dtype)


def _places(group: Group) -> Array | None:
    """Where each layer's bottleneck starts in the group's buffer of them."""
    return group.bottleneck and jnp.arange(len(group.conv.kernel)) * group.bottleneck.outputs


def _in_turn(tiling: Tiling, layer: Group, d_buffer: Array) -> tuple[Group, Array]:
    """The arguments, tied together so that a layer's backward pass waits for the one before.

    Where no loop stands in its way, XLA would otherwise keep every activation and its gradient.
    """
    if tiling.for_cpu:
        return layer, d_buffer
    # A barrier fixes the layout to the order of the axes, which must be the convolutions' own. The
    # channels of later layers are done with, and leaving them out saves XLA a copy of the rest.
    units, values = (layer.bottleneck, layer.conv), tiling.untile(d_buffer)
    needed = values[..., : (layer.bottleneck or layer.conv).inputs + layer.conv.outputs]
    affines = [unit and unit.affine for unit in units]
    (first, second), needed = lax.optimization_barrier((affines, needed))
    bottleneck = layer.bottleneck and layer.bottleneck._replace(affine=first)
    layer = Group(layer.starts, bottleneck, layer.conv._replace(affine=second))
    return layer, tiling.tile(widen(needed, values.shape[-1], -1))
