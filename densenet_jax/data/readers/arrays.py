"""Arrays in memory: their type of number, and the order of their axes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from densenet_jax.data.dataset import Inputs
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset, Request
from densenet_jax.data.precision import has_more_digits
from densenet_jax.data.readers.lengths import (
    check_lengths,
    choose_length,
    describe_lengths,
    match_lengths,
)
from densenet_jax.data.reading import SPATIAL_AXES
from densenet_jax.errors import UserError

MAX_COLOURS = 4  # An axis this short holds channels wherever it stands.
MAX_BANDS = 16  # A last axis this short holds channels if the other axes are clearly longer.
LAYOUT_SETTINGS = frozenset({"axes", "input_shape"})
# What an example with so many axes may be, for the message that asks for `--axes`.
READINGS = {
    2: "--axes CL or --axes LC for signals, or --axes HW for grey pictures",
    3: "--axes CHW or --axes HWC for pictures, or --axes DHW for volumes",
    4: "--axes CDHW or --axes DHWC for volumes",
}


def read_arrays(
    x: object, y: object, origin: str, request: Request, classes: tuple[str, ...] = ()
) -> RawDataset:
    """Read one split that is given as two arrays or tensors.

    Args:
        x: The inputs [examples, ...], or a list of signals of unequal length.
        y: The labels [examples] or [examples, columns].
        origin: What messages call them.
        request: How to read them.
        classes: The names of the labels 0, 1, ..., if the source declares them.

    Returns:
        The examples, as the split "train".
    """
    if isinstance(x, list | tuple) and len({to_numpy(each, origin).shape for each in x}) > 1:
        names = [f"{origin}, row {row}" for row in range(len(x))]
        raw = read_signals([to_numpy(each, origin) for each in x], names, origin, request)
    else:
        given = to_numpy(x, origin)
        view = move_channels_last(given, origin, request, is_tensor(x))
        raw = _read_view(view, origin, request)
        notes = (*describe_layout(given.shape[1:], view.shape[1:], request), *raw.notes)
        raw = replace(raw, notes=notes)
    examples = replace(raw.splits["train"], labels=to_numpy(y, origin), classes=classes)
    return replace(raw, splits={"train": examples})


def _read_view(view: np.ndarray, origin: str, request: Request) -> RawDataset:
    """Read inputs whose channels are last. Signals get the format's length, if it has a way."""
    format = request.format
    notes: tuple[str, ...] = ()
    inputs = convert_values(view, origin)
    own = infer_format(inputs, request)
    if view.ndim == 3 and view.size and (request.reading.lengths or (format and format.lengths)):
        lengths = [view.shape[1]] * len(view)
        format = choose_length(lengths, view.shape[2], request)
        if len(format.shape) == 2:
            check_lengths(lengths, format, lambda row: f"{origin}, row {row}")
            if notes := describe_lengths(lengths, format, origin):
                inputs = match_lengths(list(inputs), format)
            own = replace(
                format, shape=inputs.shape[1:], axes=own.axes, input_shape=own.input_shape
            )
    examples = Examples(origin, inputs, np.empty(0))
    return RawDataset({"train": examples}, own, notes=notes, obeys=LAYOUT_SETTINGS)


