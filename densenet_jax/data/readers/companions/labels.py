"""Inputs whose labels, and perhaps whose groups, are in files of their own."""

import csv
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from densenet_jax.data.columns import normalize_name
from densenet_jax.data.examples import RawDataset, Request, list_names
from densenet_jax.data.readers.array_files import read_only_array
from densenet_jax.data.readers.cells import read_lines, stack_labels
from densenet_jax.data.readers.companions.finding import find_companion
from densenet_jax.data.readers.companions.names import parse_name
from densenet_jax.data.targets import parse_number
from densenet_jax.errors import UserError
from densenet_jax.files.paths import expand_home

ARRAY_ENDINGS = (".npy", ".npz")
USUAL_TARGETS = ("label", "labels", "class", "target", "y")
MOST_HEADER_BYTES = 1 << 24


class _Columns(NamedTuple):
    """A file of labels or groups."""

    path: Path
    values: np.ndarray  # [rows, columns]
    header: tuple[str, ...] = ()
    lines: np.ndarray | None = None  # The line of each row, if the file is text.

    @property
    def names(self) -> tuple[str, ...]:
        """The header's names, or else the columns' numbers from 1."""
        return self.header or tuple(map(str, range(1, self.values.shape[1] + 1)))

    @property
    def keys(self) -> list[str]:
        """The names, spelled for comparing."""
        return list(map(normalize_name, self.names))


def find_labels(path: Path, request: Request) -> Path | None:
    """Find the file that holds the labels of a file of inputs.

    Args:
        path: Any file.
        request: `--labels` names the file, or says `none`. Without it, the names decide.

    Returns:
        The file, or None if `path` is to hold its labels itself.
    """
    if (given := request.reading.labels) is not None:
        return None if given == "none" else expand_home(given)
    if not (labels := find_companion(path, "labels")):
        return None
    if path.suffix.lower() == ".npz":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return labels if len(archive.namelist()) == 1 else None
    wanted = set(map(normalize_name, request.target))
    if (wanted or {*USUAL_TARGETS[:-1]}) & _read_first_row(path):
        return None
    # Without a header, `--target 5` is a column of the inputs unless the labels have that many.
    first = _read_first_row(labels)
    return labels if wanted <= first | set(map(str, range(1, len(first) + 1))) else None


def read_with_labels(
    path: Path, labels: Path, request: Request, read_file: Callable[[Path, Request], RawDataset]
) -> RawDataset:
    """Read a file of inputs, and give its examples the labels of another.

    Args:
        path: The inputs: an array, or a table with no target.
        labels: An array or a text file, with a row for each example.
        request: How to read them. Its target columns are those of `labels`.
        read_file: Reads a file of any format.

    Returns:
        The examples, as the split "train".
    """
    reading, first = request.reading, _read_first_row(labels)
    said = reading.group if normalize_name(reading.group or "none") in first - {"none"} else None
    inner = replace(reading, target=None, split=None, group=None if said else reading.group)
    raw = read_file(path, replace(request, reading=inner, usual_target=(), labels_apart=True))
    examples = raw.splits["train"]
    if len(raw.splits) > 1:
        raise UserError(f"{path} holds several splits; put its labels into it, or save each apart")
    count, has_header = len(examples.inputs), bool(raw.format.columns)
    table = _join(_read_columns(labels, count, has_header), path, request)
    if len(table.values) != count:
        raise UserError(
            f"{path} has {count:,} examples but {labels} has {len(table.values):,} rows; name the "
            "file of labels with --labels, or give --labels none if the table has its own"
        )
    # `acc_y_train` beside `acc_x_train` is a sensor's second axis.
    as_wide = table.values.shape[1] == np.prod(raw.format.shape) > 1 and not table.header
    if as_wide and reading.labels is None:
        raise UserError(f"{labels} is as wide as {path}; name the file of labels with --labels")
    targets = _choose_targets(table, request, _read_first_row(path), said)
    names = tuple(table.names[column] for column in targets)
    examples = replace(
        examples,
        origin=f"{path} with {labels}",
        labels=table.values[:, targets],
        rows=None if table.lines is None else table.lines.tolist(),
    )
    raw = replace(
        raw,
        splits={"train": examples},
        format=replace(raw.format, target_columns=names if table.header or request.target else ()),
        target_names=names if table.header else (),
        obeys=raw.obeys | {"labels", "target"} | ({"group"} if said else set()),
    )
    unused = [name for name in table.names if name not in names]
    note = f"the labels of {path} are in {labels}"
    raw = raw.add_note(note + f", which also has {list_names(unused)}" * bool(unused))
    raw = raw.add_files(labels)
    return raw if reading.group == "none" else _add_groups(raw, path, table, said)


def _add_groups(raw: RawDataset, path: Path, table: _Columns, said: str | None) -> RawDataset:
    """Take groups from a column of the labels' file, or from a file such as `subject_train`."""
    plain = [name for name in table.header if parse_name(name) == ("groups", None, ())]
    plain = [name for name in plain if name not in raw.target_names]
    if not said and raw.splits["train"].groups is not None:
        return raw
    if name := said or next(iter(plain), None):
        groups = table.values[:, table.keys.index(normalize_name(name))]
        origin = f"the column {name!r} of {table.path}"
    elif file := find_companion(path, "groups"):
        groups, origin = _read_columns(file, len(table.values), False).values, str(file)
        raw = raw.add_files(file)
    else:
        return raw
    note = f"the examples are grouped by {origin}; --group none turns that off"
    return raw.add_groups("train", groups, origin).add_note(note)


