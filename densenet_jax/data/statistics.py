"""The means and standard deviations that inputs are standardised with."""

import math
from collections.abc import Iterator

import numpy as np

from densenet_jax.data.dataset import Inputs, Stream, read
from densenet_jax.data.description import Normalization

CHUNK_VALUES = 1 << 18  # A chunk of this size stays in the processor's cache.
STREAM_SAMPLE = 512  # Examples.

CIFAR10_NORMALIZATION = Normalization(
    mean=(125.306918046875, 122.950394140625, 113.86538318359375),
    std=(62.993219278137, 62.088707640014, 66.704899640631),
)


def measure_normalization(inputs: Inputs, by_column: bool = False) -> Normalization:
    """Measure the inputs' statistics: on all of an array, or on a fixed sample of a stream.

    Args:
        inputs: The raw training examples [examples, *spatial, channels].
        by_column: Whether to measure each column of rows [columns, 1], rather than each channel.

    Returns:
        The statistics. A constant channel gets a standard deviation of 1.
    """
    count, sums, squares = 0, 0.0, 0.0
    origin = None
    for planes in _read_chunks(inputs, inputs.shape[1 if by_column else -1]):
        # The first value is subtracted from all, or a large offset would round the variance away.
        origin = planes[:, 0].copy() if origin is None else origin
        planes -= origin[:, None]
        count += planes.shape[1]
        sums += planes.sum(1)
        squares += np.einsum("cv,cv->c", planes, planes)
    offset = np.asarray(sums) / count
    std = np.sqrt(np.maximum(np.asarray(squares) / count - offset**2, 0))
    mean, std = origin + offset, np.where(std, std, 1)
    return Normalization(
        tuple(mean.tolist()), tuple(std.tolist()), by_column, inputs.dtype == float
    )


def _read_chunks(inputs: Inputs, channels: int) -> Iterator[np.ndarray]:
    """Yield the values as float64 arrays [channels, values], which the caller may overwrite."""
    indices = np.arange(len(inputs))
    step = max(1, CHUNK_VALUES // math.prod(inputs.shape[1:]))
    if isinstance(inputs, Stream):
        indices = np.sort(np.random.default_rng(0).permutation(indices)[:STREAM_SAMPLE])
        step = max(step, 8)
    for start in range(0, len(indices), step):
        chunk = read(inputs, indices[start : start + step])
        yield chunk.reshape(-1, channels).T.astype(np.float64, order="C")
