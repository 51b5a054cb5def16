"""Groups that the names of files give: the patient of `patient12/view1.jpg` is `patient12`."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from densenet_jax.data.examples import Examples, RawDataset, Request, list_names
from densenet_jax.errors import UserError

# Where a name holds several kinds of id, the earlier kind is the wider group.
PLAIN_IDS = tuple(
    re.compile(rf"(?<![a-z])({words})[-_ ]?(?:id)?[-_ ]?([a-z]{{0,2}}\d+)", re.IGNORECASE)
    for words in (
        "patient|subject|subj|sub(?=-)|person|participant|volunteer|donor|speaker",
        "lesion|recording",
    )
)
WORD = re.compile(r"[^\W_]+")
# Cameras name photographs after the day or the year, and cards have folders such as `100CANON`.
CAMERA_WORD = re.compile(r"[a-z]*(19|20)\d\d([01]\d[0-3]\d\w*)?|1\d\d[a-z]{4,5}", re.IGNORECASE)
NUMBERED_WORD = re.compile(r"[a-z]+\d+(?=[a-z]+\d+$)", re.IGNORECASE)  # `case3` in `case3slice9`.
FEWEST_GROUPS = 4


def group_by_names(
    raw: RawDataset, names: Mapping[str, Sequence[str]], request: Request, asks: bool = True
) -> RawDataset:
    """Give examples the groups that `--group PATTERN`, or else their names themselves, show.

    Names that plainly hold an id are used. Names that may hold one are asked about.

    Args:
        raw: The examples, without groups.
        names: For each split, the path of each example below the data's own folder, with `/`.
        request: What the user said, and any format that holds the pattern used in training.
        asks: False takes what may be an id for one, as when files are known to come in pairs.

    Returns:
        `raw` with any groups, a note on them, and the pattern in its format.
    """
    raw = replace(raw, obeys=raw.obeys | {"group"})
    if not request.labelled or request.reading.groups is not None:
        return raw
    every = [name for split in raw.splits for name in names[split]]
    origin, given = raw.splits["train"].origin, request.reading.group
    stored = "" if request.chooses_format else raw.format.group_column
    if (pattern := given or stored) == "none":
        return replace(raw, format=replace(raw.format, group_column="none"))
    groups = _match_pattern(pattern, every, origin, strict=bool(given)) if pattern else None
    source = f"--group '{pattern}'"
    if groups is None:
        classes = _list_classes(list(raw.splits.values()))
        pattern, source, groups = "", "their names", _find_plain_ids(every, classes)
        if groups is None and request.chooses_format:
            pattern = _ask_about_shared_starts(raw, names, every, classes, asks)
            groups = _match_pattern(pattern, every, origin, strict=False) if pattern else None
    if request.chooses_format:
        raw = replace(raw, format=replace(raw.format, group_column=pattern))
    return raw if groups is None else _add_groups(raw, names, groups, source)


def _add_groups(
    raw: RawDataset, names: Mapping[str, Sequence[str]], groups: list[str], source: str
) -> RawDataset:
    """Share `groups` out among the splits. A file whose group is empty is a group by itself."""
    splits, remaining = {}, iter(groups)
    for split, examples in raw.splits.items():
        own = [next(remaining) or f"{examples.origin}/{name}" for name in names[split]]
        splits[split] = replace(examples, groups=np.array(own))
    found, alone = sorted(set(groups) - {""}), groups.count("")
    return replace(raw, splits=splits).add_note(
        f"the files are grouped by {source}: {len(found):,} groups, {list_names(found, 3)}"
        + f"; {alone:,} file(s) name none and stand alone" * bool(alone)
        + "; --group PATTERN or --group none changes that"
    )


def _match_pattern(
    pattern: str, names: Sequence[str], origin: str, strict: bool
) -> list[str] | None:
    """Return each name's group. Missing a name gives None, or if `strict` an error."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        if not strict:  # The model was trained on a table, and this is the name of its column.
            return None
        raise UserError(
            f"--group {pattern} is no regular expression ({error}); give one such as 'case\\d+'"
        ) from error
    groups = []
    for name in names:
        match = compiled.search(name.rpartition("/")[2]) or compiled.search(name)
        groups.append("/".join(filter(None, match.groups() or [match[0]])) if match else "")
    missed = [name for name, group in zip(names, groups, strict=True) if not group]
    if missed and strict:
        raise UserError(
            f"--group '{pattern}' finds no group in {len(missed):,} of the {len(names):,} file "
            f"names of {origin}: {list_names(missed, 3)}; give a regular expression that matches "
            "the id in every name, or --group none"
        )
    if not missed and strict and len(set(groups)) == 1 < len(names) and not compiled.groups:
        raise UserError(
            f"--group '{pattern}' puts all files of {origin} in the one group {groups[0]!r}; make "
            f"it match the whole id, as '{pattern}\\d+' might"
        )
    return None if missed else groups