def read_signals(
    signals: Sequence[np.ndarray], names: Sequence[str], origin: str, request: Request
) -> RawDataset:
    """Read signals that come one by one, and may differ in length.

    Args:
        signals: Each is [steps], or has an axis of steps and one of channels. Unless `--axes` says
            otherwise, the steps come first, or are the axis whose length varies.
        names: What messages call each one.
        origin: What messages call them all.
        request: How to read them.

    Returns:
        The inputs [examples, length, channels], as the split "train", without labels.
    """
    known = request.format or request.earlier
    axes = request.reading.axes or (known and known.axes)
    firsts, lasts = ({signal.shape[axis:][:1] for signal in signals} for axis in (0, -1))
    axes = axes or ("CL" if len(firsts) == 1 < len(lasts) else None)
    # Bytes in two long axes are grey pictures, unless the axes were named.
    grey = not axes and signals[0].dtype == np.uint8 and min(signals[0].shape[:2]) > MAX_COLOURS
    views = []
    for signal, name in zip(signals, names, strict=True):
        if signal.ndim not in (1, 1 if grey else 2) or not signal.size or "L" not in (axes or "L"):
            raise UserError(
                f"{name} has the shape {signal.shape}; make all examples alike, since only signals "
                "may differ in length"
            )
        view = signal[:, None] if signal.ndim == 1 else signal.T if axes == "CL" else signal
        views.append(convert_values(view, name))
    lengths = [len(view) for view in views]
    format = choose_length(lengths, views[0].shape[1], request)
    if len(format.shape) != 2:
        raise UserError(f"{origin} holds series, but inputs of shape {format.shape} are needed")
    for view, name in zip(views, names, strict=True):
        if view.shape[1] != format.shape[1]:
            raise UserError(f"{name} has {view.shape[1]} channels, not {format.shape[1]}")
    check_lengths(lengths, format, names.__getitem__)
    return RawDataset(
        {"train": Examples(origin, match_lengths(views, format), np.empty(0))},
        replace(format, axes=axes),
        notes=describe_lengths(lengths, format, origin),
        series=True,
        obeys=frozenset({"axes"}),
    )


def read_unlabelled_array(given: object, origin: str, request: Request) -> RawDataset:
    """Read inputs to predict on. Photographs of another size are scaled as picture files are.

    Args:
        given: One example or a batch of them, as an array, a tensor or a list.
        origin: What messages call it.
        request: It holds the model's format.

    Returns:
        The inputs [examples, *format.shape], as the split "train".
    """
    format, array = request.format, to_numpy(given, origin)
    assert format is not None
    batches = [batch for batch in (array, array[None]) if 2 <= batch.ndim <= 5 and batch.size]
    views = [view for batch in batches for view in _list_views(batch, origin, request, format)]
    fitting = [view for view in views if view.shape[1:] == format.shape]
    if request.reading.lengths or format.lengths:
        fitting += [view for view in views if view.shape[2:] == format.shape[1:] and view.ndim == 3]
        if format.shape[1:] == (1,) and array.ndim == 2 and array.shape[1] == 1:
            fitting = [array[None]]  # One column is one signal, and not many of one step each.
    if fitting:
        return _read_view(fitting[0], origin, request)
    for view in views:
        photographs = view.dtype == np.uint8 and view.ndim == 4 and view.shape[-1] in (1, 3, 4)
        scalable = format.short_side or format.crop == "none"
        if scalable and photographs and min(view.shape[1:3]) > MAX_COLOURS:
            from PIL import Image  # Other arrays need no Pillow.

            from densenet_jax.data.readers.pictures.stream import read_pictures

            images: Any = [Image.fromarray(x[..., 0] if x.shape[-1] == 1 else x) for x in view]
            return read_pictures({"train": Examples(origin, images, np.empty(0))}, Request(format))
    raise UserError(
        f"{origin} has the shape {array.shape}, but the model's examples are {format.shape}"
    )


def is_tensor(value: object) -> bool:
    """Recognise a PyTorch tensor without importing PyTorch.

    Args:
        value: Anything.

    Returns:
        Whether it is one.
    """
    return hasattr(value, "detach")


def to_numpy(value: Any, origin: str) -> np.ndarray:
    """Convert to a NumPy array, without copying where that is possible.

    Args:
        value: An array, a tensor, a pandas object or nested lists.
        origin: What messages call it.

    Returns:
        The array.
    """
    try:
        array = np.asarray(value.detach().cpu() if is_tensor(value) else value)
        # A pandas column of words arrives as objects.
        return np.array(array.tolist()) if array.dtype == object else array
    except (ValueError, TypeError) as error:
        raise UserError(f"{origin} is not an array of one shape: {error}") from error


