"""What the names of folders and files say they are: splits, parts, mere containers or masks."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
PICTURE_WORDS = r"images?|imgs?|imagery|pics"
CONTAINER_WORDS = rf"{PICTURE_WORDS}|jpegimages|data|datasets?|files|unlabell?ed|unsorted|heatmaps?"
# These may be classes, as photos and drawings are, but add nothing to a word such as `train`.
FILLER_WORDS = (
    rf"{CONTAINER_WORDS}|sets?|photos|pictures|samples|input|all|raw|jpe?g|png|tiff?|v|split"
)
PART_WORDS = (
    r"parts?|fold|batch|chunk|shard|subset|split|set|folder|patient|case|study|session|scan|slide"
)
MASK_WORDS = (
    r"(?:mask|seg|segmentation|gt|groundtruth|truth|label|anno|annotation|overlay|gradcam)s?"
)
ROLE_WORD = re.compile(rf"({'|'.join(ROLES)})(?:{FILLER_WORDS})?")
MASK_IN_NAME = re.compile(rf"(?<![a-z])(?:ground[-_ ]?)?(?:{MASK_WORDS})(?![a-z])", re.IGNORECASE)


def find_splits(folders: Collection[str]) -> dict[str, list[str]]:
    """Recognise folders such as `train`, `test_images`, or `seg_train` beside `seg_test`.

    Args:
        folders: The names of folders that lie side by side.

    Returns:
        The folders of each split. One with the bare name of a split pushes out any others.
    """
    by_rest: dict[tuple[str, ...], list[tuple[str, str]]] = defaultdict(list)
    for folder in folders:
        words = _split_words(folder)
        for place, word in enumerate(words):
            if match := ROLE_WORD.fullmatch(word):
                rest = [each for each in words[:place] + words[place + 1 :] if not _is_filler(each)]
                by_rest[tuple(rest)].append((ROLES[match[1]], folder))
                break
    splits = defaultdict(list)
    for others, members in by_rest.items():
        if not others or len({role for role, _ in members}) > 1:  # A bullet train is no split.
            for role, folder in members:
                splits[role].append(folder)
    return {
        role: [each for each in found if each.lower() in ROLES] or found
        for role, found in splits.items()
    }


def find_non_classes(folders: Collection[str]) -> list[str]:
    """Recognise folders such as `images`, `part_1` or `masks`, which are hardly classes.

    Args:
        folders: The names of folders that lie side by side.

    Returns:
        Those of them whose names say so.
    """
    # Beside `no_mask` or `unmasked`, a folder `mask` holds faces.
    faces = any(re.search(r"(no|non|un|out).?mask", folder.lower()) for folder in folders)
    found = []
    for folder in folders:
        words = _split_words(folder)
        text, named = " ".join(words), [word for word in words if not _is_filler(word)]
        is_container = not named and re.search(rf"\b({CONTAINER_WORDS})\b", text)
        is_part = re.search(rf"\b({PART_WORDS}) \d+$|\b({PICTURE_WORDS}) part\b", text)
        is_mask = not faces and re.fullmatch(MASK_WORDS, "".join(named))
        if is_container or is_part or is_mask:
            found.append(folder)
    return found


def find_masks(classes: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Recognise masks that lie in a class beside their pictures.

    Args:
        classes: For each class, the paths of its pictures below its own folder.

    Returns:
        For each pattern that `--skip` would need, the first file that it is for.
    """
    class_names, patterns = " ".join(classes).lower(), dict[str, str]()
    for label, names in classes.items():
        marked = {
            name: match
            for name in names
            if (match := MASK_IN_NAME.search(name)) and match[0].lower() not in class_names
        }
        twins = {_find_key(name) for name in names if name not in marked} if marked else set()
        for name, match in marked.items():
            before, after = name[: match.start()], name[match.end() :]
            if "/" in after and twins:
                pattern = before.rpartition("/")[2] + match[0] + after.partition("/")[0]
            elif _find_key(before) in twins or _find_key(before + after) in twins:
                start = before.rpartition("/")[2][-1:]
                pattern = f"{'*' * bool(start)}{start.strip('0123456789')}{match[0]}*"
            else:
                continue
            patterns.setdefault(pattern, f"{label}/{name}")
    return patterns


def _find_key(name: str) -> tuple[str, ...]:
    """Return what a picture and its mask have in common: their numbers, or else their words."""
    stem = re.sub(r"\.[A-Za-z]+$", "", name)
    words = [word for word in _split_words(stem) if not _is_filler(word)]
    return tuple(re.findall(r"\d+", stem) or words)


def _split_words(name: str) -> list[str]:
    """Cut `TrainImages_2` into `train`, `images` and `2`."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())


def _is_filler(word: str) -> bool:
    return word.isdigit() or re.fullmatch(FILLER_WORDS, word) is not None
