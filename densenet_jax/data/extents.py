"""Measuring how far values extend, and finding the wild ones that lie far beyond all the others.

A value is wild if a wide gap parts it from the rest. The heavier the tail of the rest, the wider
that gap must be, so a long tail that thins out gradually is never wild. For the usual codes of a
missing value, such as -9999, a small gap is enough.
"""

import math
from typing import NamedTuple

import numpy as np

from densenet_jax.data.description import Extent

CHUNK_VALUES = 1 << 18
# Negative codes need no gap at all in a column whose other values are never negative.
_NINES = [10.0**digits - last for digits in range(3, 10) for last in (1, 0.1)]
_CODES = np.array(
    [*_NINES, *(-x for x in _NINES), -99, -99.9, -99.99, -999.25, -999.99, 999.99, -32768, -32767],
    np.float32,
)
SMALLEST_CODE = 99
COLUMN_GAP = 10  # How many times further out a wild value lies, if the rest have no tail at all.
SIGNAL_GAP = 20  # The same for a signal's peaks, for the square root of each step it has.
WIDEST_SIGNAL_GAP = 500
MOST_WILD = 0.1  # More values than this share are a mode of the data, unless they are codes.
SURE_COUNT = 100  # Fewer values say little about their tail, so the gap must be wider.
FEWEST_TAME = 8
SMALL_SHARE = 0.02


class Peaks(NamedTuple):
    """The least and the greatest value that each example has in each channel or column."""

    low: np.ndarray  # [examples, channels]
    high: np.ndarray
    steps: int  # How many values each pair stands for. It is 1 for columns.

    @property
    def sizes(self) -> np.ndarray:
        """The greatest absolute values."""
        return self.measure_distances(0)

    def measure_distances(self, centre: np.ndarray | float) -> np.ndarray:
        """Measure how far the examples reach.

        Args:
            centre: One value, or one for each channel.

        Returns:
            The greatest distance from it, [examples, channels].
        """
        return np.asarray(np.maximum(self.high - centre, centre - self.low))

    def select(self, rows: np.ndarray | slice, channels: slice = slice(None)) -> "Peaks":
        """Keep some examples and channels.

        Args:
            rows: Their positions, or a mask.
            channels: The channels.

        Returns:
            Their peaks.
        """
        return Peaks(self.low[rows, channels], self.high[rows, channels], self.steps)


