"""Telling whether inputs are on another scale than those that a model was trained on.

A network that is given volts in place of microvolts predicts nonsense with no sign of it. The
rules here ask for a difference that drift does not explain, and for a larger one if there are
only a few examples.
"""

import math
from typing import NamedTuple

import numpy as np

from densenet_jax.data.dataset import Inputs, Stream
from densenet_jax.data.description import DataDescription, Extent, InputFormat
from densenet_jax.data.extents import Peaks, find_peaks, make_extent, measure_extent
from densenet_jax.text import count_digits

MANY = 8  # From so many examples on, one channel on another scale is enough to refuse them.
FAR_FOR_MANY, FAR_FOR_FEW = 5, 10  # In half-widths of the training data's range.
SMALL_FOR_MANY, SMALL_FOR_FEW = 5, 20  # So many times smaller than small training examples.
STREAM_SAMPLE = 32
MOST_SAMPLED = 1 << 24  # Values.
WHITE = 255
STANDARDISED_REACH = 10  # Pictures that were standardised already stay within this of 0.
# What is assumed of a model that holds only a mean and a deviation, in multiples of the deviation.
MOST_ASSUMED_REACH = 50
ASSUMED_LIMIT = 1000


class Reference(NamedTuple):
    """What is known of the scale of the training inputs."""

    format: InputFormat
    extent: Extent
    # The mean and deviation [2, channels], if the extent was only estimated from them.
    moments: np.ndarray | None = None


def measure_inputs(inputs: Inputs, by_column: bool) -> Extent:
    """Measure the extent of training inputs: on all of an array, or on a sample of a stream.

    Args:
        inputs: [examples, *spatial, channels].
        by_column: Whether they are rows of separate features.

    Returns:
        The extent. Pictures of 8 bits are not looked at, since their scale is known.
    """
    if are_byte_pictures(inputs):
        return Extent((0.0,), (WHITE,), (STANDARDISED_REACH * WHITE,), (0.0,), (0.0,))
    values = _sample(inputs) if isinstance(inputs, Stream) else inputs
    return measure_extent(find_peaks(values, by_column))


def recall_reference(trained_on: DataDescription) -> Reference:
    """Take the scale of its inputs from a model's description.

    Args:
        trained_on: The description.

    Returns:
        The stored extent, or else a generous estimate.
    """
    format, scaling = trained_on.format, trained_on.normalization
    if trained_on.input_extent:
        return Reference(format, trained_on.input_extent)
    if scaling is None:
        return Reference(format, measure_inputs(np.zeros((1, 1, 1, 1), np.uint8), False))
    moments = np.array(np.broadcast_arrays(scaling.mean, scaling.std))
    steps = 1 if scaling.by_column else math.prod(format.shape[:-1])
    return Reference(format, estimate_extent(moments, steps), moments)


def estimate_extent(moments: np.ndarray, steps: int = 1) -> Extent:
    """Guess how far values extended from their statistics alone, erring on the wide side.

    Args:
        moments: Their means and standard deviations, [2, channels].
        steps: How many values an example has in each channel. One stands for columns.

    Returns:
        The extent.
    """
    mean, std = moments
    # One value among so many can lie this far out in an example of the usual variance.
    reach = std * np.clip(math.sqrt(steps), 2, MOST_ASSUMED_REACH)
    small = np.hypot(mean, std) / SMALL_FOR_FEW
    fields = mean - reach, mean + reach, ASSUMED_LIMIT * std, small / 2, small
    return make_extent(np.stack(fields), steps == 1)


def are_byte_pictures(inputs: Inputs) -> bool:
    """Tell pictures or volumes of 8 bits, whose type gives their scale.

    Args:
        inputs: [examples, *spatial, channels].

    Returns:
        Whether they are.
    """
    return bool(inputs.dtype == np.uint8) and len(inputs.shape) > 3


