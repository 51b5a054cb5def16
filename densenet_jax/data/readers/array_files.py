"""NumPy's files: an `.npz` of inputs and targets, or an `.npy` of inputs to predict on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from densenet_jax.data.examples import RawDataset, Request, list_names
from densenet_jax.data.readers.arrays import read_arrays, read_unlabelled_array
from densenet_jax.errors import UserError
from densenet_jax.files.npz import read_npz

SPLIT_SUFFIXES = {"train": "_train", "validation": "_val", "test": "_test"}
INPUT_NAMES = ("x_test", "x", "x_train")  # `predict` takes the first of these that a file has.


def read_npz_file(path: Path, request: Request) -> RawDataset:
    """Read the arrays `x_train`, `y_train` and so on.

    Args:
        path: The `.npz` file.
        request: How to read it.

    Returns:
        The file's splits. To predict on, only one array of inputs is taken.
    """
    arrays = {name.lower(): array for name, array in read_npz(path).items()}
    if request.format and not request.labelled:
        usual = [name for name in INPUT_NAMES if name in arrays]
        if not usual and len(arrays) != 1:
            raise UserError(f"{path} has the arrays {list_names(list(arrays))}; name the inputs x")
        name = usual[0] if usual else next(iter(arrays))
        return read_unlabelled_array(arrays[name], f"{path} ({name})", request)
    classes = tuple(np.ravel(arrays.get("class_names", ())).astype(str).tolist())
    parts = {}
    for split, suffix in _find_suffixes(set(arrays)).items():
        x, y = f"x{suffix}", f"y{suffix}"
        if missing := [name for name in (x, y) if name not in arrays]:
            raise UserError(
                f"{path} has no array {missing[0]} (it has {list_names(list(arrays))}); "
                "save x_train and y_train, and optionally x_test and y_test"
            )
        origin = f"{path} ({x}, {y})"
        parts[split] = read_arrays(arrays[x], arrays[y], origin, request, classes)
    splits = {split: part.splits["train"] for split, part in parts.items()}
    return replace(parts["train"], splits=splits)


def read_npy_file(path: Path, request: Request) -> RawDataset:
    """Read one array of inputs to predict on.

    Args:
        path: The `.npy` file.
        request: How to read it. One that needs targets is refused, since the file has none.

    Returns:
        The inputs, as the split "train".
    """
    if request.labelled or not request.format:
        raise UserError(f"{path} holds one array, and so no targets; save x and y in an .npz file")
    try:
        # Mapping the file checks its size against its header, and never unpickles.
        array = np.array(np.lib.format.open_memmap(path, "r"))
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is not a whole .npy file of plain numbers: {error}") from error
    return read_unlabelled_array(array, str(path), request)


def _find_suffixes(names: set[str]) -> dict[str, str]:
    """Return, for each split to read, what follows `x` and `y` in the names of its arrays."""
    present = {
        split: end for split, end in SPLIT_SUFFIXES.items() if {f"x{end}", f"y{end}"} & names
    }
    if "x" in names:
        present.setdefault("train", "")
    if len(present) > 1:
        return {"train": "_train", **present}
    # A file with only one split is a source without splits, whatever that one is called.
    return {"train": next(iter(present.values()), "_train")}