def find_peaks(values: np.ndarray, by_column: bool) -> Peaks:
    """Reduce examples to their extremes.

    Args:
        values: [examples, *spatial, channels], or [examples, columns].
        by_column: Whether each value of an example stands by itself.

    Returns:
        The peaks, as floats.
    """
    dtype = np.result_type(values.dtype, np.float32)
    if by_column:
        columns = values.reshape(len(values), -1).astype(dtype, copy=False)
        return Peaks(columns, columns, 1)
    channels, step = values.shape[-1], max(1, CHUNK_VALUES // math.prod(values.shape[1:]))
    low, high = np.empty((2, len(values), channels), dtype)
    for start in range(0, len(values), step):
        part = values[start : start + step]
        # NumPy reduces along the last axis many times faster than along any other.
        planes = np.ascontiguousarray(part.reshape(len(part), -1, channels).swapaxes(1, 2))
        low[start : start + step], high[start : start + step] = planes.min(2), planes.max(2)
    return Peaks(low, high, math.prod(values.shape[1:-1]))


def measure_extent(peaks: Peaks) -> Extent:
    """Summarise the training data, so that other data can be compared with it.

    Args:
        peaks: Of the training examples.

    Returns:
        The extent. Its numbers are rounded outwards, so they are no example's own.
    """
    parts = [_measure_block(block, _choose_gap(peaks)) for block in _split_channels(peaks)]
    return make_extent(np.concatenate(parts, 1), peaks.steps == 1)


def make_extent(numbers: np.ndarray, by_column: bool) -> Extent:
    """Turn an array into the plain data that a model stores.

    Args:
        numbers: [5, channels], in the order of the fields of `Extent`.
        by_column: Whether the channels are a row's columns.

    Returns:
        The extent.
    """
    low, high, limit, smallest, small = map(tuple, numbers.tolist())
    return Extent(low, high, limit, smallest, small, by_column)


def find_wild(peaks: Peaks) -> np.ndarray:
    """Find the values that lie far beyond the others of the same data.

    Args:
        peaks: Of the examples.

    Returns:
        A mask [examples, channels].
    """
    gap = _choose_gap(peaks)
    return np.concatenate([_find_wild_in(block, gap) for block in _split_channels(peaks)], 1)


def find_wild_beside(peaks: Peaks, extent: Extent) -> np.ndarray:
    """Find the values that lie far beyond those of the training data.

    Args:
        peaks: Of the examples.
        extent: Of the training data.

    Returns:
        A mask [examples, channels].
    """
    low, high = np.array(extent.low), np.array(extent.high)
    far = (peaks.measure_distances((low + high) / 2) > np.array(extent.limit)) & (high > low)
    return np.asarray(far | _find_codes_beyond(peaks, low, high))


def _choose_gap(peaks: Peaks) -> float:
    """Return the gap for values without a tail. Among many channels, chance makes wider ones."""
    gap = COLUMN_GAP if peaks.steps == 1 else SIGNAL_GAP * math.sqrt(peaks.steps)
    return min(gap, WIDEST_SIGNAL_GAP) * math.sqrt(1 + peaks.low.shape[1] / SURE_COUNT)


def _split_channels(peaks: Peaks) -> list[Peaks]:
    """Divide the channels into blocks, so that the copies made of them stay small."""
    step, channels = max(1, CHUNK_VALUES // len(peaks.low)), peaks.low.shape[1]
    return [peaks.select(slice(None), slice(i, i + step)) for i in range(0, channels, step)]


def _rank_distances(peaks: Peaks, gap: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Measure the distances from the median, [examples, channels], and sort the greatest.

    Also return those [channels, ranks], and for each the limit beyond which the next is wild.
    Values that equal the median do not count, so a sparse column is judged by its other values.
    """
    count = len(peaks.low)
    middles = np.sort(np.ascontiguousarray((peaks.low / 2 + peaks.high / 2).T))
    distances = peaks.measure_distances(middles[:, count // 2].astype(np.float64))
    ranked = np.sort(np.ascontiguousarray(distances.T))
    varying = np.count_nonzero(ranked, axis=1)[:, None]
    usual = np.take_along_axis(ranked, count - 1 - varying // 4, 1)
    top = ranked[:, -1 - math.ceil(MOST_WILD * count) :]
    beyond = np.arange(top.shape[1])[::-1]  # How many values lie further out than each.
    tame = varying - beyond
    with np.errstate(divide="ignore", invalid="ignore"):
        limits = gap * np.maximum(1, SURE_COUNT / tame) * top * (top / usual)
    possible = (tame >= FEWEST_TAME) & (beyond <= np.ceil(MOST_WILD * varying))
    return distances, top, np.where(possible, limits, np.inf)


def _find_wild_in(peaks: Peaks, gap: float) -> np.ndarray:
    distances, top, limits = _rank_distances(peaks, gap)
    before_gap = np.where(top[:, 1:] > limits[:, :-1], top[:, :-1], np.inf)
    wild: np.ndarray = distances > before_gap.min(1, initial=np.inf)
    coded = _are_codes(peaks.low) | _are_codes(peaks.high)
    if coded.any():
        tame = ~(coded | wild)
        low = peaks.low.min(0, where=tame, initial=np.inf)
        high = peaks.high.max(0, where=tame, initial=-np.inf)
        enough = tame.sum(0) >= max(FEWEST_TAME, len(tame) / 2)
        wild |= enough & _find_codes_beyond(peaks, *np.where(enough, (low, high), 0))
    return wild


def _are_codes(values: np.ndarray) -> np.ndarray:
    """Mark the usual codes for a missing value."""
    found = np.abs(values) >= SMALLEST_CODE
    found[found] = np.isin(values[found].astype(np.float32), _CODES)
    return np.asarray(found)


def _find_codes_beyond(peaks: Peaks, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Mark the codes that lie clear of the range from `low` to `high`, which are [channels]."""
    width = high - low
    below = (peaks.low < low - width) | ((peaks.low < 0) & (low >= 0) & (peaks.steps == 1))
    above = (peaks.high > high + width) & (width > 0)
    return np.asarray((below & _are_codes(peaks.low)) | (above & _are_codes(peaks.high)))


def _measure_block(peaks: Peaks, gap: float) -> np.ndarray:
    """Return the fields of `Extent` as an array [5, channels]."""
    low, high = peaks.low.min(0).astype(np.float64), peaks.high.max(0).astype(np.float64)
    width = high - low
    limit = _rank_distances(peaks, gap)[2][:, -1]
    limit = np.maximum(np.where(np.isfinite(limit), limit, SURE_COUNT * gap * width), 2 * width)
    sizes = np.sort(np.ascontiguousarray(peaks.sizes.T)).astype(np.float64)
    count, nonzero = sizes.shape[1], np.count_nonzero(sizes, axis=1)[:, None]
    ranks = count - nonzero + (nonzero * np.array([0, SMALL_SHARE])).astype(int)
    smallest, small = np.take_along_axis(sizes, np.minimum(ranks, count - 1), 1).T
    rounded = [_round_down(x, x) for x in (limit, smallest, small)]
    return np.stack([_round_down(low, width), 0 - _round_down(-high, width), *rounded])


def _round_down(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Round to the third digit of `sizes`. A value whose size is 0 stays as it is."""
    unit = 10.0 ** (np.floor(np.log10(np.where(sizes > 0, sizes, 1))) - 2)
    return np.where(sizes > 0, np.floor(values / unit) * unit, values)
