"""Finding the files that belong to a file of inputs: its labels, groups and other splits."""

from pathlib import Path

from densenet_jax.data.examples import list_names
from densenet_jax.data.readers.companions.names import ROLES, parse_name
from densenet_jax.errors import UserError

ENDINGS = (".npy", ".npz", ".csv", ".tsv", ".txt", ".dat", ".data", ".tab")


def find_companion(path: Path, kind: str) -> Path | None:
    """Find the `y_train` or `subject_train` beside an `X_train`.

    Args:
        path: Any file.
        kind: "labels" or "groups".

    Returns:
        The file, or None if `path` is not named as inputs or has no such companion.
    """
    name = parse_name(path.stem)
    if name.kind != "inputs" or path.suffix.lower() not in ENDINGS:
        return None
    wanted = name._replace(kind=kind)
    found = [file for file in _list_files(path.parent) if parse_name(file.stem) == wanted]
    alike = [file for file in found if file.suffix == path.suffix]
    # Beside a whole table `data.csv`, a `labels.txt` is more likely a list of the classes.
    if alike or (name.role is None and path.suffix.lower() != ".npy"):
        found = alike
    if len(found) > 1:
        remedy = "name one with --labels" if kind == "labels" else "keep one"
        raise UserError(f"the {kind} of {path} may be any of {list_names(found)}; {remedy}")
    return found[0] if found else None


def find_other_split(path: Path, role: str) -> Path | None:
    """Find the `X_test` of an `X_train`, beside it or in the `test/` beside its `train/`.

    Args:
        path: Any file.
        role: "validation" or "test".

    Returns:
        The file, or None if `path` is of another split than training, or has no such counterpart.
    """
    name, whole = parse_name(path.stem), path.absolute()
    if name.role not in ("train", None):
        return None
    found = [x for x in _list_files(path.parent) if parse_name(x.stem) == name._replace(role=role)]
    wanted = name._replace(role=name.role and role)
    for above in whole.parents[:2]:
        if ROLES.get(above.name.lower()) == "train":
            for other in _list_split_folders(above.parent, role):
                files = _list_files(other / whole.parent.relative_to(above))
                found += [file for file in files if parse_name(file.stem) == wanted]
    found = [file for file in found if file.suffix == path.suffix]
    if len(found) > 1:
        raise UserError(f"the {role} data of {path} may be any of {list_names(found)}; keep one")
    return found[0] if found else None


def find_inputs_file(folder: Path) -> Path | None:
    """Find the training inputs of a folder whose labels are in files of their own.

    Args:
        folder: Any folder. Its `train/` is searched too.

    Returns:
        The file, or None. If the folder has only another split's files, that split's.
    """
    places = [folder, *_list_split_folders(folder, "train")]
    named = {file: parse_name(file.stem) for place in places for file in _list_files(place)}
    labels = {(file.parent, name) for file, name in named.items() if name.kind == "labels"}
    paired = [
        file
        for file, name in named.items()
        if name.kind == "inputs" and (file.parent, name._replace(kind="labels")) in labels
    ]
    files = [file for file in paired if named[file].role in ("train", None)] or paired
    if len(files) > 1:
        raise UserError(f"{folder} holds several data sets; name one of {list_names(files)}")
    return files[0] if files else None


def _list_files(folder: Path) -> list[Path]:
    paths = sorted(folder.glob("[!.]*"))
    return [path for path in paths if path.suffix.lower() in ENDINGS and path.is_file()]


def _list_split_folders(folder: Path, role: str) -> list[Path]:
    return [x for x in sorted(folder.glob("*")) if ROLES.get(x.name.lower()) == role and x.is_dir()]
