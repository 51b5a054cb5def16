"""Looping over tiled maps, and reading and writing parts of them in place."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, TypeVarTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

Index = Array | int  # A position on an axis, which may be known only when the program runs.

# Each of these is an array, None, or a tree of them.
Tree = TypeVar("Tree")
Carry = TypeVar("Carry")
Entry = TypeVar("Entry")
Result = TypeVar("Result")
Buffers = TypeVarTuple("Buffers")


@dataclass(frozen=True)
class Storage:
    """How buffers are read, written and looped over.

    To write any part of a bfloat16 array, XLA's CPU compiler converts all of it to float32 and
    back. It leaves integers alone, so such arrays can be moved as integers instead. Those casts
    cost nothing, because they cancel in pairs.

    Attributes:
        as_bits: Whether to move bfloat16 as uint16. Autodiff cannot see through that.
    """

    as_bits: bool

    def scan(
        self,
        step: Callable[[Carry, Entry, *Buffers], tuple[Carry, Result]],
        carry: Carry,
        entries: Entry,
        buffers: tuple[*Buffers],
        reverse: bool = False,
    ) -> tuple[Carry, Result]:
        """Run `lax.scan`, with every array in its stored form between the steps.

        Args:
            step: Takes the carry, one entry and the buffers. Returns the next carry and a result.
            carry: The carry of the first step.
            entries: What to loop over, along the first axis.
            buffers: Arrays that every step reads. If `step` closed over them instead, XLA would
                convert them to float32.
            reverse: Whether to start with the last entry.

        Returns:
            The last carry, and the steps' results stacked on a first axis.
        """
        carry, entries, buffers = self._to_bits((carry, entries, buffers))

        def in_bits(carry: Carry, entry: Entry) -> tuple[Carry, Result]:
            carry, entry, floats = self._to_floats((carry, entry, buffers))
            return self._to_bits(step(carry, entry, *floats))

        alone = len(jax.tree.leaves(entries)[0]) == 1
        return self._to_floats(lax.scan(in_bits, carry, entries, reverse=reverse, unroll=alone))

    def run_apart(
        self,
        step: Callable[[Carry, Array, *Buffers], tuple[Carry, None]],
        carry: Carry,
        buffers: tuple[*Buffers],
    ) -> Carry:
        """Run one step, and keep XLA from mixing its work with the work around it.

        XLA's CPU compiler schedules across an optimisation barrier, and removes a loop that it
        knows to turn only once. So the step runs in a loop whose length is hidden from it.

        Args:
            step: As for `scan`. Its entry is the index 0.
            carry: The step's carry.
            buffers: Arrays that the step reads.

        Returns:
            The carry that `step` returns.
        """
        carry, buffers = self._to_bits((carry, buffers))

        def in_bits(index: Array, carry: Carry) -> Carry:
            carry, floats = self._to_floats((carry, buffers))
            return self._to_bits(step(carry, index, *floats)[0])

        carry = lax.fori_loop(0, lax.optimization_barrier(jnp.int32(1)), in_bits, carry)
        return self._to_floats(carry)

    def read(self, tiles: Array, index: Index | None, start: Index, width: int) -> Array:
        """Read some channels of one tile, or of all tiles.

        Args:
            tiles: [tiles, phases, channels, *pixels].
            index: The tile to read, or None for all.
            start: The first channel to read.
            width: How many channels to read.

        Returns:
            [1 or tiles, phases, width, *pixels].
        """
        shape = (len(tiles) if index is None else 1, tiles.shape[1], width, *tiles.shape[3:])
        whole, size = self._to_bits(tiles), list(shape)
        # On a CPU, the loops that use the part merge its channels and pixels into one axis. If
        # `start` is not a constant, they then fetch the values one by one, unless the slice itself
        # is taken from the merged axis. Its offsets must fit in 32 bits.
        flat = tiles.ndim == 4 and math.prod(tiles.shape[2:]) <= np.iinfo(np.int32).max
        if flat and isinstance(start, Array):
            whole, start = whole.reshape(*tiles.shape[:2], -1), start * shape[3]
            size = [*shape[:2], width * shape[3]]
        corner = _corner(whole, index, start)
        part = lax.dynamic_slice(whole, corner, size, allow_negative_indices=False)
        return self._to_floats(part.reshape(shape))

    def write(self, tiles: Array, index: Index | None, start: Index, part: Array) -> Array:
        """Overwrite some channels of one tile, or of all tiles.

        Args:
            tiles: [tiles, phases, channels, *pixels].
            index: The tile to write, or None for all.
            start: The first channel to write.
            part: The new values, [1 or tiles, phases, width, *pixels].

        Returns:
            `tiles` with `part` in place.
        """
        whole, part = self._to_bits((tiles, part.astype(tiles.dtype)))
        corner = _corner(tiles, index, start)
        written = lax.dynamic_update_slice(whole, part, corner, allow_negative_indices=False)
        return self._to_floats(written)

    def _to_bits(self, tree: Tree) -> Tree:
        return _recast(tree, jnp.bfloat16, jnp.uint16) if self.as_bits else tree

    def _to_floats(self, tree: Tree) -> Tree:
        return _recast(tree, jnp.uint16, jnp.bfloat16) if self.as_bits else tree


def materialize(x: Array, axis: int) -> Array:
    """Make XLA's CPU compiler compute `x` once and store it.

    The compiler moves cheap operations into the loops that read their results, and then often fails
    to vectorise those loops. An optimisation barrier does not stop that here, but a product with
    the identity matrix does.

    Args:
        x: Any array.
        axis: The axis to multiply along, -1 or -2. It should be short, to keep the product cheap.

    Returns:
        The same values as `x`.
    """
    identity = np.eye(x.shape[axis], dtype=np.float32)
    return (x @ identity if axis == -1 else jnp.matmul(identity, x)).astype(x.dtype)


def _corner(tiles: Array, index: Index | None, start: Index) -> list[Index]:
    return [0 if index is None else index, 0, start, *[0] * (tiles.ndim - 3)]


def _recast(tree: Tree, old: DTypeLike, new: DTypeLike) -> Tree:
    """Reinterpret the bits of those arrays in `tree` that have the type `old`."""
    recast: Tree = jax.tree.map(
        lambda x: lax.bitcast_convert_type(x, new) if x.dtype == old else x, tree
    )
    return recast
