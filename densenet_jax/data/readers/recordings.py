"""Folders with one file for each recording: `class/recording.csv`, `.txt` or `.npy`."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from densenet_jax.data.columns import normalize_name
from densenet_jax.data.examples import Examples, RawDataset, Request, is_picture, list_names
from densenet_jax.data.readers.array_files import read_only_array
from densenet_jax.data.readers.arrays import read_arrays, read_signals
from densenet_jax.data.readers.cells import read_lines
from densenet_jax.data.readers.companions.names import ROLES, parse_name
from densenet_jax.data.readers.name_groups import group_by_names
from densenet_jax.data.targets import MISSING, parse_number
from densenet_jax.errors import UserError

TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".dat", ".tab", ".data")
CLUTTER = frozenset({"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir"})
# Pictures may each have a few text files beside them, and recordings a few plots.
RECORDINGS_PER_PICTURE = 10
ENOUGH_PICTURES = 200  # The search for recordings ends once it has met so many pictures.
NO_CHANNEL = re.compile(
    r"|index|unnamed: 0|sample( ?#)?|t|(elapsed[ _])?time(stamp)?([ _(\[].*)?|(.*[ _])?id"
    r"|labels?|class|target|subject|patient"
)
NO_CLASS = re.compile(
    r"(part|fold|batch|chunk|session|subject|subj?|s|patient|participant|person|p|user)[ _-]?\d+",
    re.I,
)
FEWEST_TICKS = 8  # Fewer values can be in order by chance.


class Found(NamedTuple):
    """The files in a folder, at any depth."""

    recordings: list[
        Path
    ]  # In each folder, those of the commonest ending that a recording may have.
    others: list[Path]
    has_pictures: bool  # Whether it is a folder of pictures, which has no recordings.


class _Text(NamedTuple):
    """A recording with one sample on each line."""

    path: Path
    header: tuple[str, ...]  # Empty if it has none.
    lines: list[str]  # All of the file's. Those that hold no sample are empty.
    separator: str | None  # None stands for runs of spaces.
    first: list[str]  # The cells of the first sample.

    @property
    def names(self) -> tuple[str, ...]:
        """The header's names, or else the columns' numbers from 1."""
        return self.header or tuple(map(str, range(1, len(self.first) + 1)))


def find_recordings(folder: Path) -> Found:
    """Look through a folder, leaving out hidden files and what operating systems leave.

    Args:
        folder: Any folder.

    Returns:
        Its files, in order of name.
    """
    files: list[Path] = []
    pictures, seen = 0, set()
    for place, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(place)) in seen:  # A link may lead back to a folder above.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_content, folders))
        pictures += sum(map(is_picture, names))
        if pictures > ENOUGH_PICTURES:
            return Found([], [], has_pictures=True)
        files += [Path(place, name) for name in sorted(filter(_is_content, names))]
    arrays = [file for file in files if file.suffix.lower() == ".npy"]
    texts = [file for file in files if file.suffix.lower() in TEXT_ENDINGS]
    recordings = []
    for _, group in groupby(
        arrays if len(arrays) > len(texts) else texts, lambda file: file.parent
    ):
        neighbours = [file for file in group if file.is_file()]
        endings = Counter(file.suffix.lower() for file in neighbours)
        recordings += [
            x for x in neighbours if x.suffix.lower() == max(endings, key=endings.__getitem__)
        ]
    if len(recordings) < RECORDINGS_PER_PICTURE * pictures:
        return Found([], [], has_pictures=True)
    return Found(recordings, sorted(set(files) - set(recordings)), has_pictures=False)


def read_recording_folder(root: Path, found: Found, request: Request) -> RawDataset:
    """Read a folder of recordings, whose folders name the classes.

    Args:
        root: The folder. Its classes may lie inside `train/`, `val/` and `test/`.
        found: Its files.
        request: How to read them.

    Returns:
        The splits that it has.
    """
    parts = {file: file.relative_to(root).parts for file in found.recordings}
    tops = {names[0] for names in parts.values() if len(names) > 1}
    roles = {top: ROLES.get(top.lower()) for top in tops}
    has_splits = "train" in roles.values() and (None not in roles.values() or len(tops) < 2)
    named = [top for top in tops if parse_name(top).role]
    trusted = request.reading.folders == "classes" or not request.chooses_format
    if len(named) > 1 and not has_splits and request.reading.folders != "classes":
        raise UserError(
            f"{root} has {list_names(sorted(named))}, which are no classes; keep only train/, "
            "val/ and test/ in it, each with a folder for each class, or give --folders classes"
        )
    classes = {
        file: unicodedata.normalize("NFC", names[has_splits])
        for file, names in parts.items()
        if len(names) > 1 + has_splits
    }
    by_role: dict[str, list[Path]] = {}
    for file in classes:
        by_role.setdefault((has_splits and roles[parts[file][0]]) or "train", []).append(file)
    if "train" not in by_role or (not trusted and all(map(NO_CLASS.fullmatch, classes.values()))):
        raise UserError(
            f"{root} has no folders that name classes; put each class's recordings in a folder of "
            "its name" + ", or give --folders classes if these are classes" * ("train" in by_role)
        )
    files = [file for each in by_role.values() for file in each]
    raw = read_recordings(files, str(root), request)
    splits, start = {}, 0
    for role, own in by_role.items():
        names, labels = np.unique([classes[file] for file in own], return_inverse=True)
        inputs = np.asarray(raw.splits["train"].inputs)[start : (start := start + len(own))]
        origin = str(root / parts[own[0]][0] if has_splits else root)
        splits[role] = Examples(origin, inputs, labels, tuple(names.tolist()))
    obeys = raw.obeys | ({"folders"} if request.reading.folders == "classes" else set())
    raw = replace(raw, splits=splits, obeys=obeys).add_files(*files)
    raw = raw.add_note(f"each of the {len(files):,} files is one example, of its folder's class")
    if skipped := [x.relative_to(root) for x in (*parts, *found.others) if x not in classes]:
        raw = raw.add_note(
            f"skipped {len(skipped):,} file(s) that are no class's examples: {list_names(skipped)}"
        )
    paths = {role: ["/".join(parts[file]) for file in own] for role, own in by_role.items()}
    return group_by_names(raw, paths, request)


def read_recordings(files: Sequence[Path], origin: str, request: Request) -> RawDataset:
    """Read files that each hold one example.

    Args:
        files: All `.npy`, or all text with a sample on each line and a channel in each column.
        origin: What messages call them together.
        request: How to read them.

    Returns:
        The inputs, as the split "train", without labels.
    """
    names = list(map(str, files))
    if files[0].suffix.lower() != ".npy":
        signals, channels, notes = _read_channels(files, request)
        raw = read_signals(signals, names, origin, request)
        raw = replace(raw, notes=(*notes, *raw.notes), obeys=raw.obeys | {"inputs"})
    else:
        arrays, channels = [read_only_array(file) for file in files], ()
        if len({array.shape for array in arrays}) > 1:
            raw = read_signals(arrays, names, origin, request)
        else:
            raw = read_arrays(np.stack(arrays), np.empty(0), origin, request)
    numbers = tuple(map(str, range(1, raw.format.shape[-1] + 1)))
    return replace(raw, format=replace(raw.format, channel_columns=channels or numbers))


def _is_content(name: str) -> bool:
    return name[0] != "." and name.lower() not in CLUTTER


def _read_channels(
    files: Sequence[Path], request: Request
) -> tuple[list[np.ndarray], tuple[str, ...], tuple[str, ...]]:
    """Return the signals of text files, the names of their channels, and any note."""
    first, known = _open_text(files[0]), request.format or request.earlier
    axes = request.reading.axes or (known and known.axes)
    if axes == "CL" or (not first.header and sum(map(bool, first.lines)) == 1):
        texts = map(_open_text, files)  # Here each line is a channel.
        signals = [_parse_columns(text, range(len(text.first))) for text in texts]
        return signals if axes == "CL" else [signal.T for signal in signals], (), ()
    stored = request.format.channel_columns if request.format else ()
    if not stored and known and set(known.channel_columns) <= set(first.header):
        stored = known.channel_columns
    channels = stored or _choose_channels(first, request.reading.inputs)
    signals = []
    for text in map(_open_text, files):
        if not stored and (len(text.first), bool(text.header)) != (
            len(first.first),
            bool(first.header),
        ):
            raise UserError(
                f"{text.path} has the columns {list_names(text.names)}, but {first.path} has "
                f"{list_names(first.names)}; make the recordings alike"
            )
        signals.append(_parse_columns(text, _find_channels(text, channels)))
    if not (stored or axes or first.header) and max(map(len, signals)) < len(channels):
        raise UserError(
            f"{files[0]} has more columns than lines; give --axes CL if each line is a channel, or "
            "--axes LC if each line is a sample"
        )
    if not stored and not request.reading.inputs:
        kept = [column for column in range(len(channels)) if _is_measured(signals, column)]
        if 0 < len(kept) < len(channels):
            signals, channels = [x[:, kept] for x in signals], tuple(channels[i] for i in kept)
    used = set(_find_channels(first, channels))
    unused = [name for column, name in enumerate(first.names) if column not in used]
    note = f"columns of the recordings that are not used: {list_names(unused)} (see --inputs)"
    return signals, channels, (note,) * bool(unused)


def _open_text(path: Path) -> _Text:
    lines = ["" if line.startswith("#") else line.strip("\r\n ") for line in read_lines(path)]
    filled = [row for row, line in enumerate(lines) if line]
    if not filled:
        raise UserError(f"{path} is empty; remove it")
    separator = next((mark for mark in "\t;," if mark in lines[filled[-1]]), None)
    if separator in ("\t", ";"):
        lines = [line.replace(",", ".") for line in lines]

    def split(row: int) -> list[str]:
        cells = lines[row].removesuffix(separator or " ").split(separator)
        return [cell.strip(" \"'") for cell in cells]

    top = split(filled[0])
    named = [cell for cell in top if cell]
    are_words = not any(parse_number(cell) is not None or cell.lower() in MISSING for cell in named)
    # This is how pandas names columns that have no names.
    counts_up = len(top) > 2 and named == list(map(str, range(len(named))))
    if not (are_words or counts_up or top == ["", "0"]):
        return _Text(path, (), lines, separator, top)
    if len(filled) == 1:
        raise UserError(f"{path} holds no numbers; remove it")
    lines[filled[0]] = ""
    return _Text(path, tuple(top), lines, separator, split(filled[1]))


def _choose_channels(text: _Text, asked: Sequence[str] | None) -> tuple[str, ...]:
    """Return the columns that `--inputs` picks, or else all that may hold measurements."""
    keys = list(map(normalize_name, text.names))
    chosen: list[int] = []
    for item in map(normalize_name, asked or ()):
        start, _, end = item.partition(":")
        if start in keys and end in keys:
            matches = list(range(keys.index(start), keys.index(end) + 1))
        else:
            matches = [i for i, key in enumerate(keys) if key == item or fnmatchcase(key, item)]
        if not matches:
            raise UserError(
                f"{text.path} has no column {item!r} (it has {list_names(keys)}); check --inputs"
            )
        chosen += matches
    if not asked:
        for column, (key, cell) in enumerate(zip(keys, text.first, strict=False)):
            is_number = parse_number(cell) is not None or cell.lower() in MISSING
            if not text.header or (is_number and not NO_CHANNEL.fullmatch(key)):
                chosen.append(column)
    if not chosen:
        raise UserError(f"{text.path} has no columns of measurements; name them with --inputs")
    return tuple(dict.fromkeys(text.names[column] for column in chosen))


def _find_channels(text: _Text, channels: Sequence[str]) -> list[int]:
    """Return the position of each channel: by its name, or else if there are no others by place."""
    keys, wanted = list(map(normalize_name, text.names)), list(map(normalize_name, channels))
    if all(keys.count(key) == 1 for key in wanted):
        return list(map(keys.index, wanted))
    if len(keys) == len(wanted) and (not text.header or all(map(str.isdigit, wanted))):
        return list(range(len(keys)))
    raise UserError(
        f"{text.path} has the columns {list_names(text.names)}; it needs one each of "
        f"{list_names(channels)}"
    )


def _parse_columns(text: _Text, columns: Sequence[int]) -> np.ndarray:
    """Return some columns as [lines, columns], or name the first cell that is no number."""
    try:
        values = np.loadtxt(
            text.lines, delimiter=text.separator, usecols=columns, ndmin=2, quotechar='"'
        )
        if np.isfinite(values).all():
            return values
    except ValueError:
        pass
    for row, line in enumerate(text.lines, 1):
        cells = line.split(text.separator) + [""] * (max(columns) + 1)
        for column in columns if line else ():
            if parse_number(cell := cells[column].strip(' "')) is None:
                raise UserError(
                    f"{text.path}, row {row}, column {text.names[column]!r}: {cell!r} is not a "
                    "number; fill it in, or name the channels with --inputs"
                )
    raise UserError(f"{text.path} is not a table of plain numbers; save it as CSV")


def _is_measured(signals: Sequence[np.ndarray], column: int) -> bool:
    """Tell a channel from a clock, which runs one way, and from an id, which stays the same."""
    for signal in signals:
        steps = np.diff(signal[:, column])
        if len(signal) < FEWEST_TICKS or steps.min() < 0 < steps.max():
            return True
        if 0 < np.count_nonzero(steps) < len(steps) / 2:  # A switch changes only now and then.
            return True
    return False
