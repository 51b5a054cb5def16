"""Searching for the batch size at which the peer predicts fastest."""

from collections.abc import Callable


def list_batches(examples: int) -> list[int]:
    """Return the sizes worth trying: the powers of two up to `examples`, in rising order."""
    return [1 << power for power in range(examples.bit_length())]


def climb_to_fastest(batches: list[int], start: int, measure: Callable[[int], float]) -> int:
    """Go from `start` to a faster neighbour, until neither neighbour is faster.

    Args:
        batches: The sizes, in rising order.
        start: One of them.
        measure: Gives the speed at a size. It is asked again for the same size, so cache it.

    Returns:
        A size that is at least as fast as both of its neighbours.
    """
    index = batches.index(start)
    neighbours = batches[max(0, index - 1) : index + 2]
    best = max([start, *neighbours], key=measure)  # `start` comes first, and so wins a tie.
    return start if best == start else climb_to_fastest(batches, best, measure)
