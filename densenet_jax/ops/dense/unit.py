"""A unit is the paper's composite function: normalisation, ReLU, convolution and dropout.

The normalisation is folded into one scale and shift for each channel. Everything else happens one
tile at a time, while that tile is in the cache. The activation is never stored: the backward pass
computes it again. A name that starts with `d_` holds the gradient of what it names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from densenet_jax.ops.dense.storage import Index, Storage, materialize
from densenet_jax.ops.dense.tile_convolution import convolve_tile, tile_gradients
from densenet_jax.ops.dense.tiling import CHANNEL_AXIS, Tiling
from densenet_jax.ops.dropout import drop
from densenet_jax.ops.normalization import fold, merge_tallies, tally


@dataclass(frozen=True)
class Spec:
    """The settings of a dense block that are fixed when it is compiled."""

    tiling: Tiling
    storage: Storage
    epsilon: float  # Of the normalisation.
    dropout: float
    axis_name: str | None  # The devices that share the batch, if any.
    pool_first: bool = False  # Whether the activation is average-pooled before the convolution.

    @property
    def output_tiling(self) -> Tiling:
        """The layout of a unit's output."""
        return self.tiling.after_pooling if self.pool_first else self.tiling


class Pixels(NamedTuple):
    """What training must know about each pixel of a batch. Evaluation passes None instead."""

    mask: Array  # Tiles of one channel: 1 in a real example, and 0 in padding.
    seeds: Array  # Tiles of one channel, for dropout.
    total: Array  # The number of real pixels on all devices together.


class Maps(NamedTuple):
    """Consecutive channels of a buffer with their moments, or else the gradients of both."""

    values: Array  # The whole buffer, as tiles that are not normalised.
    moments: Array | None  # The mean and variance [2, channels] from `start` on. None to evaluate.
    start: Index = 0  # The first of the channels. The unit that uses them knows their number.


class Unit(NamedTuple):
    """The weights of one unit, or their gradients."""

    # The scale and shift [2, inputs]. To evaluate, the running moments are folded in already.
    affine: Array
    kernel: Array  # From `arrange_kernels`.
    seed: Array | None  # The layer's seed for dropout. It is None in a gradient.

    @property
    def inputs(self) -> int:
        """The number of channels that the unit reads."""
        return self.affine.shape[-1]

    @property
    def outputs(self) -> int:
        """The number of channels that the unit writes."""
        return self.kernel.shape[-2]


class _Gradients(NamedTuple):
    """What the backward pass of a unit has gathered from the tiles so far."""

    d_tiles: Array
    d_affine: Array
    d_kernel: Array  # Flat, because XLA vectorises a sum of flat arrays better.


def measure_moments(spec: Spec, tiles: Array, pixels: Pixels) -> Array:
    """Measure each channel over the real pixels of all devices.

    Args:
        spec: The block's settings.
        tiles: [tiles, phases, channels, *pixels].
        pixels: Says which pixels are real.

    Returns:
        The mean and variance, [2, channels].
    """
    return merge_tallies(_tally(spec, tiles, pixels.mask)[None], spec.axis_name)


def fold_moments(spec: Spec, affine: Array, moments: Array | None) -> Array:
    """Make the scale and shift that `activate` takes.

    Args:
        spec: The block's settings.
        affine: The learned scale and shift, [2, inputs].
        moments: The batch's mean and variance [2, at least inputs], or None if `affine` includes
            the normalisation already.

    Returns:
        One scale and shift [2, inputs] that both normalises and applies `affine`.
    """
    if moments is not None:
        affine = fold(affine, moments[:, : affine.shape[1]], spec.epsilon)
    return _compute_once(spec, affine)


def activate(spec: Spec, tiles: Array, affine: Array) -> Array:
    """Scale and shift each channel, and apply ReLU.

    Args:
        spec: The block's settings.
        tiles: [tiles, phases, channels, *pixels].
        affine: The result of `fold_moments`.

    Returns:
        Tiles of the same shape, in float32.
    """
    # The gradient of a broadcast is a sum. A CPU is faster with separate sums for the scale and the
    # shift, and an accelerator with one sum for both, which saves it a kernel launch.
    if spec.tiling.for_cpu:
        scale, shift = (_per_channel(row, tiles) for row in affine)
    else:
        scale, shift = lax.broadcast_in_dim(affine, (2, *tiles.shape), (0, CHANNEL_AXIS + 1))
    x = tiles * scale + shift
    return jnp.where(x <= 0, 0, x)  # Like `maximum`, this keeps NaN, and it is faster on a CPU.


