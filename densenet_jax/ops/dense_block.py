"""A dense block on one buffer, whose backward pass needs only that buffer and the bottlenecks."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from densenet_jax.ops.tiling import CHANNEL_AXIS, Tiling
from densenet_jax.ops.unit import Maps, Pixels, Plan, Unit, apply_unit, unit_gradients, with_moments

# A group of layers takes about half a second to compile. These two set how much padded work is
# worth saving that: see `group_size`.
MULTIPLICATIONS_WORTH_A_GROUP = 85_000_000
MOST_GROUPS = 12
EVALUATED_EXAMPLES = 64  # What an evaluation counts as: it compiles faster than a training step.


class Layers(NamedTuple):
    """Consecutive dense layers, stacked on a first axis so that they compile once, as a scan.

    All read as many channels as the last of them. The others have zero weights for the excess.
    """

    starts: Array | None  # Where in the buffer each one writes. A gradient has none.
    bottleneck: Unit | None
    conv: Unit


Output = tuple[Maps, list[Array | None]]
Saved = tuple[Maps, list[Maps | None], list[Layers], Pixels | None]


def group_size(tiling: Tiling, layers: int, added_weights: int, training: bool) -> int:
    """How many of a block's `layers` to stack, if each has `added_weights` more than the last.

    Compile time falls as 1 / size and padded work grows as the size, hence the square root.
    """
    if not tiling.for_cpu:
        return 1  # A loop would cost kernel launches, which is what limits an accelerator.
    examples = tiling.examples if training else EVALUATED_EXAMPLES
    added_work = added_weights * examples * math.prod(tiling.spatial)
    size = max(1, round(math.sqrt(MULTIPLICATIONS_WORTH_A_GROUP / added_work)))
    return math.ceil(layers / min(MOST_GROUPS, math.ceil(layers / size)))


def dense_block(plan: Plan, tiles: Array, groups: list[Layers], pixels: Pixels | None) -> Output:
    """`tiles` followed by every layer's maps, and the moments of each group's bottlenecks.

    The latter are [layers, 2, channels], for running statistics: no gradient flows through them.
    """
    added = sum(len(group.conv.kernel) * group.conv.outputs for group in groups)
    buffer = _along_channels(
        lambda axis, x: widen(x, x.shape[axis] + added, axis), with_moments(plan, tiles, pixels)
    )
    if pixels is None:
        return _forward(plan, buffer, groups, None)[0]
    return _fill(plan, buffer, groups, pixels)


def widen(x: Array, width: int, axis: int) -> Array:
    """`x` with zeros appended along `axis`."""
    added = [(0, (width - size) * (i == axis % x.ndim), 0) for i, size in enumerate(x.shape)]
    return lax.pad(x, x.dtype.type(0), added)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _fill(plan: Plan, buffer: Maps, groups: list[Layers], pixels: Pixels) -> Output:
    return _forward(plan, buffer, groups, pixels)[0]


def _forward(
    plan: Plan, buffer: Maps, groups: list[Layers], pixels: Pixels | None
) -> tuple[Output, Saved]:
    def make(unit: Unit, source: Maps) -> Maps:
        return with_moments(plan, apply_unit(plan, unit, source, pixels), pixels)

    def one_layer(buffer: Maps, layer: Layers) -> tuple[Maps, Maps | None]:
        inner = layer.bottleneck and make(layer.bottleneck, buffer)
        return _write(plan, buffer, layer.starts, make(layer.conv, inner or buffer)), inner

    bottlenecks = []
    for group in groups:
        buffer, inner = plan.storage.scan(one_layer, buffer, group)
        bottlenecks.append(inner)
    output = buffer, [inner and inner.moments for inner in bottlenecks]
    return output, (buffer, bottlenecks, groups, pixels)


def _backward(plan: Plan, saved: Saved, d_output: Output) -> tuple[Maps, list[Layers], None]:
    buffer, bottlenecks, groups, pixels = saved
    assert pixels is not None
    gradients = partial(unit_gradients, plan, pixels)

    def one_layer(
        d_buffer: Maps, layer_and_inner: tuple[Layers, Any], buffer: Maps
    ) -> tuple[Maps, Layers]:
        layer, inner = layer_and_inner
        (start, bottleneck, conv), d_buffer = _in_turn(plan.tiling, layer, d_buffer)
        new, d_new = (_read(plan, maps, start, conv.outputs) for maps in (buffer, d_buffer))
        if bottleneck is None:
            d_buffer, d_conv = gradients(conv, buffer, new, d_new, d_buffer)
            return d_buffer, Layers(None, None, d_conv)
        d_inner, d_conv = gradients(conv, inner, new, d_new, jax.tree.map(jnp.zeros_like, inner))
        d_buffer, d_bottleneck = gradients(bottleneck, buffer, inner, d_inner, d_buffer)
        return d_buffer, Layers(None, d_bottleneck, d_conv)

    d_buffer, _ = d_output
    d_groups = []
    for group, inner in zip(groups[::-1], bottlenecks[::-1], strict=True):
        d_buffer, d_group = plan.storage.scan(
            one_layer, d_buffer, (group, inner), buffer, reverse=True
        )
        d_groups.append(d_group)
    return d_buffer, d_groups[::-1], None


_fill.defvjp(_forward, _backward)


def _in_turn(tiling: Tiling, layer: Layers, d_buffer: Maps) -> tuple[Layers, Maps]:
    """The arguments, tied together so that a layer's backward pass waits for the one before.

    Where no loop stands in its way, XLA would otherwise keep every activation and its gradient.
    """
    if tiling.for_cpu:
        return layer, d_buffer
    # A barrier fixes the layout to the order of the axes, which must be the convolutions' own. The
    # channels of later layers are done with, and leaving them out saves XLA a copy of the rest.
    units, values = (layer.bottleneck, layer.conv), tiling.untile(d_buffer.values)
    needed = values[..., : (layer.bottleneck or layer.conv).affine.shape[1] + layer.conv.outputs]
    affines = [unit and unit.affine for unit in units]
    (first, second), needed = lax.optimization_barrier((affines, needed))
    bottleneck = layer.bottleneck and layer.bottleneck._replace(affine=first)
    layer = Layers(layer.starts, bottleneck, layer.conv._replace(affine=second))
    return layer, Maps(tiling.tile(widen(needed, values.shape[-1], -1)), d_buffer.moments)


def _read(plan: Plan, buffer: Maps, start: Any, channels: int) -> Maps:
    return _along_channels(lambda axis, x: plan.storage.read(x, start, channels, axis), buffer)


def _write(plan: Plan, buffer: Maps, start: Any, new: Maps) -> Maps:
    return _along_channels(
        lambda axis, x, part: plan.storage.write(x, part, start, axis), buffer, new
    )


def _along_channels(function: Callable[..., Array], *maps: Maps) -> Maps:
    """Apply `function(channel_axis, *arrays)` to the values of `maps`, and to their moments."""
    values, moments = zip(*maps, strict=True)
    return Maps(
        function(CHANNEL_AXIS, *values), None if moments[0] is None else function(1, *moments)
    )