def convert_values(array: np.ndarray, origin: str, first_row: int = 0) -> np.ndarray:
    """Refuse inputs that are no real numbers, or are NaN or beyond the range of float32.

    Args:
        array: The inputs [examples, ...].
        origin: What messages call them.
        first_row: The number that messages give the first example.

    Returns:
        The array itself if it is uint8 or has more digits than float32, and else as float32.
    """
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "biuf":
        raise UserError(f"{origin}: inputs must be real numbers, not {array.dtype}")
    if not has_more_digits(array.dtype):  # `settle_precision` decides about the others.
        array = array.astype(np.float32, copy=False)
    if array.size and not _fits_float32(array):
        row = next(row for row, values in enumerate(array) if not _fits_float32(values))
        raise UserError(
            f"{origin}, row {first_row + row}: an input is NaN, infinite or too large for float32; "
            "fill it in or remove the row"
        )
    return array


def _fits_float32(values: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return bool(np.isfinite(np.array([values.min(), values.max()], np.float32)).all())


def arrange_axes(array: np.ndarray, axes: str, origin: str) -> np.ndarray:
    """Put named axes into the order that we keep inputs in.

    Args:
        array: The inputs [examples, ...].
        axes: A letter for each axis of one example, as `Reading.axes` spells them.
        origin: What messages call the inputs.

    Returns:
        A view [examples, *spatial, channels]. Without a C among the axes, it has one channel.
    """
    if len(axes) != array.ndim - 1:
        remedy = READINGS.get(array.ndim - 1, "--input-shape to fold each row")
        raise UserError(
            f"--axes {axes} does not fit {origin}, whose examples have the shape "
            f"{array.shape[1:]}; give {remedy}"
        )
    if "C" not in axes:
        array, axes = array[..., None], axes + "C"
    order = SPATIAL_AXES[len(axes) - 2] + "C"
    return array.transpose(0, *(1 + axes.index(letter) for letter in order))


def fold_rows(rows: np.ndarray, shape: Sequence[int], origin: str) -> np.ndarray:
    """Fold each row into the shape that `--input-shape` gives. Its last axis varies fastest.

    Args:
        rows: The inputs [examples, columns], perhaps with a last axis of 1.
        shape: The shape of one example.
        origin: What messages call the inputs.

    Returns:
        [examples, *shape].
    """
    if rows.shape[1:] not in ((math.prod(shape),), (math.prod(shape), 1), tuple(shape)):
        raise UserError(
            f"--input-shape {','.join(map(str, shape))} folds rows of {math.prod(shape):,} values, "
            f"but the examples of {origin} have the shape {rows.shape[1:]}"
        )
    return rows.reshape(len(rows), *shape)


def move_channels_last(
    array: np.ndarray, origin: str, request: Request, tensor: bool = False
) -> np.ndarray:
    """Read the layout of inputs, or refuse one that has two readings.

    The user's settings decide, then the format to match, and then the rules in docs/data.md.

    Args:
        array: The inputs [examples, ...].
        origin: What messages call them.
        request: How to read them.
        tensor: Whether they came from PyTorch, which puts channels first.

    Returns:
        A view [examples, *spatial, channels].
    """
    if request.reading.input_shape:
        array = fold_rows(array, request.reading.input_shape, origin)
    if not 2 <= array.ndim <= 5 or 0 in array.shape[1:]:
        raise UserError(
            f"{origin}: inputs of shape {array.shape} are not [examples, *size, channels] "
            "with one to three axes of size"
        )
    if request.reading.axes:
        return arrange_axes(array, request.reading.axes, origin)
    if known := request.format or request.earlier:
        views = _list_views(array, origin, request, known)
        if exact := [view for view in views if view.shape[1:] == known.shape]:
            return exact[0]
        if known.axes and len(known.axes) == array.ndim - 1:
            view = arrange_axes(array, known.axes, origin)
            if "C" in known.axes and view.shape[-1] == known.shape[-1]:
                return view
    if axes := _find_only_axes(array.shape[1:], array.dtype == np.uint8, tensor):
        return arrange_axes(array, axes, origin)
    raise UserError(
        f"{origin}: examples of shape {array.shape[1:]} can be read in more than one way; "
        f"give {READINGS[array.ndim - 1]}"
    )


def _list_views(
    array: np.ndarray, origin: str, request: Request, format: InputFormat
) -> list[np.ndarray]:
    """List the ways in which inputs could be meant for a format, the format's own way first."""
    if axes := request.reading.axes:
        return [arrange_axes(array, axes, origin)] if len(axes) == array.ndim - 1 else []
    if format.input_shape and array.shape[1:] == (math.prod(format.input_shape),):
        array = fold_rows(array, format.input_shape, origin)
    views = [array, array[..., None], np.moveaxis(array, 1, -1)]
    if format.axes and len(format.axes) == array.ndim - 1:
        views.insert(0, arrange_axes(array, format.axes, origin))
    return views


def _find_only_axes(shape: tuple[int, ...], are_bytes: bool, tensor: bool) -> str | None:
    """Return the axes of an example whose shape has one reading, and otherwise None."""
    if len(shape) == 1:
        return "L"
    spatial, first, last = SPATIAL_AXES[len(shape) - 2], shape[0], shape[-1]
    shortest, longest = min(shape), max(shape)
    if len(shape) == 2 and shortest > MAX_COLOURS:
        if first == last or (are_bytes and (shortest > MAX_BANDS or longest <= 2 * shortest)):
            return "HW"
        if are_bytes:  # These may be narrow pictures as well as signals.
            return None
    if first <= MAX_COLOURS < last or (tensor and first < last):
        return "C" + spatial
    if len(shape) == 2:
        has_bands = last < first and (last <= MAX_BANDS or 4 * last <= first)
    else:  # A volume of 16 slices is more common than a picture of 16 bands.
        sides = set(shape[:-1])
        has_bands = last < MAX_BANDS and (2 * last <= min(sides) or sides == {first} != {last})
    return spatial + "C" if last <= MAX_COLOURS or has_bands else None


def join_pictures(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate batches of pictures whose files store one colour after another.

    Args:
        parts: Views [examples, height, width, colours] of such planes.

    Returns:
        One C-ordered array of all the examples.
    """
    joined = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    # Copying a colour at a time is several times faster than one transposing copy.
    for colour in range(joined.shape[-1]):
        np.concatenate([part[..., colour] for part in parts], out=joined[..., colour])
    return joined


def infer_format(inputs: Inputs, request: Request) -> InputFormat:
    """Describe inputs that came as arrays.

    Args:
        inputs: [examples, *spatial, channels].
        request: How they were read.

    Returns:
        Their format. They count as pixels if they are uint8, or span most of 0 to 255.
    """
    pixels = inputs.dtype == np.uint8
    if not pixels and isinstance(inputs, np.ndarray) and inputs.size:
        pixels = bool(inputs.min() >= 0 and 127 < np.float32(inputs.max()) <= 255)
    format, known = InputFormat(inputs.shape[1:], pixels=pixels), request.format or request.earlier
    if request.reading.axes or request.reading.input_shape:
        return replace(format, axes=request.reading.axes, input_shape=request.reading.input_shape)
    if known and known.shape == format.shape:
        return replace(format, axes=known.axes, input_shape=known.input_shape)
    return format


def describe_layout(
    given: tuple[int, ...], result: tuple[int, ...], request: Request
) -> tuple[str, ...]:
    """Tell the user if the axes of an example were not taken as they came.

    Args:
        given: The shape of one example as it was given.
        result: Its shape as it was read.
        request: How it was read.

    Returns:
        One note, or none.
    """
    axes = request.reading.axes
    if not axes and (given == result or (*given, 1) == result == result[-2:]):
        return ()
    named = f" with the axes {axes}" if axes else ""
    return (f"examples of shape {given}{named} are read as {result}, channels last",)
