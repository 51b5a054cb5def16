"""Groups that the names of files give: the patient of `patient12/view1.jpg` is `patient12`."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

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
DATE = re.compile(r"(19|20)\d\d[-_]?[01]\d[-_]?[0-3]\d")
# Words that mark an altered copy of a picture, or one of several views of a thing.
VARIANT_WORD = re.compile(
    r"aug(ment\w*)?|orig(inal)?|copy|[hv]?flip\w*|mirror\w*|rot(at\w+)?|crop(ped)?|zoom\w*|blur\w*"
    r"|nois[ey]|shift\w*|shear\w*|bright\w*|left|right|front(al)?|back|side|lateral|top|cc|mlo"
)
FEWEST_GROUPS = 4
MOST_VIEWS = 12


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
            pattern = _ask_about_shared_parts(raw, names, every, classes, asks)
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


class _Candidate(NamedTuple):
    """A part of the names that files of one class share, and that may therefore be an id."""

    pattern: str
    groups: list[str]  # What the pattern finds in each name.
    shared: list[tuple[str, list[str]]]  # Each id that files of one class share, and those files.
    keeps_to_classes: bool  # Most patients have one class, whereas every class has every view.
    counts_up: bool  # Views and slices are usually numbered from 0 or 1.

    @property
    def rank(self) -> tuple[bool, bool]:
        """The higher this is, the likelier the part is an id."""
        return self.keeps_to_classes, not self.counts_up


def _ask_about_shared_parts(
    raw: RawDataset,
    names: Mapping[str, Sequence[str]],
    every: list[str],
    classes: list[str],
    asks: bool,
) -> str:
    """Refuse names, such as `0017_left.png` or `flip_leaf3.png`, of which a part may be an id.

    If the user's own splits already keep those parts apart, they bear the id out. Then the pattern
    that finds it is returned, and otherwise empty text.
    """
    if not (candidates := _find_candidates(every, classes)):
        return ""
    best, *others = candidates
    roles = [split for split in raw.splits for _ in names[split]]
    for each in candidates:
        apart = len(set(zip(each.groups, roles, strict=True))) == len(set(each.groups))
        if not asks or (apart and len(raw.splits) > 1 and each.rank == best.rank):
            return each.pattern
    part, files = best.shared[0]
    alternatives = "".join(
        f"--group '{each.pattern}' if it is {list_names(each.shared[0][1][:2])} that belong "
        "together, "
        for each in others
    )
    raise UserError(
        f"{raw.splits['train'].origin}: files such as {list_names(files[:2])} share {part!r}, "
        f"which may be one patient, recording or original; give --group '{best.pattern}' to keep "
        f"such files on one side of every split, {alternatives}or --group none if they are "
        "unrelated"
    )


def _find_candidates(names: list[str], classes: list[str]) -> list[_Candidate]:
    """List the one or two parts of the names that may be an id, the likelier first."""
    by_class = defaultdict(list)
    for name, label in zip(names, classes, strict=True):
        by_class[label].append(name)
    start = None
    for pattern in _propose_patterns(by_class):
        found = _try_pattern(pattern, names, classes)
        if found and 2 * _count_files(found.shared) >= len(names):
            start = found
            break
    if start and start.shared[0][0].endswith("/"):
        return [start]  # Numbers in the names start afresh in each folder.
    numbers = (_try_pattern(pattern, names, classes) for pattern in _propose_numbers(names))
    likely = [each for each in numbers if each and _may_be_id(each, len(names))]
    number = max(likely, key=lambda each: (each.rank, _count_files(each.shared)), default=None)
    if not start or not number:
        return [each for each in (start, number) if each]
    # A number that only divides the groups of the start further adds nothing to them.
    crosses = len(set(zip(number.groups, start.groups, strict=True))) > len(set(number.groups))
    if crosses and number.rank > start.rank:
        return [number, start]
    rivals = number.keeps_to_classes == start.keeps_to_classes
    return [start, number] if crosses and rivals else [start]


def _try_pattern(pattern: str, names: list[str], classes: list[str]) -> _Candidate | None:
    """Return what a pattern finds, unless that is too few groups, unshared, or a camera's date."""
    groups = _match_pattern(pattern, names, "", strict=False) or []
    if len(set(zip(classes, groups, strict=False))) == len(names):
        return None  # Nothing is shared, as is usual, and a large folder is spared the rest.
    members = defaultdict(set)
    for name, label, group in zip(names, classes, groups, strict=False):
        members[label, group].add(name)
    shared = [
        (group, sorted(files))
        for (_, group), files in members.items()
        if len(files) > 1 and re.search(r"\d|/$", group)  # A number, or a folder.
    ]
    class_count = len(set(classes))
    if not shared or len(members) < max(FEWEST_GROUPS, 2 * class_count + 1):
        return None
    lasts = [(WORD.findall(group) or [""])[-1] for group, _ in shared]
    if 2 * sum(bool(CAMERA_WORD.fullmatch(last)) for last in lasts) > len(lasts):
        return None
    spread = Counter(group for _, group in members)
    in_one_class = _count_files([each for each in shared if spread[each[0]] == 1])
    keeps_to_classes = class_count > 1 and in_one_class >= 0.8 * _count_files(shared)
    counts_up = any(re.fullmatch(r"\D*0*[01]", last) for last in lasts)
    return _Candidate(pattern, groups, shared, keeps_to_classes, counts_up)


