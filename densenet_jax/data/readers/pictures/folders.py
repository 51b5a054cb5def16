"""Folders of pictures: one folder for each class, perhaps inside `train/`, `val/` and `test/`."""

import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from densenet_jax.data.examples import Examples, RawDataset, Request, is_picture, list_names
from densenet_jax.data.readers.pictures.stream import read_pictures
from densenet_jax.errors import UserError
from densenet_jax.files.paths import locate

CLUTTER = frozenset({"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir"})
SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def _list_entries(folder: Path) -> list[Path]:
    """List a folder in order of name, without hidden files and what operating systems leave."""
    try:
        paths = sorted(folder.iterdir(), key=lambda path: path.name)
    except OSError as error:
        raise UserError(f"cannot read {folder}: {error.strerror}") from error
    return [path for path in paths if path.name[0] != "." and path.name.lower() not in CLUTTER]


def find_pictures(folder: Path, skipped: list[Path], above: tuple[Path, ...] = ()) -> list[str]:
    """Find the pictures in a folder, at any depth.

    Args:
        folder: The folder.
        skipped: A list to which all other files are added.
        above: The folders that hold this one, so that a link back to one of them is noticed.

    Returns:
        The pictures' paths, in order of name.
    """
    if folder.resolve() in above:
        raise UserError(f"{folder} is a link to a folder that holds it; remove the link")
    pictures = []
    for path in _list_entries(folder):
        if path.is_dir():
            pictures += find_pictures(path, skipped, (*above, folder.resolve()))
        elif is_picture(path.name) and not path.is_fifo():
            pictures.append(str(path))
        else:
            skipped.append(path)
    return pictures


def read_folder(root: Path, request: Request) -> RawDataset:
    """Read a folder of pictures, whose folders name the classes.

    Args:
        root: The folder.
        request: How to read the pictures.

    Returns:
        The splits that it has. Without `train/`, all its pictures are the split "train".
    """
    skipped: list[Path] = []
    splits = {}
    # Pictures are read again in every epoch, so their paths must survive a change of folder.
    resolved = locate(root).path
    for split, folder in _find_split_folders(root, skipped).items():
        examples = _read_classes(resolved / folder.relative_to(root), str(folder), skipped)
        if examples.classes:
            splits[split] = examples
        elif split == "train":
            raise UserError(
                f"{folder} has no folders of pictures; put each class's pictures in a folder of "
                "its name, or give a CSV file that lists them"
            )
    files = tuple(path for examples in splits.values() for path in np.asarray(examples.inputs))
    raw = replace(read_pictures(splits, request), files=files)
    names = [path.relative_to(resolved) for path in skipped]
    note = f"skipped {len(names):,} item(s) that are no class's pictures: {list_names(names)}"
    return raw.add_note(note) if names else raw


def _find_split_folders(root: Path, skipped: list[Path]) -> dict[str, Path]:
    """Return the folder of each split, and add whatever lies beside them to `skipped`."""
    folders: dict[str, Path] = {}
    others = []
    for path in _list_entries(root):
        split = SPLIT_FOLDERS.get(path.name.lower()) if path.is_dir() else None
        if split is None:
            others.append(path)
        elif folders.setdefault(split, path) != path:
            raise UserError(f"{root} has both {folders[split].name} and {path.name}; keep one")
    # A folder `train` with no folders in it is not a split but a class, as `bus` and `car` are.
    if "train" not in folders or not any(map(Path.is_dir, _list_entries(folders["train"]))):
        if folders and not any(map(Path.is_dir, others)):
            raise UserError(f"{root} has no train/ with a folder for each class; add one")
        return {"train": root}
    skipped += [locate(root).path / path.name for path in others]
    return folders


def _read_classes(folder: Path, origin: str, skipped: list[Path]) -> Examples:
    """Return the paths of one split's pictures, each labelled by the folder that it is in."""
    by_class: dict[str, list[str]] = {}
    for path in _list_entries(folder):
        if path.is_dir() and (pictures := find_pictures(path, skipped, (folder.resolve(),))):
            name = unicodedata.normalize("NFC", path.name)  # macOS stores accents separately.
            by_class.setdefault(name, []).extend(pictures)
        else:
            skipped.append(path)
    paths = np.array([path for pictures in by_class.values() for path in pictures], object)
    labels = np.repeat(np.arange(len(by_class)), np.array([*map(len, by_class.values())], int))
    return Examples(origin, paths, labels, tuple(by_class))
