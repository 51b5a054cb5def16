"""Bringing signals of unequal length to one length, by padding, cutting or resampling."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Request
from densenet_jax.errors import UserError

MAX_VALUES = 1 << 31


def choose_length(
    lengths: Sequence[int], channels: int, request: Request, equal: bool = False
) -> InputFormat:
    """Decide how long signals are to be, and what is done to those of another length.

    Args:
        lengths: The number of steps of each signal.
        channels: The number of channels.
        request: Its format is kept, apart from what `--lengths` changes.
        equal: Whether the source declares that the lengths are equal.

    Returns:
        The format. By default, unequal signals are padded to the longest.
    """
    format, way = request.format, request.reading.lengths
    if format is None:
        counts = Counter(lengths)
        way = way or (request.earlier.lengths if request.earlier else None)
        way = way or ("pad" if len(counts) > 1 and not equal else None)
        length = min(counts) if way == "cut" else max(counts) if way else counts.most_common()[0][0]
        format = InputFormat((length, channels), pixels=False)
    if way:
        format = replace(format, stretch=way == "resample", pad=way != "resample", cut=way == "cut")
    # Held-out series may be the longest. The training series are then padded further.
    if request.held_out and format.lengths == "pad":
        format = replace(format, shape=(max(format.shape[0], *lengths), *format.shape[1:]))
    return format


def check_lengths(lengths: Sequence[int], format: InputFormat, name: Callable[[int], str]) -> None:
    """Refuse signals that a format has no way to bring to its length.

    Args:
        lengths: The number of steps of each signal.
        format: As `choose_length` returns it.
        name: Says where the signal with a given position is.
    """
    length, way = format.shape[0], format.lengths
    if len(lengths) * length > MAX_VALUES:
        raise UserError(
            f"{name(lengths.index(max(lengths)))} would make the data over {MAX_VALUES:,} values; "
            "shorten it, or give --lengths cut"
        )
    for index, count in enumerate(lengths):
        if count != length and way is None:
            raise UserError(
                f"{name(index)} has {count} input values, not {length}; mend it, or give "
                f"--lengths {'pad' if count < length else 'cut'}"
            )
        if count > length and way == "pad":
            raise UserError(
                f"{name(index)} has {count} steps, and the model takes up to {length}; "
                f"give --lengths cut to use the first {length}"
            )


def match_lengths(signals: Sequence[np.ndarray], format: InputFormat) -> np.ndarray:
    """Bring signals to a format's length.

    A signal is padded with its own mean, since zeros would be a jump in one that has an offset.

    Args:
        signals: Each is [steps] or [steps, channels].
        format: One that `check_lengths` has accepted for them.

    Returns:
        Floats [signals, length] or [signals, length, channels].
    """
    length = format.shape[0]
    dtype = np.result_type(np.float32, *{signal.dtype for signal in signals})
    matched = np.empty((len(signals), length, *signals[0].shape[1:]), dtype)
    for row, signal in zip(matched, signals, strict=True):
        steps = len(signal)
        if format.stretch:
            places = np.linspace(0, steps - 1, length)
            for into, channel in zip(np.atleast_2d(row.T), np.atleast_2d(signal.T), strict=True):
                into[:] = np.interp(places, np.arange(steps), channel)
        else:
            row[:steps] = signal[:length]
            row[steps:] = signal.mean(0, dtype=np.float64)
    return matched


def describe_lengths(lengths: Sequence[int], format: InputFormat, origin: str) -> tuple[str, ...]:
    """Tell the user what was done to signals of another length.

    Args:
        lengths: The number of steps that each signal had.
        format: The format that they were brought to.
        origin: What messages call them.

    Returns:
        One note, or none.
    """
    shortest, longest, length = min(lengths), max(lengths), format.shape[0]
    if shortest == longest == length:
        return ()
    done = ["padded"] * (shortest < length) + ["cut"] * (longest > length)
    verb = "resampled" if format.stretch else " or ".join(done)
    steps = f"{shortest} to {longest}" if shortest < longest else shortest
    return (f"{origin}: series of {steps} steps are {verb} to {length} (see --lengths)",)
