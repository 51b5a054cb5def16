"""The paper's composite function on tiled maps: normalisation, ReLU, convolution, dropout.

Normalisation is folded into one scale and shift. All else happens a tile at a time, while the tile
is in the cache. The activation is never stored: the backward pass makes it again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from densenet_jax.ops.dense.tile_convolution import convolve_tile, tile_gradients
from densenet_jax.ops.dense.tiling import CHANNEL_AXIS, Tiling
from densenet_jax.ops.dropout import drop
from densenet_jax.ops.normalization import fold, merge_tallies, tally
from densenet_jax.ops.storage import Storage, stored


@dataclass(frozen=True)
class Spec:
    """What is fixed at compile time."""

    tiling: Tiling
    storage: Storage
    epsilon: float
    dropout: float
    axis_name: str | None
    pool_first: bool = False  # Average-pool the activation before the convolution.

    @property
    def output_tiling(self) -> Tiling:
        return self.tiling.pooled() if self.pool_first else self.tiling


class Pixels(NamedTuple):
    """A training batch, tiled like one channel. An evaluation has none."""

    mask: Array  # 0 where the pixel is padding.
    seeds: Array
    total: Array  # Of the real pixels on all devices together.


class Maps(NamedTuple):
    """Some channels of a buffer: from `start` on, as many as their user needs."""

    values: Array  # Tiles, not normalised.
    moments: Any  # [2, channels] of just those channels, or None when evaluating.
    start: Any = 0


class Unit(NamedTuple):
    """One unit's weights."""

    affine: Array  # Scale and shift [2, inputs]; to evaluate, with the running moments folded in.
    kernel: Array  # From `arrange_kernels`.
    seed: Any  # Of its dropout. A gradient has none.

    @property
    def inputs(self) -> int:
        return self.affine.shape[-1]

    @property
    def outputs(self) -> int:
        return self.kernel.shape[-2]


def measure(spec: Spec, tiles: Array, pixels: Pixels) -> Array:
    """The moments [2, channels] of `tiles`."""
    return merge_tallies(_tally(spec, tiles, pixels.mask)[None], spec.axis_name)


def folded(spec: Spec, affine: Array, moments: Array | None) -> Array:
    """The scale and shift [2, inputs] that `activate` takes."""
    if moments is not None:
        affine = fold(affine, moments[:, : affine.shape[1]], spec.epsilon)
    return _stored(spec, affine)


def activate(spec: Spec, tiles: Array, affine: Array) -> Array:
    """Scale, shift and ReLU, in float32."""
    # The form of the broadcast decides that of the gradients' sums, and so their speed.
    if spec.tiling.for_cpu:
        scale, shift = (_per_channel(row, tiles) for row in affine)
    else:  # One sum for both is one kernel fewer.
        scale, shift = lax.broadcast_in_dim(affine, (2, *tiles.shape), (0, CHANNEL_AXIS + 1))
    x = tiles * scale + shift
    return jnp.where(x <= 0, 0, x)  # Faster than `maximum` on a CPU, and it too keeps NaN.


def write_unit(
    spec: Spec,
    unit: Unit,
    source: Maps,
    pixels: Pixels | None,
    target: Array | None = None,
    start: Any = 0,
    measured: bool = True,
) -> Maps:
    """The unit's output, in new tiles or else in `target` from the channel `start` on."""
    affine, storage = folded(spec, unit.affine, source.moments), spec.storage
    if target is None:
        tiling = spec.output_tiling
        shape = (len(source.values), tiling.phases, unit.outputs, *tiling.pixels)
        target = jnp.zeros(shape, source.values.dtype)

    def one_tile(target: Array, index: Array, tiles: Array) -> tuple[Array, Array | None]:
        x = _activation(spec, storage.read(tiles, index, source.start, unit.inputs), affine)
        y = convolve_tile(spec.output_tiling, x, unit.kernel)
        y = _drop(spec, y, unit, pixels, index).astype(target.dtype)
        mask = storage.read(pixels.mask, index, 0, 1) if pixels and measured else None
        counted = None if mask is None else _tally(spec, y, mask)
        return storage.write(target, index, start, y), counted

    target, tallies = storage.scan(one_tile, target, np.arange(len(target)), source.values)
    return Maps(target, None if tallies is None else merge_tallies(tallies, spec.axis_name), start)


