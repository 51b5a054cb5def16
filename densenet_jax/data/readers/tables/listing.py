"""Tables that list pictures: which column names them, and where the files lie."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from densenet_jax.data.examples import Request, is_picture, list_names
from densenet_jax.data.readers.cells import Table, is_number
from densenet_jax.data.readers.pictures.finding import FoundPictures
from densenet_jax.data.readers.tables.inputs import select_columns
from densenet_jax.data.readers.tables.names import (
    ID_MEANINGS,
    PICTURE,
    find_runs,
    read_meaning,
    split_words,
)
from densenet_jax.errors import UserError
from densenet_jax.files.paths import expand_home, locate

# A table may lie in a folder of any size, so unasked we look only this far for its pictures.
NEARBY_FOLDERS = 200
NEARBY_DEPTH = 3
NEARBY_ENTRIES = 1_000  # In each folder.
FOLDERS_ABOVE = 3  # Paths may be relative to a folder up to this far above the table's.
ENDINGS = (".jpg", ".png", ".jpeg", ".tif", ".tiff", ".bmp", ".JPG", ".PNG", ".JPEG")
SCAN_NAME = re.compile(r"\.(dcm|dicom|nii|nii\.gz)$", re.IGNORECASE)


def find_picture_column(table: Table, request: Request) -> int | None:
    """Find the column that names pictures. A table that only may have one is refused.

    Args:
        table: The table.
        request: How to read it.

    Returns:
        Its position, or None if the inputs are numbers.
    """
    reading, format = request.reading, None if request.chooses_format else request.format
    if format and (format.columns or not format.takes_pictures):
        return None
    columns = select_columns(table, reading.inputs).columns
    if format and format.picture_column and reading.inputs is None:
        (stored,) = table.find_columns([format.picture_column])
        if stored is not None and (table.header or not is_number(table.sample[0][stored])):
            return stored
    filled = {c: next((cells[c] for cells in table.sample if cells[c]), "") for c in columns}
    if scans := [column for column, cell in filled.items() if SCAN_NAME.search(cell)]:
        raise UserError(
            f"{table.path} lists DICOM or NIfTI files in {table.names[scans[0]]!r}; convert them "
            "by the recipe in docs/pictures.md, or name the columns of numbers with --inputs"
        )
    found = [column for column, cell in filled.items() if is_picture(cell)]
    if not found and reading.inputs is not None and len(columns) == 1:
        is_name = reading.picture_dir is not None or _may_name_files(table, columns[0])
        return columns[0] if is_name else None
    found = found or _find_bare_names(table, request, columns)
    if len(found) > 1:
        names = [table.names[column] for column in found]
        raise UserError(
            f"{table.path} lists pictures in the columns {list_names(names)}; pick one, as with "
            f"--inputs {names[0]!r}"
        )
    return found[0] if found else None


def _may_name_files(table: Table, column: int) -> bool:
    """Tell whether a column's first cells could be the names of files without their ending."""
    cells, name = [row[column] for row in table.sample], table.names[column]
    if not all(cells) or 4 * len(set(cells)) < len(cells):
        return False
    is_id = read_meaning(name) in ID_MEANINGS or PICTURE.fullmatch("".join(split_words(name)))
    return (
        all(map(str.isdigit, cells)) if is_number(cells[0]) and is_id else not is_number(cells[0])
    )


def _find_bare_names(table: Table, request: Request, columns: list[int]) -> list[int]:
    """Return the columns that name pictures without an ending, if nothing else can be meant."""
    given, path = request.reading.picture_dir, table.path
    if given is None and (request.reading.inputs or find_runs(table.names)):
        return []
    skipped = set(table.find_columns(request.target))
    possible = [c for c in columns if c not in skipped and _may_name_files(table, c)]
    if given is not None:
        index = _Index(_require_folder(given))
        found = [c for c in possible if any(index.find(cells[c]) for cells in table.sample)]
        if not found:
            raise UserError(
                f"no column of {path} names pictures in {given}; check --picture-dir, and name "
                "the column with --inputs"
            )
        return found
    nearby = _Nearby(path.parent)
    places = {c: nearby.find([cells[c] for cells in table.sample]) for c in possible}
    named = [c for c in possible if PICTURE.fullmatch("".join(split_words(table.names[c])))]
    # Pictures named 1, 2, 3 match any column of row numbers, unless they lie close by.
    found = [
        column
        for column, folders in places.items()
        if folders
        and (not is_number(table.sample[0][column]) or _has_few_numbers(table, column, skipped))
    ] or named
    if found and not _has_few_numbers(table, found[0], skipped) and request.chooses_format:
        name, folder = table.names[found[0]], _suggest_folder(places[found[0]])
        raise UserError(
            f"{path}: column {name!r} seems to name pictures; give --inputs {name!r} --picture-dir "
            f"{folder} to train on them, or --inputs '*' to train on the table's numbers"
        )
    return found


def _has_few_numbers(table: Table, column: int, targets: set[int | None]) -> bool:
    """Tell whether a table has no column of numbers but the given one and a target."""
    numbers = {c for c, cell in enumerate(table.sample[0]) if is_number(cell)} - {column} - targets
    return len(numbers) <= (not targets)


