"""Working through a batch in pieces: a few examples at a time, or a slab of one large example.

Small pieces stay in a CPU's cache, and they bound the memory that intermediate arrays take.
"""

import math
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from densenet_jax.ops.padding import Margins, half_margins, pad_axis, widen

PART_PIXELS = 1024  # Enough rows for a fast matrix product, and few enough to stay in the cache.
PART_CHANNELS = 128  # Wider layers get larger parts, since each part reads all the weights again.
# A convolution that gathers patches holds a table of the pixels to read, which is compiled into
# the program, and all channels of those pixels. These are the limits on both for one slab.
SLAB_READS = 1 << 20
SLAB_VALUES = 1 << 22

Others = TypeVarTuple("Others")  # Each is an array [examples, ...] or None.
Total = TypeVar("Total")  # A tree of arrays, which are summed over the pieces.
Result = TypeVar("Result", Array, None)
Paired = TypeVar("Paired", Array, None)


def count_parts(shape: tuple[int, ...], pixels: int) -> int:
    """Count the parts that a batch falls into, if each holds whole examples.

    Args:
        shape: The batch's [examples, *spatial, channels].
        pixels: The most pixels in a part, unless one example alone has more.

    Returns:
        The number of parts.
    """
    return math.ceil(shape[0] / max(1, pixels // math.prod(shape[1:-1])))


def map_parts(function: Callable[[Array, *Others], Array], x: Array, *others: *Others) -> Array:
    """Compute `function(x, *others)` a few examples at a time.

    Args:
        function: It must treat each example on its own.
        x: [examples, *spatial, channels].
        *others: Arrays [examples, ...], which are split like `x`, or None.

    Returns:
        The results of all parts, [examples, ...].
    """

    def without_total(part: Array, *others: *Others) -> tuple[Array, None]:
        return function(part, *others), None

    return sum_parts(without_total, x, *others)[0]


def sum_parts(
    function: Callable[[Array, *Others], tuple[Array, Total]], x: Array, *others: *Others
) -> tuple[Array, Total]:
    """Work like `map_parts`, and also add up a second result, such as the weights' gradient.

    Args:
        function: Returns a result for each example, and a sum over them. Examples of zeros fill
            the last part, and must add nothing to that sum.
        x: [examples, *spatial, channels].
        *others: Arrays [examples, ...], which are split like `x`, or None.

    Returns:
        The results of all parts, [examples, ...], and the total of their sums.
    """
    count = count_parts(x.shape, PART_PIXELS * max(1, x.shape[-1] // PART_CHANNELS))
    # Outside `jit`, the loop below would be compiled again on every call.
    if count == 1 or not isinstance(x, jax.core.Tracer):
        return function(x, *others)

    def split(array: Array) -> Array:
        return pad_axis(array, 0, 0, -len(x) % count).reshape(count, -1, *array.shape[1:])

    results, total = _scan_and_sum(function, *jax.tree.map(split, (x, *others)))
    return results.reshape(-1, *results.shape[2:])[: len(x)], total


def sum_slabs(
    function: Callable[[Array, Margins, Paired], tuple[Result, Total]],
    x: Array,
    paired: Paired,
    window: tuple[int, ...],
    stride: int,
    reads: float,
    multiple: int = 1,
) -> tuple[Result, Total]:
    """Run a convolution that gathers patches, slab by slab if the examples are large.

    The patches of a whole volume can take hundreds of times the memory of the volume itself.
    Slabs are cut across the longest axis, and overlap as far as the window reaches.

    Args:
        function: Takes a slab of `x`, the margins of zeros to put around it, and the matching slab
            of `paired`. Returns that slab of the convolution's output or None, and a sum over it.
        x: The convolution's input, [examples, *spatial, channels].
        paired: An array with the spatial shape of the output, or None. Zeros fill its last slab.
        window: The kernel's size on each spatial axis.
        stride: The convolution's stride.
        reads: How many pixels `function` gathers for each pixel of the output.
        multiple: The thickness of a slab, in rows of the output, is a multiple of this.

    Returns:
        The whole output or None, and the total of the slabs' sums.
    """
    margins, sides = half_margins(window), [math.ceil(side / stride) for side in x.shape[1:-1]]
    length = max(sides)
    most_pixels = min(SLAB_READS, SLAB_VALUES / x.shape[-1]) / reads
    most_rows = multiple * max(1, int(most_pixels / math.prod(sides) * length / multiple))
    count = math.ceil(length / most_rows)
    if count == 1 or math.prod(sides) <= most_pixels:
        return function(x, margins, paired)

    across, rows = sides.index(length), multiple * math.ceil(length / count / multiple)
    axis, reach = across + 1, window[across] - stride
    before, margins[across] = margins[across][0], (0, 0)
    padded = pad_axis(x, axis, before, count * rows * stride + reach - before - x.shape[axis])
    lengthened = jax.tree.map(lambda array: widen(array, count * rows, axis), paired)

    def one_slab(start: Array) -> tuple[Result, Total]:
        slab = lax.dynamic_slice_in_dim(padded, start * stride, rows * stride + reach, axis)
        own = jax.tree.map(lambda y: lax.dynamic_slice_in_dim(y, start, rows, axis), lengthened)
        return function(slab, margins, own)

    slabs, total = _scan_and_sum(one_slab, rows * jnp.arange(count))
    if slabs is None:
        return None, total
    joined = lax.collapse(jnp.moveaxis(slabs, 0, axis), axis, axis + 2)
    return lax.slice_in_dim(joined, 0, length, axis=axis), total


def _scan_and_sum(
    function: Callable[..., tuple[Result, Total]], *stacks: Array | None
) -> tuple[Result, Total]:
    """Call `function` on each entry of `stacks`. Stack its first results and sum its second."""
    function = jax.jit(function)  # So that it is traced once, for the shapes and for the loop.

    def one_piece(total: Total, pieces: tuple[Array | None, ...]) -> tuple[Total, Result]:
        result, summand = function(*pieces)
        return jax.tree.map(jnp.add, total, summand), result

    _, shapes = jax.eval_shape(function, *jax.tree.map(lambda stack: stack[0], stacks))
    total, results = lax.scan(one_piece, jax.tree.map(jnp.zeros_like, shapes), stacks)
    return results, total
