"""Folders of pictures: one folder for each class, perhaps inside `train/`, `val/` and `test/`."""

import shlex
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from densenet_jax.data.examples import Examples, RawDataset, Request, list_names
from densenet_jax.data.readers.name_groups import group_by_names
from densenet_jax.data.readers.pictures.finding import FoundPictures
from densenet_jax.data.readers.pictures.naming import (
    MASK_IN_NAME,
    find_masks,
    find_non_classes,
    find_splits,
)
from densenet_jax.data.readers.pictures.stream import read_pictures
from densenet_jax.errors import UserError
from densenet_jax.files.paths import locate

TABLE_ENDINGS = (".csv", ".tsv")


@dataclass
class _Folder:
    """A folder that has pictures at some depth below it."""

    prefix: str  # Its path below the data's own folder, ending in `/` unless it is that one.
    loose: list[str] = field(default_factory=list)  # The pictures that lie directly in it.
    below: dict[str, list[str]] = field(default_factory=dict)  # The others, by their first folder.

    @classmethod
    def sort(cls, prefix: str, names: Iterable[str]) -> Self:
        """Sort pictures by the folder that they are in.

        Args:
            prefix: The path of the folder that holds them all.
            names: Their paths, which start with `prefix`.

        Returns:
            That folder.
        """
        folder = cls(prefix)
        for name in names:
            first, slash, _ = name[len(prefix) :].partition("/")
            (folder.below.setdefault(first, []) if slash else folder.loose).append(name)
        return folder

    def __getitem__(self, name: str) -> "_Folder":
        inner = _Folder.sort(f"{self.prefix}{name}/", self.below[name])
        # Unpacking an archive often gives `train/train/`.
        return inner[name] if list(inner.below) == [name] and not inner.loose else inner


def read_folder(root: Path, request: Request) -> RawDataset:
    """Read a folder of pictures, whose folders name the classes.

    Args:
        root: The folder.
        request: How to read the pictures.

    Returns:
        The splits that it has. Without `train/`, all its pictures are the split "train".
    """
    reading, stored = request.reading, None if request.chooses_format else request.format
    skip = tuple(reading.skip or (stored.skip if stored else ()))
    meaning = reading.folders or (stored.folders if stored else "")
    found = FoundPictures(root, skip)
    if request.chooses_format and (idle := found.idle_patterns):
        raise UserError(f"--skip {idle[0]} matches no file or folder in {root}: leave it out")
    layout = _Layout(root, found, meaning, checks_names=request.chooses_format)
    # Pictures are read again in every epoch, so their paths must survive a change of folder.
    resolved, splits, names = locate(root).path, {}, {}
    for split, folder in layout.find_split_folders().items():
        classes = layout.find_classes(folder)
        if classes:
            below = [name for pictures in classes.values() for name in pictures]
            paths = np.array([f"{resolved}/{name}" for name in below], object)
            labels = np.repeat(np.arange(len(classes)), [*map(len, classes.values())])
            splits[split] = Examples(str(root / folder.prefix), paths, labels, tuple(classes))
            names[split] = [name[len(folder.prefix) :] for name in below]
        elif split == "train":
            raise UserError(
                f"{root / folder.prefix} has no folders of pictures; put each class's pictures in "
                f"a folder of its name, or {layout.suggest_table()}"
            )
    files = tuple(path for examples in splits.values() for path in np.asarray(examples.inputs))
    raw = read_pictures(splits, request)
    parts = ("the classes are the folders inside the top ones",) * (meaning == "parts")
    raw = replace(
        raw,
        format=replace(raw.format, folders=meaning, skip=skip),
        files=files,
        notes=(*raw.notes, *parts, *found.describe_left_out(layout.unused)),
        obeys=raw.obeys | {"folders", "skip"},
    )
    return group_by_names(raw, names, request, asks=not found.keeps_all)