def _split_lines(lines: list[str]) -> list[list[str]]:
    """Split lines into cells. Spaces separate only numbers, since a label may be `No Finding`."""
    first = lines[0] if lines else ""
    if separator := next((mark for mark in "\t;," if mark in first), None):
        return [list(map(str.strip, cells)) for cells in csv.reader(lines, delimiter=separator)]
    if None in map(parse_number, first.split()):
        return [[line.strip().strip('"')] for line in lines]
    return [line.split() or [""] for line in lines]


def _read_first_row(path: Path) -> set[str]:
    """Return the cells of a text file's first line, spelled for comparing."""
    if path.suffix.lower() in ARRAY_ENDINGS:
        return set()
    try:
        with path.open("rb") as file:
            line = file.readline(MOST_HEADER_BYTES).decode("utf-8-sig", "replace").splitlines()[:1]
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    return {normalize_name(cell) for cells in _split_lines(line) for cell in cells}


def _read_cells(path: Path) -> list[list[str]]:
    lines = read_lines(path)
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise UserError(f"{path} is empty")
    try:
        rows = _split_lines(lines)
    except csv.Error as error:
        raise UserError(f"{path}: {error}; look for a stray quote") from error
    for line, cells in enumerate(rows, 1):
        if len(cells) != len(rows[0]):
            raise UserError(f"{path}, row {line} has {len(cells)} cells, not {len(rows[0])}")
    return rows


def _read_columns(path: Path, count: int, inputs_have_header: bool) -> _Columns:
    """Read a file that should have a row for each of `count` examples."""
    if path.suffix.lower() in ARRAY_ENDINGS:
        array = np.atleast_1d(read_only_array(path))
        if array.ndim > 2:
            raise UserError(f"{path} has the shape {array.shape}; give a row for each example")
        return _Columns(path, array[:, None] if array.ndim == 1 else array)
    rows = _read_cells(path)
    if len(rows) == 1 and len(rows[0]) == count:
        rows = [[cell] for cell in rows[0]]
    first, last = rows[0], rows[0][-1]
    is_word = parse_number(last) is None and all(cells[-1] != last for cells in rows[1:])
    numbered = inputs_have_header and last == str(len([cell for cell in first if cell]) - 1)
    named = last.lower() in USUAL_TARGETS or len(first) > 1
    has_header = (is_word and named) or (len(rows) == count + 1 and (is_word or numbered))
    if not (lines := list(range(1 + has_header, len(rows) + 1))):
        raise UserError(f"{path} has a header but no labels")
    values = stack_labels([cell for cells in rows[has_header:] for cell in cells], path, lines)
    return _Columns(path, values, tuple(first) if has_header else (), np.array(lines))


def _join(table: _Columns, path: Path, request: Request) -> _Columns:
    """Put the labels into the inputs' order, by the columns that both tables have."""
    shared = [key for key in table.keys if key in _read_first_row(path)] if table.header else []
    if not (shared := [key for key in shared if not key.isdigit()]):
        return table
    targets = map(normalize_name, request.target or USUAL_TARGETS[:-1])
    if (leaked := set(shared).intersection(targets)) or len(shared) == len(table.keys):
        raise UserError(
            f"{path} has the column {min(leaked or shared)!r} itself; give --labels none"
        )
    header, *rows = _read_cells(path)
    columns = [list(map(normalize_name, header)).index(key) for key in shared]
    wanted = [tuple(cells[column] for column in columns) for cells in rows]
    ids = list(map(tuple, table.values[:, list(map(table.keys.index, shared))].tolist()))
    if ids == wanted:
        return table
    places = {key: row for row, key in enumerate(ids)}
    if len(places) < len(ids):
        raise UserError(f"{table.path} repeats its {list_names(shared)}; sort it as {path} is")
    for line, key in enumerate(wanted, 2):
        if key not in places:
            raise UserError(f"{path}, row {line}: {table.path} has no row {list_names(key)}")
    order = np.array([places[key] for key in wanted])
    return table._replace(values=table.values[order], lines=order + 2)


def _choose_targets(
    table: _Columns, request: Request, shared: set[str], group: str | None
) -> list[int]:
    """Return the columns of the labels' file that are targets. `shared` are the inputs' names."""
    keys, usual = table.keys, list(map(normalize_name, request.usual_target))
    wanted = list(map(normalize_name, request.target))
    if usual and set(usual) <= set(keys) and set(wanted) in (set(), set(usual)):
        wanted = usual  # This keeps the model's order.
    if missing := [key for key in wanted if key not in keys]:
        raise UserError(
            f"{table.path} has no column {list_names(missing)} (it has {list_names(table.names)}); "
            "check --target"
        )
    if wanted:
        return list(map(keys.index, wanted))
    if table.header:
        spent = {"", "id", "index", normalize_name(group or ""), *(shared - set("0123456789"))}
        others = [key for key in keys if key not in spent and not key.endswith(("_id", " id"))]
        if len(chosen := [key for key in others if key in USUAL_TARGETS] or others) == 1:
            return [keys.index(chosen[0])]
    else:
        first = table.values[:, 0].astype(str).tolist()
        are_ids = len(set(first)) == len(first) > 2 and not any("." in cell for cell in first)
        if len(keys) == 1 or not are_ids:
            return list(range(len(keys)))
    raise UserError(
        f"{table.path} has the columns {list_names(table.names)}; name the targets with --target"
    )