def _list_classes(splits: Sequence[Examples]) -> list[str]:
    """Return each example's class, or empty text if the labels do not look like classes."""
    if splits[0].classes:
        return [part.classes[label] for part in splits for label in part.labels.tolist()]
    labels = [" ".join(map(str, np.ravel(row))) for part in splits for row in part.labels]
    kinds = set(labels)
    measured = any(re.search(r"\d\.\d*[1-9]", kind) for kind in kinds)
    return [""] * len(labels) if measured or 2 * len(kinds) > len(labels) else labels


def _find_plain_ids(names: Sequence[str], classes: Sequence[str]) -> list[str] | None:
    """Return the id, such as `patient12`, in each name. It is empty for a name that has none."""
    class_words = {name.lower() for name in classes}
    for pattern in PLAIN_IDS:
        # In the class `person`, `person_12.jpg` is merely the twelfth picture.
        ids = [
            (match[1] + match[2]).lower()
            if (match := pattern.search(name)) and match[1].lower() not in class_words
            else ""
            for name in names
        ]
        counts = Counter(filter(None, ids))
        if len(counts) < 2 or (max(counts.values()) == 1 and not all(ids)):
            continue
        # Where each person is a class, the task is to recognise them, and they cannot be held out.
        pairs = set(zip(ids, classes, strict=True))
        if not len(pairs) == len(counts) == len(class_words):
            return ids
    return None


def _ask_about_shared_starts(
    raw: RawDataset,
    names: Mapping[str, Sequence[str]],
    every: list[str],
    classes: list[str],
    asks: bool,
) -> str:
    """Refuse names, such as `0017_left.png`, whose start may be an id.

    If the user's own splits already keep those starts apart, they bear the id out. Then the pattern
    that finds it is returned, and otherwise empty text.
    """
    by_class = defaultdict(list)
    for name, label in zip(every, classes, strict=True):
        by_class[label].append(name)
    for pattern in _propose_patterns(by_class):
        starts = _match_pattern(pattern, every, "", strict=False) or []
        members = defaultdict(set)
        for name, label, start in zip(every, classes, starts, strict=False):
            members[label, start].add(name)
        shared = {
            key: files
            for key, files in members.items()
            if len(files) > 1 and re.search(r"\d|/$", key[1])  # A number, or a folder.
        }
        enough = len(members) >= max(FEWEST_GROUPS, 2 * len(by_class) + 1)
        if not enough or 2 * sum(map(len, shared.values())) < len(every):
            continue
        (_, start), files = next(iter(shared.items()))
        if CAMERA_WORD.fullmatch((WORD.findall(start) or [""])[-1]):
            continue
        roles = [split for split in raw.splits for _ in names[split]]
        apart = len(set(zip(starts, roles, strict=True))) == len(set(starts))
        if not asks or (apart and len(raw.splits) > 1):
            return pattern
        raise UserError(
            f"{raw.splits['train'].origin}: files such as {list_names(sorted(files)[:2])} share "
            f"{start!r}, which may be one patient or recording; give --group '{pattern}' to keep "
            "such files on one side of every split, or --group none if they are unrelated"
        )
    return ""


def _propose_patterns(by_class: Mapping[str, Sequence[str]]) -> list[str]:
    """List patterns for the first folder, and the first number in a name, to vary in a class."""
    folders, words = Counter[int](), Counter[int]()
    for names in by_class.values():
        paths = [PurePosixPath(name) for name in names]
        if (place := _find_varying([path.parts[:-1] for path in paths], r".")) is not None:
            folders[place] += len(names)
        if (place := _find_varying([WORD.findall(path.stem) for path in paths], r"\d")) is not None:
            words[place] += len(names)
    patterns = [rf"^(?:[^/]+/){{1,{place + 1}}}" for place, _ in folders.most_common(1)]
    for place, _ in words.most_common(1):
        patterns.append(rf"(?:[\W_]*{WORD.pattern}){{1,{place + 1}}}" if place else WORD.pattern)
    first = next(iter(by_class.values()))[0]
    if NUMBERED_WORD.match(PurePosixPath(first).stem):
        patterns.append(r"^\D*\d+")
    return patterns


def _find_varying(rows: Sequence[Sequence[str]], wanted: str) -> int | None:
    """Return the first place at which rows of words differ, among words that match `wanted`."""
    for place in range(max(map(len, rows))):
        words = {row[place] for row in rows if place < len(row) and re.search(wanted, row[place])}
        if len(words) > 1:
            return place
    return None