def write_unit(
    spec: Spec,
    unit: Unit,
    source: Maps,
    pixels: Pixels | None,
    target: Array | None = None,
    start: Index = 0,
    measure: bool = True,
) -> Maps:
    """Run a unit forwards, one tile at a time.

    Args:
        spec: The block's settings.
        unit: The weights.
        source: The maps that the unit reads.
        pixels: The training batch, or None to evaluate.
        target: The buffer to write the output into, or None for a new one.
        start: The first channel of `target` to write.
        measure: Whether training needs the moments of the output.

    Returns:
        The output, with its moments if they were measured.
    """
    affine, storage = fold_moments(spec, unit.affine, source.moments), spec.storage
    if target is None:
        tiling = spec.output_tiling
        shape = (len(source.values), tiling.phases, unit.outputs, *tiling.pixels)
        target = jnp.zeros(shape, source.values.dtype)

    def one_tile(target: Array, index: Array, tiles: Array) -> tuple[Array, Array | None]:
        x = _activation(spec, storage.read(tiles, index, source.start, unit.inputs), affine)
        y = convolve_tile(spec.output_tiling, x, unit.kernel)
        y = _drop(spec, y, unit, pixels, index).astype(target.dtype)
        mask = storage.read(pixels.mask, index, 0, 1) if pixels and measure else None
        counted = None if mask is None else _tally(spec, y, mask)
        return storage.write(target, index, start, y), counted

    target, tallies = storage.scan(one_tile, target, _tile_numbers(target), (source.values,))
    return Maps(target, None if tallies is None else merge_tallies(tallies, spec.axis_name), start)


def unit_gradients(
    spec: Spec,
    unit: Unit,
    source: Maps,
    pixels: Pixels | None,
    output: Maps | None,
    d_output: Maps,
    d_tiles: Array,
    add: bool,
) -> tuple[Maps, Unit]:
    """Run a unit backwards, one tile at a time.

    Args:
        spec: The block's settings.
        unit: The weights.
        source: The maps that the unit read.
        pixels: The training batch, or None if the unit was evaluated.
        output: The maps that the unit wrote, or None if their moments were not measured.
        d_output: The gradients of those maps and of their moments.
        d_tiles: A buffer whose first channels receive the gradient of the source's values.
        add: Whether to add to those channels, and not overwrite them.

    Returns:
        The gradient of `source`, whose values are the updated `d_tiles`, and that of `unit`.
    """
    affine, unfold = jax.vjp(partial(fold_moments, spec), unit.affine, source.moments)
    storage, kernel = spec.storage, jnp.moveaxis(unit.kernel, -1, 1)
    if spec.tiling.for_cpu:
        # Without the barrier, the kernel would be transposed again in every tile's product.
        kernel = lax.optimization_barrier(kernel)
    through_moments, outputs = None, None
    if output is not None and pixels is not None:
        through_moments, outputs = _through_moments(spec, output, d_output, pixels), output.values

    def one_tile(
        so_far: _Gradients, index: Array, tiles: Array, d_outputs: Array, outputs: Array | None
    ) -> tuple[_Gradients, None]:
        dy = storage.read(d_outputs, index, d_output.start, unit.outputs)
        if through_moments is not None and outputs is not None:
            dy += through_moments(outputs, index)
        tile = storage.read(tiles, index, source.start, unit.inputs)
        x, pull_back = jax.vjp(partial(_activation, spec), tile, affine)
        dy = _drop(spec, dy, unit, pixels, index).astype(x.dtype)
        dx, d_kernel = tile_gradients(spec.output_tiling, x, kernel, dy)
        d_tile, d_affine = pull_back(dx)
        if add:
            d_tile += storage.read(so_far.d_tiles, index, 0, unit.inputs)
        d_tiles = storage.write(so_far.d_tiles, index, 0, d_tile)
        sums = so_far.d_affine + d_affine, so_far.d_kernel + d_kernel.ravel()
        return _Gradients(d_tiles, *sums), None

    initial = _Gradients(d_tiles, jnp.zeros_like(affine), jnp.zeros(kernel.size))
    buffers = source.values, d_output.values, outputs
    if len(d_tiles) == 1 and spec.tiling.has_large_tiles:
        # With no loop over tiles, XLA would put off every layer's `d_kernel` until the end, and
        # keep the activations and the products of all layers until then.
        found = storage.run_apart(one_tile, initial, buffers)
    else:
        found, _ = storage.scan(one_tile, initial, _tile_numbers(d_tiles), buffers)
    d_affine, d_moments = unfold(found.d_affine)
    d_kernel = jnp.moveaxis(found.d_kernel.reshape(kernel.shape), 1, -1)
    return Maps(found.d_tiles, d_moments), Unit(d_affine, d_kernel, None)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def apply_unit(
    spec: Spec, unit: Unit, tiles: Array, moments: Array | None, pixels: Pixels | None
) -> Array:
    """Apply a unit outside a dense block, such as a transition. JAX can take its gradient.

    Args:
        spec: The unit's settings.
        unit: The weights.
        tiles: The input, [tiles, phases, inputs, *pixels].
        moments: The input's mean and variance [2, inputs], or None to evaluate.
        pixels: The training batch, or None to evaluate.

    Returns:
        The output, as tiles in the layout `spec.output_tiling`.
    """
    return write_unit(spec, unit, Maps(tiles, moments), pixels, measure=False).values


