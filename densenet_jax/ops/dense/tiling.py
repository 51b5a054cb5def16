"""The layout of feature maps in the fast dense block: [tiles, phases, channels, *pixels].

On a CPU, a tile holds a few whole examples, few enough to stay in the cache. On an accelerator,
one tile holds the whole batch.

The rows of an example (its first spatial axis) are dealt into phases: row r belongs to the phase
r % phases and to the group r // phases. That is the order in which Winograd's method reads them.

The pixels of one phase form the grid [*other spatial axes, groups of rows, examples]. The examples
come last, so that a step to a neighbouring pixel moves whole vectors.
"""

import math
from dataclasses import dataclass, replace
from typing import Self, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from densenet_jax.ops.padding import pad_axis
from densenet_jax.ops.parts import count_parts
from densenet_jax.ops.pooling import average_pool

CHANNEL_AXIS = 2
TILE_PIXELS = 1024  # The most in a CPU's tile, unless one example alone has more.
LARGE_TILE_PIXELS = 1 << 12  # Past this, the memory for the work on one tile starts to matter.
MOST_PHASES = 4  # With larger groups of rows, Winograd's method loses too many digits.
FEWEST_PHASE_PIXELS = 128  # Narrower products lose more speed than Winograd's method gains.
# A mask of up to this many pixels is a constant of the program. Larger ones are computed when it
# runs, because the compiler holds many copies of each constant, for every tap of every layer.
MOST_CONSTANT_PIXELS = 1 << 12


@dataclass(frozen=True)
class Tiling:
    """How a batch of feature maps is cut into tiles.

    Attributes:
        examples: The examples in the batch, without those that fill the last tile.
        spatial: The sides of one example.
        per_tile: The examples in a tile.
        phases: The rows in a group.
        for_cpu: Whether the work is arranged for a CPU, and not for an accelerator.
    """

    examples: int
    spatial: tuple[int, ...]
    per_tile: int
    phases: int
    for_cpu: bool

    @classmethod
    def choose(cls, shape: tuple[int, ...], kernel_size: int, for_cpu: bool) -> Self:
        """Choose the layout for a dense block.

        Args:
            shape: The block's input, [examples, *spatial, channels].
            kernel_size: The size of its layers' kernels. Only a size of 3 gets several phases.
            for_cpu: Whether to arrange the work for a CPU.

        Returns:
            The layout.
        """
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
        """The pixels of one phase of one tile: [*other spatial axes, groups of rows, examples]."""
        return (*self.spatial[1:], self.spatial[0] // self.phases, self.per_tile)

    @property
    def pixels(self) -> tuple[int, ...]:
        """The last axes of a tile.

        A CPU gets the grid as one axis, since it vectorises only the last. An accelerator gets all
        of its axes, so that the compiler can choose their order.
        """
        return (math.prod(self.grid),) if self.for_cpu else self.grid

    @property
    def has_large_tiles(self) -> bool:
        """Whether this is a CPU's layout, and each tile is one large example."""
        return self.for_cpu and math.prod(self.spatial) > LARGE_TILE_PIXELS

    @property
    def after_pooling(self) -> Self:
        """The layout of what `pool` returns."""
        halved = tuple(size // 2 for size in self.spatial)
        return replace(self, spatial=halved, phases=max(1, self.phases // 2))

    def tile(self, x: Array) -> Array:
        """Cut maps into tiles. Examples of zeros fill the last one.

        Args:
            x: [examples, *spatial, channels].

        Returns:
            [tiles, phases, channels, *pixels].
        """
        x = pad_axis(x, 0, 0, -len(x) % self.per_tile)
        x = x.reshape(-1, self.per_tile, self.grid[-2], self.phases, *x.shape[2:])
        x = jnp.moveaxis(x, (3, -1, 2, 1), (1, 2, -2, -1))
        return x.reshape(*x.shape[:3], *self.pixels)

    def untile(self, x: Array) -> Array:
        """Undo `tile`.

        Args:
            x: [tiles, phases, channels, *pixels].

        Returns:
            [examples, *spatial, channels].
        """
        x = jnp.moveaxis(x.reshape(*x.shape[:3], *self.grid), (1, 2, -2, -1), (3, -1, 2, 1))
        return x.reshape(-1, *self.spatial, x.shape[-1])[: self.examples]

    def shift(self, x: Array, offset: tuple[int, ...]) -> Array:
        """Give each pixel the value of a neighbour. This is for a CPU's layout only.

        Args:
            x: [..., pixels].
            offset: The steps to the neighbour along each axis of the grid.

        Returns:
            An array like `x`, with zeros where the neighbour lies outside the grid.
        """
        grid = self.grid
        if any(abs(step) >= side for step, side in zip(offset, grid, strict=True)):
            return jnp.zeros_like(x)
        distance = sum(step * math.prod(grid[axis + 1 :]) for axis, step in enumerate(offset))
        moved = pad_axis(x, -1, -distance, distance)
        # A step along any axis but the first wraps around into the next line of the grid.
        return moved * self._inside(offset, x.dtype) if any(offset[1:]) else moved

    def pool(self, x: Array) -> Array:
        """Average-pool tiles over windows of 2.

        Args:
            x: [tiles, phases, channels, *pixels].

        Returns:
            Tiles in the layout `after_pooling`.
        """
        x = x.reshape(*x.shape[:3], *self.grid)
        rows = 1 if self.phases > 1 else x.ndim - 2  # The axis on which rows are neighbours.
        x = average_pool(x, axes=(rows, *range(3, x.ndim - 2)))
        return x.reshape(*x.shape[:3], *self.after_pooling.pixels)

    def _inside(self, offset: tuple[int, ...], dtype: DTypeLike) -> Array | np.ndarray:
        """Make a mask [pixels] that is 1 where the neighbour at `offset` lies inside the grid."""
        constant = math.prod(self.grid) <= MOST_CONSTANT_PIXELS
        places = (np if constant else jnp).indices(self.grid, sparse=True)
        inside = math.prod(
            ((place + step >= 0) & (place + step < side)).astype(dtype)
            for place, step, side in zip(places, offset, self.grid, strict=True)
        )
        mask: Array | np.ndarray = cast(Array, inside).ravel()
        # The barrier keeps the mask's arithmetic out of the loop over all channels.
        return mask if constant else lax.optimization_barrier(mask)