class _Layout:
    """Decides which folders are splits and which are classes, and refuses to guess."""

    def __init__(self, root: Path, found: FoundPictures, meaning: str, checks_names: bool) -> None:
        """`meaning` is what `--folders` said. Without `checks_names`, a model has the classes."""
        self._root, self._found, self._meaning = root, found, meaning
        self._checks_names = checks_names and not meaning
        self._top = _Folder.sort("", found.names)
        self.unused: list[str] = []  # Pictures and folders that belong to no class.

    def find_split_folders(self) -> dict[str, _Folder]:
        """Tell splits from classes.

        Returns:
            The folder of each split. If the top folders are classes, theirs is "train".
        """
        top, root = self._top, self._root
        if self._meaning in ("classes", "parts"):
            return {"train": top}
        splits = find_splits(top.below)
        named = [name for names in splits.values() for name in names]
        others = [name for name in top.below if name not in named]
        if not any(top[name].below for name in splits.get("train", ())):
            # A folder `train` with no folders in it may be a class, as `bus` and `car` are.
            if len(named) > 1 or (named and not others):
                raise UserError(
                    f"{root} has the splits {list_names(named)}, but no training folder with a "
                    f"folder for each class; {self.suggest_table()}, or --folders classes if "
                    "these are classes"
                )
            return {"train": top}
        for names in splits.values():
            if len(names) > 1:
                raise UserError(
                    f"{root} has both {names[0]} and {names[1]}; choose one, as with "
                    f"{_spell_skip(names[1:])}"
                )
        if len(splits) == 1 and not self._meaning and others != find_non_classes(others):
            raise UserError(
                f"{root}: {named[0]!r} may be a class like {list_names(others)}, or the training "
                "split; give --folders classes, or --folders splits to leave those others out"
            )
        self.unused += [*top.loose, *(f"{name}/" for name in others)]
        folders = {split: top[names[0]] for split, names in splits.items()}
        self._refuse_unlabelled(folders)
        return dict(sorted(folders.items(), key=lambda item: item[0] != "train"))

    def find_classes(self, folder: _Folder) -> dict[str, list[str]]:
        """Label one split's pictures.

        Args:
            folder: The split's.

        Returns:
            The pictures of each class.
        """
        parts = [folder[name] for name in folder.below] if self._meaning == "parts" else [folder]
        loose = {name: None for part in (folder, *parts) for name in part.loose}
        self.unused += loose if folder.below else [folder.prefix]
        classes: dict[str, list[str]] = {}
        inner: dict[str, list[str]] = {}
        for part in parts:
            for name, pictures in part.below.items():
                label = unicodedata.normalize("NFC", name)  # macOS stores accents separately.
                classes.setdefault(label, []).extend(pictures)
                start = len(part.prefix) + len(name) + 1
                inner.setdefault(label, []).extend(each[start:] for each in pictures)
        if self._checks_names:
            self._refuse_non_classes(folder)
        if not self._found.keeps_all and (masks := find_masks(inner)):
            raise UserError(
                f"{self._root / folder.prefix}: files such as {next(iter(masks.values()))!r} look "
                f"like masks of the pictures beside them; give {_spell_skip(masks)} to leave them "
                "out, or --skip none to make them examples"
            )
        if self._checks_names:
            self._refuse_parts(folder)
        return dict(sorted(classes.items())) if len(parts) > 1 else classes

    def suggest_table(self) -> str:
        """Advise on pictures whose labels are not in the names of their folders.

        Returns:
            The advice, which names a table that lies among them if there is one.
        """
        tables = [name for name in self._found.others if name.lower().endswith(TABLE_ENDINGS)]
        if not tables:
            return "give a CSV file that lists the pictures and their labels"
        table = min(tables, key=lambda x: ("train" not in x.lower(), "submission" in x.lower()))
        path, folder = (shlex.quote(str(each)) for each in (self._root / table, self._root))
        if not self._found.names:
            return f"give one of its tables, as in --dataset {path}"
        flags = f"--dataset {path} --picture-dir {folder} --target COLUMN"
        return f"give the table of their labels, as in {flags}"

    def _refuse_unlabelled(self, folders: dict[str, _Folder]) -> None:
        """Refuse a split such as `val/images/`, whose labels are somewhere else."""
        classes = folders["train"].below
        unlabelled = [
            folder
            for folder in folders.values()
            if folder.below
            and classes.keys().isdisjoint(folder.below)
            and (len(folder.below) == 1 or find_non_classes(folder.below))
        ]
        if unlabelled:
            names = [folder.prefix.partition("/")[0] for folder in unlabelled]
            raise UserError(
                f"{self._root}: no class has a folder in {list_names(names)}, which hold(s) only "
                f"{list_names([*unlabelled[0].below])}; sort those pictures into the classes' "
                f"folders, or give {_spell_skip(names)} to do without"
            )

    def _refuse_non_classes(self, folder: _Folder) -> None:
        if not (names := find_non_classes(folder.below)):
            return
        place, inner = self._root / folder.prefix, [folder[name] for name in names]
        if 2 <= len(folder.below) - len(names) > len(names):
            advice = f"give {_spell_skip(folder.prefix + name for name in names)} to leave them out"
        elif (
            self._are_parts(folder) and len(names) > 1 and not MASK_IN_NAME.search(" ".join(names))
        ):
            advice = "give --folders parts if the classes are the folders inside them"
        elif len(inner[0].below) > 1:
            advice = f"give --dataset {shlex.quote(str(self._root / inner[0].prefix))}"
        else:
            advice = self.suggest_table()
        flag = "--folders splits" if folder.prefix else "--folders classes"
        raise UserError(
            f"{place}: the folders {list_names(names)} do not look like classes; {advice}, or "
            f"{flag} if they are classes"
        )

    def _refuse_parts(self, folder: _Folder) -> None:
        if self._are_parts(folder) and not folder.prefix:
            inner = list(folder[next(iter(folder.below))].below)
            raise UserError(
                f"{self._root}: the folders {list_names([*folder.below], 3)} each hold "
                f"{list_names(inner, 3)}; give --folders classes if the outer ones are the "
                "classes, or --folders parts if the inner ones are"
            )

    def _are_parts(self, folder: _Folder) -> bool:
        """Whether most folders hold the same few folders, as `patient/0/` and `patient/1/` do."""
        inner = [folder[name] for name in folder.below]
        every = {name for part in inner for name in part.below}
        alike = sum(part.below.keys() == every and not part.loose for part in inner)
        may_be_classes = len(every) > 1 and len(find_non_classes(every)) < len(every)
        return may_be_classes and len(inner) > 1 and 2 * alike > len(inner)


def _spell_skip(patterns: Iterable[str]) -> str:
    return f"--skip {shlex.quote(','.join(patterns))}"