def locate_pictures(table: Table, names: Sequence[str], request: Request) -> tuple[list[str], str]:
    """Find the file that each cell of the picture column names.

    Args:
        table: The table.
        names: The cells.
        request: It may give `--picture-dir`, or a format that remembers it.

    Returns:
        The absolute paths, and `--picture-dir` as seen from the table's folder, if it was used.
        A few of the paths may be missing: they are named when the pictures are checked.
    """
    home, given = locate(table.path.parent).path, request.reading.picture_dir
    names = [name.replace("\\", "/") for name in names]
    sample = names[:: 1 + len(names) // 20]
    if given is not None:
        folder = _require_folder(given)
        if paths := _search(folder, names, sample):
            return paths, os.path.relpath(folder, home)
    # A test table may have its pictures beside it, while the training table's lie elsewhere.
    if given is None or request.held_out:
        above = home.parents[:FOLDERS_ABOVE] if "/" in names[0] else ()
        for folder in home, *above:
            if any(_find_file(folder, name) for name in sample):
                return _join(folder, names), ""
    places = _Nearby(table.path.parent).find(sample)
    stored = "" if request.chooses_format or not request.format else request.format.picture_dir
    if given is None and stored and (folder := locate(home / stored).path).is_dir():
        # Test pictures may have the training pictures' names, in a folder of their own.
        has_rival = any(not locate(place).path.is_relative_to(folder) for place in places)
        if not has_rival and (paths := _search(folder, names, sample)):
            return paths, stored
    where = "beside it" if given is None else f"in {given}"
    raise UserError(
        f"{table.path} lists pictures such as {names[0]!r} that are not {where}; say where they "
        f"lie with --picture-dir {_suggest_folder(places)}"
    )


def _require_folder(given: str | os.PathLike[str]) -> Path:
    if not expand_home(given).is_dir():
        raise UserError(f"--picture-dir {given} is no folder; check the path")
    return locate(given).path


def _suggest_folder(places: Sequence[Path]) -> str:
    return repr(os.path.commonpath(places) or ".") if places else "FOLDER"


def _find_file(folder: Path, name: str) -> str | None:
    """Return the picture of this name in a folder. The name may lack its ending."""
    endings = ("",) if is_picture(name) else ENDINGS
    return next(filter(os.path.isfile, (f"{folder / name}{ending}" for ending in endings)), None)


def _join(folder: Path, names: Sequence[str]) -> list[str]:
    return [
        (not is_picture(name) and _find_file(folder, name)) or str(folder / name) for name in names
    ]


def _search(folder: Path, names: Sequence[str], sample: Sequence[str]) -> list[str]:
    """Return the pictures' paths in a folder or its subfolders. It is empty if none is there."""
    if all(is_picture(name) and _find_file(folder, name) for name in sample):
        paths = _join(folder, names)
        if all(map(os.path.isfile, paths)):
            return paths
    index = _Index(folder)
    found = [index.find(name) for name in names]
    for name, files in zip(names, found, strict=True):
        if len(files) > 1:
            raise UserError(
                f"{name!r} may be {list_names(files[:2])}; give --picture-dir a folder that holds "
                "just one of them, or write the paths in full"
            )
    paths = [files[0] if files else str(folder / n) for n, files in zip(names, found, strict=True)]
    return paths if any(found) else []


def _strip_ending(name: str) -> str:
    return name.rpartition(".")[0]


def _list_tails(path: str) -> Iterator[str]:
    """Yield `a/b/c`, `b/c` and `c`."""
    while path:
        yield path
        path = path.partition("/")[2]


class _Index:
    """All the pictures in a folder and its subfolders, by every way of naming them.

    Args:
        folder: The folder.
    """

    def __init__(self, folder: Path) -> None:
        self._whole: dict[str, list[str]] = {}  # By the path below the folder.
        self._tails: dict[str, list[str]] = {}  # By the last parts of that path.
        for path in FoundPictures(folder).names:
            file = str(folder / path)
            for spelling in path, _strip_ending(path):
                self._whole.setdefault(spelling, []).append(file)
                for tail in _list_tails(spelling):
                    self._tails.setdefault(tail, []).append(file)

    def find(self, name: str) -> list[str]:
        """Look a picture up.

        Args:
            name: Its path, which may lack its ending or first folders, or have more of these.

        Returns:
            The files that it may mean.
        """
        name = name.removeprefix("./")
        longer = (self._whole.get(tail) for tail in _list_tails(name))
        return self._whole.get(name) or self._tails.get(name) or next(filter(None, longer), [])


class _Nearby:
    """The folders close to a table that hold pictures.

    Args:
        home: The table's folder.
    """

    def __init__(self, home: Path) -> None:
        self._home = home

    @cached_property
    def _endings(self) -> dict[Path, str]:
        """The commonest ending in each such folder."""
        endings, waiting = {}, deque([(self._home, 0)])
        for _ in range(NEARBY_FOLDERS):
            if not waiting:
                break
            folder, depth = waiting.popleft()
            try:
                with os.scandir(folder) as found:
                    entries = [x for x in islice(found, NEARBY_ENTRIES) if x.name[0] != "."]
                below = sorted(x.name for x in entries if depth < NEARBY_DEPTH and x.is_dir())
            except OSError:  # A folder that we may not list holds nothing that we could read.
                continue
            waiting += [(folder / name, depth + 1) for name in below]
            if seen := Counter(Path(x.name).suffix for x in entries if is_picture(x.name)):
                endings[folder] = seen.most_common(1)[0][0]
        return endings

    def find(self, names: Sequence[str]) -> list[Path]:
        """Find where some pictures lie.

        Args:
            names: Their names, perhaps without an ending.

        Returns:
            The folders that hold any of them.
        """
        files = [name.rpartition("/")[2] for name in names]
        return [
            folder
            for folder, ending in self._endings.items()
            if any(os.path.isfile(f"{folder / x}{'' if is_picture(x) else ending}") for x in files)  # noqa: PTH113
        ]
