"""Arrays, in memory or in an `.npz` file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, Request, Source, list_names
from densenet_jax.errors import UserError
from densenet_jax.files.npz import read_npz

MAX_COLOURS = 4
SCALE_SAMPLE = 16  # Examples enough to tell their scale.
NPZ_SPLITS = {"train": "_train", "validation": "_val", "test": "_test"}


def is_tensor(value: Any) -> bool:
    """Whether this is PyTorch's, without importing it."""
    return hasattr(value, "detach")


def to_numpy(value: Any, origin: str) -> np.ndarray:
    try:
        array = np.asarray(value.detach().cpu() if is_tensor(value) else value)
        # A pandas column of words arrives as objects.
        return np.array(array.tolist()) if array.dtype == object else array
    except (ValueError, TypeError) as error:
        raise UserError(f"{origin} is not an array of one shape: {error}") from error


def raw_values(array: np.ndarray, origin: str, first_row: int = 0) -> np.ndarray:
    """`array` [examples, ...] as uint8 or finite float32."""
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


def channels_last(
    array: np.ndarray, origin: str, tensor: bool = False, expected: InputFormat | None = None
) -> np.ndarray:
    """A view of `array` as [examples, *spatial, channels]."""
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


def joined_pictures(parts: Sequence[np.ndarray]) -> np.ndarray:
    """One C-ordered array of `parts`: views [examples, *size, colours] of separate planes."""
    joined = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    # A colour at a time is several times faster than one transposing copy.
    for colour in range(joined.shape[-1]):
        np.concatenate([part[..., colour] for part in parts], out=joined[..., colour])
    return joined


def array_format(inputs: Inputs) -> InputFormat:
    pixels = inputs.dtype == np.uint8
    if not pixels and isinstance(inputs, np.ndarray) and inputs.size:
        pixels = bool(inputs.min() >= 0 and 127 < inputs.max() <= 255)
    return InputFormat(inputs.shape[1:], pixels=pixels)


def check_scale(inputs: Inputs, origin: str, format: InputFormat) -> None:
    """Pictures that were scaled already would be standardised twice, and predict nonsense."""
    if not format.pixels or len(format.shape) != 3 or inputs.dtype == np.uint8:
        return
    if not isinstance(inputs, np.ndarray):
        inputs = read(inputs, np.arange(min(len(inputs), SCALE_SAMPLE)))
    if inputs.max() <= 1 and (inputs % 1).any():
        raise UserError(
            f"{origin} has values up to 1, but the model takes 0 to 255; multiply by 255"
        )


def layout_notes(given: tuple[int, ...], read: tuple[int, ...]) -> tuple[str, ...]:
    """Tells of an example's axes being read as anything but channels last."""
    if given == read or len(given) == 1:
        return ()
    return (f"examples of shape {given} are read as {read}, channels last",)


def from_arrays(
    x: Any, y: Any, origin: str, expected: InputFormat | None, classes: tuple[str, ...] = ()
) -> Source:
    given = to_numpy(x, origin)
    inputs = raw_values(channels_last(given, origin, is_tensor(x), expected), origin)
    examples = Examples(origin, np.ascontiguousarray(inputs), to_numpy(y, origin), classes)
    notes = layout_notes(given.shape[1:], inputs.shape[1:])
    return Source({"train": examples}, array_format(inputs), notes=notes)


def read_arrays(path: Path, request: Request) -> Source:
    arrays = {name.lower(): array for name, array in read_npz(path).items()}
    classes = tuple(np.ravel(arrays.get("class_names", ())).astype(str).tolist())
    present = {
        split: end for split, end in NPZ_SPLITS.items() if {f"x{end}", f"y{end}"} & {*arrays}
    }
    if "x" in arrays:
        present.setdefault("train", "")
    # One split alone, whatever its name, is a source without splits.
    alone = next(iter(present.values()), "_train")
    suffixes = {"train": "_train", **present} if len(present) > 1 else {"train": alone}
    sources = {}
    for split, end in suffixes.items():
        if missing := [name for name in (f"x{end}", f"y{end}") if name not in arrays]:
            raise UserError(
                f"{path} has no array {missing[0]} (it has {list_names(list(arrays))}); "
                "save x_train and y_train, and optionally x_test and y_test"
            )
        x, y = arrays[f"x{end}"], arrays[f"y{end}"]
        sources[split] = from_arrays(x, y, f"{path} (x{end}, y{end})", request.format, classes)
    splits = {split: source.splits["train"] for split, source in sources.items()}
    return replace(sources["train"], splits=splits)
