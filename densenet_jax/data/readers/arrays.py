"""Arrays in memory: their type of number, the order of their axes, and their scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset, Request
from densenet_jax.errors import UserError

MAX_COLOURS = 4
SCALE_SAMPLE = 16  # So many examples of a stream are enough to tell its scale.


def read_arrays(
    x: object, y: object, origin: str, expected: InputFormat | None, classes: tuple[str, ...] = ()
) -> RawDataset:
    """Read one split that is given as two arrays or tensors.

    Args:
        x: The inputs [examples, ...].
        y: The labels [examples] or [examples, columns].
        origin: What messages call them.
        expected: The format of a model or of the training data, which settles the order of axes.
        classes: The names of the labels 0, 1, ..., if the source declares them.

    Returns:
        The examples, as the split "train".
    """
    given = to_numpy(x, origin)
    inputs = convert_values(move_channels_last(given, origin, is_tensor(x), expected), origin)
    examples = Examples(origin, np.ascontiguousarray(inputs), to_numpy(y, origin), classes)
    notes = describe_layout(given.shape[1:], inputs.shape[1:])
    return RawDataset({"train": examples}, infer_format(inputs), notes=notes)


def read_unlabelled_array(given: object, origin: str, format: InputFormat) -> RawDataset:
    """Read inputs to predict on. Photographs of another size are scaled as picture files are.

    Args:
        given: One example or a batch of them, as an array, a tensor or a list.
        origin: What messages call it.
        format: The model's format.

    Returns:
        The inputs [examples, *format.shape], as the split "train".
    """
    array = to_numpy(given, origin)
    tensor = is_tensor(given[0] if isinstance(given, list | tuple) else given)
    batches = [batch for batch in (array, array[None]) if 2 <= batch.ndim <= 5 and batch.size]
    views = [move_channels_last(batch, origin, tensor, format) for batch in batches]
    for view in views:
        if view.shape[1:] == format.shape:
            inputs = np.ascontiguousarray(convert_values(view, origin))
            check_scale(inputs, origin, format)
            return RawDataset({"train": Examples(origin, inputs, np.empty(0))}, format)
    for view in views:
        photographs = view.dtype == np.uint8 and view.ndim == 4 and view.shape[-1] in (1, 3, 4)
        if format.short_side and photographs and min(view.shape[1:3]) > MAX_COLOURS:
            from PIL import Image  # Other arrays need no Pillow.

            from densenet_jax.data.readers.picture_stream import read_pictures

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
    """Bring inputs to one of the two types that we keep them in, and refuse NaN and infinity.

    Args:
        array: The inputs [examples, ...].
        origin: What messages call them.
        first_row: The number that messages give the first example.

    Returns:
        The array itself if it is uint8, and otherwise as float32.
    """
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "biuf":
        raise UserError(f"{origin}: inputs must be real numbers, not {array.dtype}")
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    if array.size and not np.isfinite([array.min(), array.max()]).all():
        row = next(row for row, values in enumerate(array) if not np.isfinite(values).all())
        raise UserError(
            f"{origin}, row {first_row + row}: an input is NaN, infinite or too large for float32; "
            "fill it in or remove the row"
        )
    return array


def move_channels_last(
    array: np.ndarray, origin: str, tensor: bool = False, expected: InputFormat | None = None
) -> np.ndarray:
    """Find the axis of channels, or add one. docs/data.md lists the rules.

    Args:
        array: The inputs [examples, ...].
        origin: What messages call them.
        tensor: Whether they came from PyTorch, which puts channels first.
        expected: A format to match. A reading that gives its shape wins over the rules.

    Returns:
        A view [examples, *spatial, channels].
    """
    if not 2 <= array.ndim <= 5 or 0 in array.shape[1:]:
        raise UserError(
            f"{origin}: inputs of shape {array.shape} are not [examples, *size, channels] "
            "with one to three axes of size"
        )
    grey, moved = array[..., None], np.moveaxis(array, 1, -1)
    for view in (array, grey, moved):
        if expected and view.shape[1:] == expected.shape:
            return view
    first, last = array.shape[1], array.shape[-1]
    could_be_plane = array.ndim == 3 and min(first, last) > MAX_COLOURS
    if array.ndim == 2 or (could_be_plane and (first == last or array.dtype == np.uint8)):
        return grey
    return moved if first <= MAX_COLOURS < last or (tensor and first < last) else array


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


def infer_format(inputs: Inputs) -> InputFormat:
    """Describe inputs that came as arrays.

    Args:
        inputs: [examples, *spatial, channels].

    Returns:
        Their format. They count as pixels if they are uint8, or span most of 0 to 255.
    """
    pixels = inputs.dtype == np.uint8
    if not pixels and isinstance(inputs, np.ndarray) and inputs.size:
        pixels = bool(inputs.min() >= 0 and 127 < inputs.max() <= 255)
    return InputFormat(inputs.shape[1:], pixels=pixels)


def check_scale(inputs: Inputs, origin: str, format: InputFormat) -> None:
    """Refuse pictures on a scale of 0 to 1 where 0 to 255 is expected: they would predict nonsense.

    Args:
        inputs: [examples, *spatial, channels].
        origin: What messages call them.
        format: The format of the model or of the training data.
    """
    if not format.pixels or len(format.shape) != 3 or inputs.dtype == np.uint8:
        return
    if not isinstance(inputs, np.ndarray):
        inputs = read(inputs, np.arange(min(len(inputs), SCALE_SAMPLE)))
    if inputs.max() <= 1 and (inputs % 1).any():
        raise UserError(
            f"{origin} has values up to 1, but the model takes 0 to 255; multiply by 255"
        )


def describe_layout(given: tuple[int, ...], result: tuple[int, ...]) -> tuple[str, ...]:
    """Tell the user if the axes of an example were not taken as they came.

    Args:
        given: The shape of one example as it was given.
        result: Its shape as it was read.

    Returns:
        One note, or none.
    """
    if given == result or len(given) == 1:
        return ()
    return (f"examples of shape {given} are read as {result}, channels last",)