def _count_files(shared: Sequence[tuple[str, list[str]]]) -> int:
    return sum(len(files) for _, files in shared)


def _propose_numbers(names: Sequence[str]) -> list[str]:
    """List patterns for the first few numbers in a file's name, and for its last."""
    counts = Counter(len(re.findall(r"\d+", name.rpartition("/")[2])) for name in names)
    patterns = [
        r"^\D*" + r"\d+\D+" * place + r"(\d+)" + "|(.+)" * (min(counts) <= place)
        for place in range(min(counts.most_common(1)[0][0], 4))
    ]
    if max(counts) > 1:
        patterns.append(r"(\d+)\D*$" + r"|^(\D+)$" * (0 in counts))
    return patterns


def _may_be_id(number: _Candidate, total: int) -> bool:
    """Whether a shared number is more than two counts that overlap, as `cat3` and `dog3` are."""
    compiled, copies, views = re.compile(number.pattern), 0, 0
    numbered, all_heads = 0, set[str]()  # For views that have numbers, as `0_1007` and `1_1007` do.
    for _, files in number.shared:
        stems = {PurePosixPath(file).stem.lower() for file in files}
        matches = [match for stem in stems if (match := compiled.search(stem)) and match[1]]
        heads = {match.string[: match.start(1)] for match in matches}
        tails = {match.string[match.end(1) :] for match in matches}
        if len(matches) < 2 or any(DATE.search(head) for head in heads):
            continue
        # `aug_leaf3` repeats the whole of `leaf3`, and `left_3` says how it differs from `right_3`.
        shortest = min(heads, key=len)
        repeats = WORD.search(shortest) and all(head.endswith(shortest) for head in heads)
        words = [set(re.findall(r"[a-z]+", head)) for head in heads]
        differing = set.union(*words) - set.intersection(*words)
        named = any(map(VARIANT_WORD.fullmatch, differing))
        lettered = len(heads) == 1 and all(re.fullmatch(r"\D*|[a-z][\W_].*", x) for x in tails)
        if len(heads) > 1 and len(tails) == 1 and (repeats or named):
            copies += len(files)
        elif lettered or number.keeps_to_classes:
            views += len(files)
        elif len(tails) == 1 and not differing and not number.counts_up:
            numbered += len(files)
            all_heads |= heads
    if len(all_heads) <= MOST_VIEWS:
        views += numbered
    # Often only a rare class is given copies, so fewer of those are enough.
    return copies >= max(2 * FEWEST_GROUPS, total / 10) or 2 * (copies + views) >= total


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
