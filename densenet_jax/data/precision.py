"""Choosing the type of number that inputs are kept in.

Readers hand over numbers with all their digits. Most data then becomes float32. Data whose
variation float32 would round away, such as readings of 1e9 + 0.1, stays float64, and is
standardised on the host before it goes to a device.
"""

from dataclasses import replace

import numpy as np

from densenet_jax.data.columns import are_features
from densenet_jax.data.dataset import Inputs, Stream
from densenet_jax.data.examples import RawDataset, Request

MOST_ROUNDING = 2.0**-8  # Float32 will do if it rounds by less than this share of the spread.
FLOAT64_NOISE = 2.0**-48  # A spread below this share of the values is itself only rounding.
SAMPLE_VALUES = 1 << 18
FEWEST_SAMPLED = 32


def settle_precision(raw: RawDataset, request: Request) -> RawDataset:
    """Bring the inputs of all splits to the type that they are kept in.

    Args:
        raw: What a reader returned.
        request: How it was read. Data for a model gets the type of the model's training data.

    Returns:
        A copy whose arrays are uint8, float32 or, if its format says so, float64.
    """
    known, train = request.format or request.earlier, raw.splits["train"].inputs
    wide = bool(known and known.float64)
    if not wide and request.chooses_format and isinstance(train, np.ndarray):
        wide = needs_float64(train) or (
            not raw.series
            and train.shape[2:] == (1,)
            and needs_float64(train[..., 0])
            and are_features(train, raw.format)
        )
    wide = wide or (request.chooses_format and isinstance(train, Stream) and train.dtype == float)
    splits = {role: replace(x, inputs=_convert(x.inputs, wide)) for role, x in raw.splits.items()}
    raw = replace(raw, splits=splits, format=replace(raw.format, float64=wide))
    if wide and request.chooses_format:
        return raw.add_note("float32 would lose how the inputs vary, so they are read as float64")
    return raw


def has_more_digits(dtype: np.dtype) -> bool:
    """Tell whether a type of number holds values that float32 cannot.

    Args:
        dtype: The type.

    Returns:
        True for float64, and for whole numbers of 32 bits or more.
    """
    return not np.can_cast(dtype, np.float32)


def needs_float64(values: np.ndarray) -> bool:
    """Tell from a sample whether float32 would lose the variation along any one channel.

    Args:
        values: [examples, ..., channels].

    Returns:
        Whether the rounding is no longer small beside the spread of the values.
    """
    if not has_more_digits(values.dtype) or not values.size:
        return False
    count = max(FEWEST_SAMPLED, SAMPLE_VALUES // values[0].size)
    sample = values[np.random.default_rng(0).permutation(len(values))[:count]]
    sample = sample.reshape(-1, values.shape[-1])
    if sample.size > 4 * SAMPLE_VALUES and values.ndim > 2:  # The examples are very large.
        sample = sample[np.random.default_rng(0).integers(len(sample), size=FEWEST_SAMPLED**2)]
    sample = sample.astype(np.float64)
    centre = np.median(sample, 0)
    distances = np.abs(sample - centre)
    spread = np.quantile(distances, 0.9, 0)  # A few wild values must not hide the usual spread.
    spread = np.where(spread > 0, spread, distances.max(0))
    rounding = np.spacing(np.abs(centre).astype(np.float32))
    varies = spread > FLOAT64_NOISE * np.abs(centre)
    is_rounded = (sample != sample.astype(np.float32)).any(0)
    return bool((varies & is_rounded & (rounding > MOST_ROUNDING * spread)).any())


def _convert(inputs: Inputs, wide: bool) -> Inputs:
    if isinstance(inputs, Stream):
        return inputs
    dtype = np.uint8 if inputs.dtype == np.uint8 else np.float64 if wide else np.float32
    return np.ascontiguousarray(inputs, dtype)
