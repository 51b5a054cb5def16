"""The layout of feature maps in the fast formulation: [tile, phase, channel, *pixels].

On a CPU a tile holds a few whole examples, few enough to stay in the cache; on an accelerator it
is the whole batch. Rows that are equal modulo `phases` lie together, which is how Winograd's
convolution reads them. Pixels run over the grid [*other spatial axes, group of rows, example], so
that a step sideways moves whole vectors.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from densenet_jax.ops.padding import pad_axis
from densenet_jax.ops.parts import count_parts
from densenet_jax.ops.pooling import average_pool

CHANNEL_AXIS = 2
TILE_PIXELS = 1024
MOST_PHASES = 4  # Larger groups of rows make Winograd's method lose too many digits.
FEWEST_PHASE_PIXELS = 128  # Narrower products lose more speed than Winograd's method gains.


@dataclass(frozen=True)
class Tiling:
    examples: int
    spatial: tuple[int, ...]
    per_tile: int
    phases: int
    for_cpu: bool

    @classmethod
    def choose(cls, shape: tuple[int, ...], kernel_size: int, for_cpu: bool) -> Self:
        """The layout for maps of `shape` [examples, *spatial, channels]."""
        examples, spatial = shape[0], shape[1:-1]
        if not for_cpu:
            return cls(examples, spatial, examples, 1, for_cpu)
        per_tile = math.ceil(examples / count_parts(shape, TILE_PIXELS))
        phases = math.gcd(spatial[0], MOST_PHASES) if kernel_size == 3 and len(spatial) > 1 else 1
        while phases > 1 and per_tile * math.prod(spatial) < phases * FEWEST_PHASE_PIXELS:
            phases //= 2
        return cls(examples, spatial, per_tile, phases, for_cpu)

    @property
    def grid(self) -> tuple[int, ...]:
        return (*self.spatial[1:], self.spatial[0] // self.phases, self.per_tile)

    @property
    def pixels(self) -> tuple[int, ...]:
        # A CPU vectorises the last axis only; an accelerator's compiler wants to order them all.
        return (math.prod(self.grid),) if self.for_cpu else self.grid

    def tile(self, x: Array) -> Array:
        """[examples, *spatial, channels] to tiles. Examples of zeros fill the last one."""
        x = pad_axis(x, 0, 0, -len(x) % self.per_tile)
        x = x.reshape(-1, self.per_tile, self.grid[-2], self.phases, *x.shape[2:])
        x = jnp.moveaxis(x, (3, -1, 2, 1), (1, 2, -2, -1))
        return x.reshape(*x.shape[:3], *self.pixels)

    def untile(self, x: Array) -> Array:
        """Tiles to [examples, *spatial, channels]."""
        x = jnp.moveaxis(x.reshape(*x.shape[:3], *self.grid), (1, 2, -2, -1), (3, -1, 2, 1))
        return x.reshape(-1, *self.spatial, x.shape[-1])[: self.examples]

    def shift(self, x: Array, offset: tuple[int, ...]) -> Array:
        """At each pixel of `x` [..., pixel], the value `offset` away on the grid, or 0 outside."""
        grid = self.grid
        reached = np.indices(grid).reshape(len(grid), -1).T + offset
        inside = ((reached >= 0) & (reached < grid)).all(1)
        if not inside.any():
            return jnp.zeros_like(x)
        distance = sum(step * math.prod(grid[axis + 1 :]) for axis, step in enumerate(offset))
        moved = pad_axis(x, -1, -distance, distance)
        # A step along any axis but the first would wrap around into the next line of the grid.
        return moved * inside.astype(x.dtype) if any(offset[1:]) else moved

    def pooled(self) -> Self:
        """The layout of what `pool` returns."""
        halved = tuple(size // 2 for size in self.spatial)
        return replace(self, spatial=halved, phases=max(1, self.phases // 2))

    def pool(self, x: Array) -> Array:
        """Average-pool tiles over windows of 2."""
        x = x.reshape(*x.shape[:3], *self.grid)
        rows = 1 if self.phases > 1 else x.ndim - 2
        x = average_pool(x, axes=(rows, *range(3, x.ndim - 2)))
        return x.reshape(*x.shape[:3], *self.pooled().pixels)