def _apply_backward(
    spec: Spec, operands: tuple[Unit, Array, Array | None, Pixels | None], dy: Array
) -> tuple[Unit, Array, Array | None, None]:
    unit, tiles, moments, pixels = operands
    source, d_tiles = Maps(tiles, moments), jnp.zeros_like(tiles)
    d_source, d_unit = unit_gradients(
        spec, unit, source, pixels, None, Maps(dy, None), d_tiles, add=False
    )
    return d_unit, d_source.values, d_source.moments, None


apply_unit.defvjp(lambda spec, *operands: (apply_unit(spec, *operands), operands), _apply_backward)


def _through_moments(
    spec: Spec, maps: Maps, d_maps: Maps, pixels: Pixels
) -> Callable[[Array, Array], Array]:
    """Make a function that gives the gradient that reaches `maps` through their own moments.

    The function takes the buffer that holds the maps and the index of one tile.
    """
    assert maps.moments is not None
    assert d_maps.moments is not None
    summed = d_maps.moments if spec.axis_name is None else lax.psum(d_maps.moments, spec.axis_name)
    (d_mean, d_var), (mean, _) = summed / pixels.total, maps.moments
    factors = _compute_once(spec, jnp.stack([d_mean, 2 * d_var, mean]))

    def gradient(buffer: Array, index: Array) -> Array:
        tile = spec.storage.read(buffer, index, maps.start, factors.shape[1])
        offset, slope, mean = (_per_channel(row, tile) for row in factors)
        return (offset + slope * (tile - mean)) * spec.storage.read(pixels.mask, index, 0, 1)

    return gradient


def _compute_once(spec: Spec, rows: Array) -> Array:
    """Store values [n, channels] before a loop over pixels uses them.

    Otherwise XLA's CPU compiler would move all that leads up to them into that loop, and repeat it
    for each pixel.
    """
    return materialize(rows, -2) if spec.tiling.for_cpu else rows


def _tile_numbers(tiles: Array) -> Array:
    # The numbers are a NumPy constant to the scan, and reach each of its steps as JAX arrays.
    return cast(Array, np.arange(len(tiles)))


def _per_channel(row: Array, tiles: Array) -> Array:
    return lax.broadcast_in_dim(row, tiles.shape, (CHANNEL_AXIS,))


def _tally(spec: Spec, tiles: Array, mask: Array) -> Array:
    return tally(tiles, mask, CHANNEL_AXIS, one_pass=not spec.tiling.for_cpu)


def _drop(spec: Spec, tile: Array, unit: Unit, pixels: Pixels | None, index: Array) -> Array:
    if pixels is None or unit.seed is None or not spec.dropout:
        return tile
    seeds = spec.storage.read(pixels.seeds, index, 0, 1)
    return drop(tile, spec.dropout, seeds, unit.seed, CHANNEL_AXIS)


def _activation(spec: Spec, tile: Array, affine: Array) -> Array:
    """Compute what the unit's convolution reads. A CPU always multiplies in float32."""
    x = activate(spec, tile, affine)
    x = spec.tiling.pool(x) if spec.pool_first else x
    return x if spec.tiling.for_cpu else x.astype(tile.dtype)
