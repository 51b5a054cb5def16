"""NumPy's files: an `.npz` of inputs and labels, or an `.npy` of one or the other."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from densenet_jax.data.examples import RawDataset, Request, list_names
from densenet_jax.data.readers.arrays import read_arrays, read_unlabelled_array
from densenet_jax.data.readers.companions.names import parse_name
from densenet_jax.data.readers.tables.groups import FEWEST_REPEATS
from densenet_jax.errors import UserError
from densenet_jax.files.npz import read_npz

SUFFIXES = {"train": "_train", "validation": "_val", "test": "_test", None: ""}
Names = dict[str | None, str]  # The array of one kind for each split. None is for no named split.


def read_npz_file(path: Path, request: Request) -> RawDataset:
    """Read the arrays `x_train`, `y_train` and so on, under any of their usual names.

    Args:
        path: The `.npz` file.
        request: How to read it.

    Returns:
        The file's splits, with a note on any arrays that were not used. To predict on, or if the
        labels are in another file, only one array of inputs is taken.
    """
    arrays = read_npz(path)
    inputs = _find_arrays(arrays, "inputs", path)
    if request.labelled and not request.labels_apart:
        raw, used = _read_splits(arrays, inputs, path, request)
    else:
        usual = [inputs[role] for role in ("test", None, "train", "validation") if role in inputs]
        if not usual and len(arrays) != 1:
            raise UserError(f"{path} has the arrays {list_names(list(arrays))}; name the inputs x")
        if request.labels_apart and len(usual) > 1:
            raise UserError(f"{path} holds several splits; save their labels in it too")
        name = usual[0] if usual else next(iter(arrays))
        raw = _read_inputs(arrays[name], f"{path} ({name})", request)
        used = {name, *(each for each in arrays if parse_name(each).kind in ("labels", "groups"))}
    if unused := [name for name in arrays if name not in used and name.lower() != "class_names"]:
        return raw.add_note(f"{path}: arrays not used: {list_names(unused)}")
    return raw


def read_npy_file(path: Path, request: Request) -> RawDataset:
    """Read one array of inputs, which are to be predicted on or have their labels elsewhere.

    Args:
        path: The `.npy` file.
        request: How to read it.

    Returns:
        The inputs, as the split "train".
    """
    if request.labelled and not request.labels_apart:
        flag = "--test-labels" if request.held_out else "--labels"
        raise UserError(f"{path} holds one array, and so no targets; name their file with {flag}")
    return _read_inputs(read_only_array(path), str(path), request)


def read_only_array(path: Path) -> np.ndarray:
    """Read an `.npy` file, or an `.npz` file that holds one array.

    Args:
        path: The file.

    Returns:
        The array.
    """
    if path.suffix.lower() == ".npz":
        if len(arrays := read_npz(path)) != 1:
            raise UserError(f"{path} has the arrays {list_names(list(arrays))}; keep one")
        return next(iter(arrays.values()))
    try:
        # Mapping the file checks its size against its header, and never unpickles.
        return np.array(np.lib.format.open_memmap(path, "r"))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from error
    except ValueError as error:
        raise UserError(f"{path} is not a whole .npy file of plain numbers: {error}") from error


def _read_inputs(array: np.ndarray, origin: str, request: Request) -> RawDataset:
    if request.labelled:
        return read_arrays(array, np.empty(0), origin, request)
    return read_unlabelled_array(array, origin, request)


def _find_arrays(names: Collection[str], kind: str, path: Path) -> Names:
    """Return the arrays of one kind. Beside `x` and `y`, arrays with longer names give way."""
    found: dict[str | None, list[str]] = {}
    for name in names:
        if (parts := parse_name(name)).kind == kind and not parts.rest:
            found.setdefault(parts.role, []).append(name)
    for role, rivals in found.items():
        short = [name for name in rivals if {"x", "y"} & set(name.lower().split("_"))]
        found[role] = rivals = short or rivals
        if len(rivals) > 1:
            remedy = "name one with --group" if kind == "groups" else "keep one"
            raise UserError(f"the {kind} of {path} may be any of {list_names(rivals)}; {remedy}")
    return {role: rivals[0] for role, rivals in found.items()}


def _find_groups(names: Collection[str], path: Path, request: Request) -> Names:
    """Return the arrays that `--group` names, or else those with a name such as `groups`."""
    said = request.reading.group
    if said is None and request.reading.groups is None:
        return _find_arrays(names, "groups", path)
    if said in (None, "none"):
        return {}

    def drop_role(name: str) -> list[str]:
        return [word for word in name.lower().split("_") if not parse_name(word).role]

    found = {parse_name(name).role: name for name in names if drop_role(name) == drop_role(said)}
    if not found:
        raise UserError(
            f"{path} has no array {said} (it has {list_names(list(names))}); check --group"
        )
    return found


def _refuse_possible_groups(
    arrays: dict[str, np.ndarray], labels: np.ndarray, path: Path, request: Request
) -> None:
    """Ask about an unused array that has a value for each example, if these values repeat."""
    if request.reading.group is not None or request.reading.groups is not None:
        return
    count = len(labels)
    for name, array in arrays.items():
        if array.shape not in ((count,), (count, 1)) or parse_name(name).role not in (
            None,
            "train",
        ):
            continue
        if array.dtype.kind == "f" and (np.floor(array) != array).any():
            continue
        values, codes = np.unique(array.ravel(), return_inverse=True)
        if len(values) < 3 or count - len(values) < max(2, FEWEST_REPEATS * count):
            continue
        classes = np.unique(labels.reshape(count, -1), axis=0, return_inverse=True)[1].ravel()
        # An array that only spells the classes another way, or gathers them, names no patients.
        if classes.max() >= 100 or len(np.unique(classes * count + codes)) > classes.max() + 1:
            raise UserError(
                f"{path}: array {name!r} has {len(values):,} values for {count:,} examples, and "
                f"may name patients or recordings; give --group {name!r} to keep the examples of "
                "each on one side of the split, or --group none"
            )


def _read_splits(
    arrays: dict[str, np.ndarray], inputs: Names, path: Path, request: Request
) -> tuple[RawDataset, set[str]]:
    """Return the splits of a file, and the names of the arrays that they were made of."""
    labels, groups = _find_arrays(arrays, "labels", path), _find_groups(arrays, path, request)
    present = [role for role in SUFFIXES if role in inputs or (role and role in labels)]
    if len(present) < 2:  # A file with one split is a source without splits, whatever its name.
        roles = {"train": present[0] if present else "train"}
    else:
        roles = {"train": None if None in present and "train" not in present else "train"}
        roles |= {role: role for role in present if role not in ("train", None)}
    declared = [array for name, array in arrays.items() if name.lower() == "class_names"]
    classes = tuple(np.ravel(declared[:1]).astype(str).tolist())
    raw, used = None, set()
    for split, role in roles.items():
        if role not in inputs or role not in labels:
            raise UserError(
                f"{path} has no array {'y' if role in inputs else 'x'}{SUFFIXES[role]} (it has "
                f"{list_names(list(arrays))}); save x_train and y_train, and optionally x_test "
                "and y_test"
            )
        x, y = inputs[role], labels[role]
        alike = request if raw is None else request.for_test_data(raw.format)
        part = read_arrays(arrays[x], arrays[y], f"{path} ({x}, {y})", alike, classes)
        used |= {x, y}
        if name := groups.get(role) or (split == "train" and groups.get(None)):
            part = part.add_groups("train", arrays[name], f"{path} ({name})")
            part = part.add_note(f"the examples of {x} are grouped by {name} (see --group)")
            used.add(name)
        elif split == "train" and request.chooses_format:
            taken = {*inputs.values(), *labels.values()}
            others = {name: array for name, array in arrays.items() if name not in taken}
            _refuse_possible_groups(others, arrays[y], path, request)
        raw = part if raw is None else raw.take_split_from(part, split)
    assert raw is not None
    return replace(raw, obeys=raw.obeys | {"group"}), used
