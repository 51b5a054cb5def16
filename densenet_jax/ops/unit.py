"""The paper's composite function on tiled maps: normalisation, ReLU, convolution, dropout.

Normalisation is folded into one scale and shift, and the activation is made a tile at a time and
never stored: the backward pass makes it again.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from densenet_jax.ops.dropout import drop
from densenet_jax.ops.normalization import batch_moments, fold
from densenet_jax.ops.storage import Storage
from densenet_jax.ops.tile_convolution import convolve_tile, tile_gradients
from densenet_jax.ops.tiling import CHANNEL_AXIS, Tiling


@dataclass(frozen=True)
class Plan:
    """What is fixed at compile time."""

    tiling: Tiling
    epsilon: float
    dropout: float
    axis_name: str | None
    storage: Storage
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
    values: Array  # Tiles, not normalised.
    moments: Array | None  # [2, channels] when training.


class Unit(NamedTuple):
    """One unit's weights. It reads as many of its source's first channels as it has inputs."""

    affine: Array  # Scale and shift [2, inputs]; to evaluate, with the running moments folded in.
    kernel: Array  # From `arrange_kernels`.
    seed: Array | None  # Of its dropout. A gradient has none.

    @property
    def outputs(self) -> int:
        return self.kernel.shape[-2]


def with_moments(plan: Plan, values: Array, pixels: Pixels | None) -> Maps:
    if pixels is None:
        return Maps(values, None)
    one_pass = not plan.tiling.for_cpu
    return Maps(values, batch_moments(values, pixels.mask, CHANNEL_AXIS, plan.axis_name, one_pass))


def folded(plan: Plan, affine: Array, moments: Array | None) -> Array:
    """The scale and shift [2, inputs] that `activate` takes."""
    if moments is not None:
        affine = fold(affine, moments[:, : affine.shape[1]], plan.epsilon)
    # XLA would move cheap steps, such as picking this layer from its stack, into the loop over the
    # pixels, which then is not vectorised. It stores the result of a product.
    return jnp.eye(2) @ affine if plan.tiling.for_cpu else affine


def activate(plan: Plan, tiles: Array, affine: Array) -> Array:
    """Scale, shift and ReLU, in float32."""
    # The form of the broadcast decides that of the gradients' sums, and so their speed.
    if plan.tiling.for_cpu:
        scale, shift = (lax.broadcast_in_dim(row, tiles.shape, (CHANNEL_AXIS,)) for row in affine)
    else:  # One sum for both is one kernel fewer.
        scale, shift = lax.broadcast_in_dim(affine, (2, *tiles.shape), (0, CHANNEL_AXIS + 1))
    x = tiles * scale + shift
    return jnp.where(x <= 0, 0, x)  # Faster than `maximum` on a CPU, and it too keeps NaN.


def apply_unit(plan: Plan, unit: Unit, source: Maps, pixels: Pixels | None) -> Array:
    """The unit's output, as tiles."""
    affine = folded(plan, unit.affine, source.moments)
    return _drop(plan, _convolve(plan, source.values, affine, unit.kernel), unit, pixels)


def convolve_activation(tiling: Tiling, x: Array, kernel: Array) -> Array:
    """A unit's convolution alone, of a ReLU's output `x` [examples, *spatial, channels].

    The unit's own ReLU then changes neither `x` nor the gradient that gets through the first.
    """
    identity = jnp.broadcast_to(jnp.array([[1.0], [0.0]]), (2, x.shape[-1]))
    return tiling.untile(
        _convolve(Plan(tiling, 0, 0, None, Storage(as_bits=True)), tiling.tile(x), identity, kernel)
    )


def unit_gradients(
    plan: Plan, pixels: Pixels, unit: Unit, source: Maps, made: Maps, d_made: Maps, d_source: Maps
) -> tuple[Maps, Unit]:
    """Pull back `d_made`, the gradient of the maps that the unit `made` and of their moments.

    Returns `d_source` with the source's gradient added in place, and the unit's own gradient.
    """
    dy = d_made.values + _through_moments(plan, made, d_made, pixels)
    dy = _drop(plan, dy, unit, pixels).astype(made.values.dtype)
    affine, unfold = jax.vjp(partial(folded, plan), unit.affine, source.moments)
    operands = source.values, affine, unit.kernel
    d_values, d_affine, d_kernel = _convolve_gradients(plan, operands, dy, d_source.values)
    d_affine, d_moments = unfold(d_affine)
    return Maps(d_values, d_source.moments + d_moments), Unit(d_affine, d_kernel, None)