def unit_gradients(
    spec: Spec,
    unit: Unit,
    source: Maps,
    pixels: Pixels | None,
    made: Maps | None,
    d_made: Maps,
    d_tiles: Array,
    add: bool,
) -> tuple[Maps, Unit]:
    """Pull back `d_made`, the gradient of the unit's output and, given `made`, of its moments.

    `made` is that output itself. The source's gradient is written to the first channels of
    `d_tiles`, or with `add` added there. Returns it, with that of its moments, and the weights'.
    """
    affine, unfold = jax.vjp(partial(folded, spec), unit.affine, source.moments)
    storage, kernel = spec.storage, jnp.moveaxis(unit.kernel, -1, 1)
    if spec.tiling.for_cpu:
        kernel = lax.optimization_barrier(kernel)  # Transpose once, not in every tile's product.
    through_moments = made and pixels and _through_moments(spec, made, d_made, pixels)

    def one_tile(totals: Any, index: Array, tiles: Array, d_outputs: Array, outputs: Any) -> Any:
        dy = storage.read(d_outputs, index, d_made.start, unit.outputs)
        if made and through_moments:
            dy += through_moments(storage.read(outputs, index, made.start, unit.outputs), index)
        tile = storage.read(tiles, index, source.start, unit.inputs)
        x, pull_back = jax.vjp(partial(_activation, spec), tile, affine)
        dy = _drop(spec, dy, unit, pixels, index).astype(x.dtype)
        dx, d_kernel = tile_gradients(spec.output_tiling, x, kernel, dy)
        d_tile, d_affine = pull_back(dx)
        if add:
            d_tile += storage.read(totals[0], index, 0, unit.inputs)
        d_tiles = storage.write(totals[0], index, 0, d_tile)
        return (d_tiles, totals[1] + d_affine, totals[2] + d_kernel.ravel()), None

    totals = d_tiles, jnp.zeros_like(affine), jnp.zeros(kernel.size)  # Flat sums vectorise.
    maps = source.values, d_made.values, made and made.values
    d_tiles, d_affine, d_kernel = storage.scan(one_tile, totals, np.arange(len(d_tiles)), *maps)[0]
    (d_affine, d_moments), d_kernel = unfold(d_affine), d_kernel.reshape(kernel.shape)
    return Maps(d_tiles, d_moments), Unit(d_affine, jnp.moveaxis(d_kernel, 1, -1), None)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def apply_unit(spec: Spec, unit: Unit, tiles: Array, moments: Any, pixels: Pixels | None) -> Array:
    """A unit on its own, as a differentiable function from tiles to tiles."""
    return write_unit(spec, unit, Maps(tiles, moments), pixels, measured=False).values


def _apply_backward(spec: Spec, saved: tuple[Any, ...], dy: Array) -> tuple[Any, ...]:
    unit, tiles, moments, pixels = saved
    source, d_tiles = Maps(tiles, moments), jnp.zeros_like(tiles)
    d_source, d_unit = unit_gradients(
        spec, unit, source, pixels, None, Maps(dy, None), d_tiles, add=False
    )
    return d_unit, d_source.values, d_source.moments, None


apply_unit.defvjp(lambda spec, *saved: (apply_unit(spec, *saved), saved), _apply_backward)


def _through_moments(
    spec: Spec, maps: Maps, d_maps: Maps, pixels: Pixels
) -> Callable[[Array, Array], Array]:
    """The gradient that reaches a tile of `maps` through the moments, from it and its index."""
    summed = d_maps.moments if spec.axis_name is None else lax.psum(d_maps.moments, spec.axis_name)
    (d_mean, d_var), (mean, _) = summed / pixels.total, maps.moments
    factors = _stored(spec, jnp.stack([d_mean, 2 * d_var, mean]))

    def gradient(tile: Array, index: Array) -> Array:
        offset, slope, mean = (_per_channel(row, tile) for row in factors)
        return (offset + slope * (tile - mean)) * spec.storage.read(pixels.mask, index, 0, 1)

    return gradient


def _stored(spec: Spec, rows: Array) -> Array:
    # Or even picking this layer from its stack would be done for each pixel.
    return stored(rows, -2) if spec.tiling.for_cpu else rows


def _per_channel(row: Array, tiles: Array) -> Array:
    return lax.broadcast_in_dim(row, tiles.shape, (CHANNEL_AXIS,))


def _tally(spec: Spec, tiles: Array, mask: Array) -> Array:
    return tally(tiles, mask, CHANNEL_AXIS, one_pass=not spec.tiling.for_cpu)


def _drop(spec: Spec, tile: Array, unit: Unit, pixels: Pixels | None, index: Array) -> Array:
    if pixels is None or not spec.dropout:
        return tile
    return drop(
        tile, spec.dropout, spec.storage.read(pixels.seeds, index, 0, 1), unit.seed, CHANNEL_AXIS
    )


def _activation(spec: Spec, tile: Array, affine: Array) -> Array:
    x = activate(spec, tile, affine)
    x = spec.tiling.pool(x) if spec.pool_first else x
    return x if spec.tiling.for_cpu else x.astype(tile.dtype)  # CPUs multiply in float32.