def compare_scales(inputs: Inputs, reference: Reference) -> str | None:
    """Compare inputs with the training data.

    Args:
        inputs: [examples, *spatial, channels].
        reference: The training data's scale.

    Returns:
        None if they agree. Otherwise, words that name both scales and follow the inputs' name.
    """
    format, extent, moments = reference
    pixels = format.pixels and len(format.shape) > 2
    if pixels and inputs.dtype == np.uint8 and max(extent.high) > 1:
        return None
    peaks = find_peaks(values := _sample(inputs), extent.by_column)
    own = _spell_range(peaks.low.min(), peaks.high.max())
    if pixels and max(extent.high) > STANDARDISED_REACH:
        if not _are_no_pixels(values, peaks):
            return None
        if peaks.low.min() >= 0 and peaks.high.max() <= 1:
            return "has values up to 1, but the model takes 0 to 255 (multiply by 255)"
        return f"has values from {own}, but the model takes 0 to 255"
    low, high = (np.broadcast_to(x, peaks.low.shape[1]) for x in (extent.low, extent.high))
    varies = high > low if moments is None else np.broadcast_to(moments[1] != 1, low.shape)
    varies = varies if varies.any() or moments is None else ~varies
    far, small = _find_far(peaks, reference) & varies, _find_small(peaks, reference) & varies
    if len(values) < MANY and len(format.shape) > 2:
        small[:] = False  # A few faint pictures may just be dark.
    # A few examples, or statistics that say nothing of the tails, need most channels to agree.
    for found, sure in (far, len(values) >= MANY), (small, len(values) >= MANY and moments is None):
        if found.sum() > (0 if sure else varies.sum() / 2):
            place = int(found.argmax())
            own = _spell_range(peaks.low[:, place].min(), peaks.high[:, place].max())
            where = f" in {name_place(format, extent.by_column, place)}" * (len(low) > 1)
            return f"has values from {own}{where}, but {_describe(reference, place)}"
    return None


def name_place(format: InputFormat, by_column: bool, place: int) -> str:
    """Name a column or a channel of the inputs, for a message.

    Args:
        format: The inputs' format.
        by_column: Whether `place` counts along a row.
        place: Its position, from 0.

    Returns:
        Text such as "column 'age'".
    """
    if not by_column:
        return f"channel {place}"
    if len(format.columns) == format.shape[0]:
        return f"column {format.columns[place]!r}"
    if format.target_columns and "".join(format.target_columns).isdecimal():
        # A table without a header counts from 1, and its other columns count too.
        place += 1
        for other in sorted({*format.skipped_columns, *map(int, format.target_columns)}):
            place += other <= place
    return f"column {place}"


def _sample(inputs: Inputs) -> np.ndarray:
    """Read examples that are spread evenly over all."""
    most = max(STREAM_SAMPLE, MOST_SAMPLED // math.prod(inputs.shape[1:]))
    if isinstance(inputs, Stream):
        return inputs.read(np.arange(0, len(inputs), -(-len(inputs) // STREAM_SAMPLE)))
    return inputs[:: -(-len(inputs) // most)]


def _are_no_pixels(values: np.ndarray, peaks: Peaks) -> bool:
    """Recognise pictures from 0 to 1, standardised ones, and ones of many more than 8 bits."""
    least, most = peaks.low.min(), peaks.high.max()
    standardised = least < -0.5 and max(most, -least) < STANDARDISED_REACH
    if most <= 1 or standardised:
        return bool((values % 1).any())  # A dark picture of 8 bits holds whole numbers.
    return bool(np.median(peaks.sizes.max(1)) > 2 * WHITE)


def _find_far(peaks: Peaks, reference: Reference) -> np.ndarray:
    """Mark the channels in which most examples reach far beyond the training data's range."""
    low, high = np.array(reference.extent.low), np.array(reference.extent.high)
    factor = FAR_FOR_MANY if len(peaks.low) >= MANY else FAR_FOR_FEW
    far = peaks.measure_distances((low + high) / 2) > factor * (high - low) / 2
    return np.asarray(far.mean(0) > 0.5)


def _find_small(peaks: Peaks, reference: Reference) -> np.ndarray:
    """Mark the channels in which all examples are far smaller than the small training examples."""
    sizes, extent = peaks.sizes, reference.extent
    counts = np.count_nonzero(sizes, axis=0)  # Zero is the same on every scale.
    for_many, for_few = np.array(extent.small), np.array(extent.smallest)
    bound = np.where(counts >= MANY, for_many / SMALL_FOR_MANY, for_few / SMALL_FOR_FEW)
    return np.asarray((sizes.max(0) < bound) & (counts >= min(MANY, len(sizes))))


def _describe(reference: Reference, place: int) -> str:
    if reference.moments is not None:
        mean, std = reference.moments[:, place % reference.moments.shape[1]]
        digits = count_digits(abs(mean), std, least=3)
        return f"the training data had a mean of {mean:.{digits}g} and a deviation of {std:.3g}"
    low, high = (x[place % len(x)] for x in (reference.extent.low, reference.extent.high))
    return f"the training data ran from {_spell_range(low, high)}"


def _spell_range(low: float, high: float) -> str:
    low, high = float(low), float(high)
    digits = count_digits(max(abs(low), abs(high)), high - low, least=3) if high > low else 7
    return f"{low:.{digits}g} to {high:.{digits}g}"