def _through_moments(plan: Plan, maps: Maps, d_maps: Maps, pixels: Pixels) -> Array:
    """The gradient that reaches `maps` through their moments. Autodiff would measure them again."""
    assert maps.moments is not None
    assert d_maps.moments is not None
    summed = d_maps.moments if plan.axis_name is None else lax.psum(d_maps.moments, plan.axis_name)
    d_mean, d_var = _per_channel(summed / pixels.total, maps.values)
    mean, _ = _per_channel(maps.moments, maps.values)
    return jnp.multiply(d_mean + 2 * d_var * (maps.values - mean), pixels.mask)


def _per_channel(pair: Array, tiles: Array) -> Array:
    return jnp.expand_dims(pair, range(2, tiles.ndim - 1))


def _drop(plan: Plan, x: Array, unit: Unit, pixels: Pixels | None) -> Array:
    if pixels is None or unit.seed is None or not plan.dropout:
        return x
    return drop(x, plan.dropout, pixels.seeds, unit.seed, CHANNEL_AXIS)


def _activation(plan: Plan, tile: Array, affine: Array) -> Array:
    x = activate(plan, tile, affine)
    x = plan.tiling.pool(x) if plan.pool_first else x
    return x if plan.tiling.for_cpu else x.astype(tile.dtype)  # CPUs multiply in float32.


def _read(plan: Plan, tiles: Array, index: Array, width: int) -> Array:
    return plan.storage.read(tiles, index, 1, 0)[:, :, :width]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(plan: Plan, tiles: Array, affine: Array, kernel: Array) -> Array:
    def one_tile(_: None, index: Array, tiles: Array) -> tuple[None, Array]:
        x = _activation(plan, _read(plan, tiles, index, affine.shape[1]), affine)
        return None, convolve_tile(plan.output_tiling, x, kernel)[0].astype(tiles.dtype)

    output: Array = plan.storage.scan(one_tile, None, jnp.arange(len(tiles)), tiles)[1]
    return output


def _convolve_gradients(
    plan: Plan, operands: tuple[Array, Array, Array], dy: Array, d_tiles: Array | None = None
) -> tuple[Array, Array, Array]:
    """The gradients of `_convolve`'s operands; that of the tiles is added to any `d_tiles`."""
    tiles, affine, kernel = operands
    width, kernel = affine.shape[1], jnp.moveaxis(kernel, -1, 1)
    if plan.tiling.for_cpu:
        kernel = lax.optimization_barrier(kernel)  # Transpose once, not in every tile's product.

    def one_tile(totals: tuple[Array, ...], index: Array, tiles: Array, dy: Array) -> Any:
        x, pull_back = jax.vjp(partial(_activation, plan), _read(plan, tiles, index, width), affine)
        d_output = _read(plan, dy, index, dy.shape[CHANNEL_AXIS]).astype(x.dtype)
        dx, d_kernel = tile_gradients(plan.output_tiling, x, kernel, d_output)
        d_tile, d_affine = pull_back(dx)
        if d_tiles is not None:
            d_tile += _read(plan, totals[0], index, width)
        return (
            plan.storage.write(totals[0], d_tile, index, 0),
            totals[1] + d_affine,
            totals[2] + d_kernel,
        ), None

    start = jnp.zeros_like(tiles) if d_tiles is None else d_tiles
    zeros = (start, jnp.zeros_like(affine), jnp.zeros_like(kernel))
    (d_tiles, d_affine, d_kernel), _ = plan.storage.scan(
        one_tile, zeros, jnp.arange(len(tiles)), tiles, dy
    )
    return d_tiles, d_affine, jnp.moveaxis(d_kernel, 1, -1)


_convolve.defvjp(
    lambda plan, *operands: (_convolve(plan, *operands), operands), _convolve_gradients
)
