"""Interpreting labels as people spell them: choosing the task, and making its targets."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from densenet_jax.data.examples import Examples, list_names
from densenet_jax.errors import UserError
from densenet_jax.tasks import TASKS, Classification, MultiLabel, Regression, Task

FEW_CLASSES = 20  # More different whole numbers than this may be amounts.
MAX_CLASSES = 100_000
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "inf", "-inf"})
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
NEVER_CLASSES = frozenset({"", "?", "#N/A"})
# How programs write a missing value. In any other letter case, such as `Na`, these are plain words.
MAYBE_MISSING = frozenset({"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null"})
WHOLE_NUMBER = re.compile(r"[+-]?\d+(\.0*)?")
PRINTED_FLOAT = re.compile(r"[+-]?\d\.\d+[eE][+-]\d+")  # As NumPy and the UCR archive write it.
CODE = re.compile(r"[A-Za-z]+\d[\w.-]*|\d+[A-Za-z]+\d+")  # Such as V30 or 1E1.
OUT_OF_RANGE = re.compile(r"[<>≤≥].*|(?i:n\.?d\.?|b?lo[dq]|bdl|blq|bql|trace)")
LIST_SEPARATORS = "|;, "


def parse_number(text: str) -> float | None:
    """Read a number from a cell.

    Args:
        text: The cell.

    Returns:
        The number, or None if the text is no finite number. Python's `1_000` is not taken for one.
    """
    try:
        value = float(text)
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in text else None


def choose_task(train: Examples, kind: str | None, columns: Sequence[str]) -> Task:
    """Make the task that the training labels pose.

    Args:
        train: The training examples.
        kind: The kind that the user or the file asked for. With None, the labels must settle it.
        columns: The names of a table's target columns, if it has a header.

    Returns:
        The task, with the names of its classes, labels or targets.
    """
    if kind is not None and kind not in TASKS:
        raise UserError(f"unknown task {kind!r}; choose from {list_names(list(TASKS))}")
    if not train.classes and kind in (None, "multilabel"):
        _refuse_undecided(train, kind)
    labels = _check_labels(train)
    if not train.classes and labels.dtype.kind == "U" and kind in (None, "classification"):
        _check_words(train, labels, asked=kind is not None)
    kind = kind or ("classification" if train.classes else _infer_kind(train, labels, columns))
    if kind == "classification":
        return Classification(_collect_classes(train, labels))
    if train.classes and (kind == "multilabel" or None in map(parse_number, train.classes)):
        raise UserError(f"{train.origin} has one class for each example; leave out --task {kind}")
    if kind == "multilabel" and labels.shape[1] == 1 and labels.dtype.kind == "U":
        cells = np.unique(labels).tolist()
        separator = _find_separator(cells, asked=True)
        if separator or _are_words(labels):
            names = {name for cell in cells for name in _split_cell(cell, separator or "|")}
            return MultiLabel(tuple(sorted(names)))
    width = labels.shape[1]
    unnamed = ("target",) if width == 1 else tuple(map(str, range(width)))
    return (MultiLabel if kind == "multilabel" else Regression)(tuple(columns) or unnamed)


def make_targets(task: Task, examples: Examples) -> np.ndarray:
    """Convert one split's labels, and refuse any that do not fit the task.

    Args:
        task: The task of the training data or of a model.
        examples: The split.

    Returns:
        The targets, in the type and shape that the task's class documents.
    """
    if isinstance(task, MultiLabel) and not examples.classes:
        _refuse_undecided(examples, task.kind)
    labels = _check_labels(examples)
    if isinstance(task, Classification):
        return _index_classes(task.names, examples, labels)
    if examples.classes:
        labels = np.array(examples.classes)[labels]
    one_cell = labels.shape[1] == 1 and labels.dtype.kind == "U"
    if isinstance(task, MultiLabel) and one_cell and (len(task.names) > 1 or _are_words(labels)):
        return _mark_labels(task.names, examples, labels[:, 0])
    if labels.shape[1] != len(task.names):
        raise UserError(
            f"{examples.origin} has {labels.shape[1]} targets for each example but "
            f"{len(task.names)} are needed: {list_names(task.names)}"
        )
    values = _parse_numbers(labels, truth=isinstance(task, MultiLabel))
    if isinstance(task, Regression):
        _refuse(np.isnan(values), examples, labels, "is not a number; regression needs numbers")
        return values
    _refuse(~np.isin(values, (0, 1)), examples, labels, "must be 0 or 1 in a multi-label task")
    return values.astype(np.float32)


def fill_labels(examples: Examples, blank_as: int | None, uncertain_as: int | None) -> Examples:
    """Count blank and uncertain labels as present or absent.

    Args:
        examples: A split whose labels are 0, 1, -1 or blank, or else cells such as `Edema|Mass`.
        blank_as: What a blank counts as. None leaves it to be refused.
        uncertain_as: What -1 counts as, likewise.

    Returns:
        The split with those labels replaced.
    """
    if examples.classes:
        return examples
    labels = _clean_labels(examples)
    blank, values = _find_blanks(labels), _parse_numbers(labels, truth=True)
    if np.isin(values[~blank], (-1, 0, 1)).all():
        for where, value in (blank, blank_as), (values == -1, uncertain_as):
            if value is not None:
                values[where] = value
        return replace(examples, labels=values if np.isnan(values).any() else values.astype(int))
    are_lists = labels.shape[1] == 1 and np.isnan(values[~blank]).any()
    if are_lists and (blank_as, uncertain_as) == (0, None):
        return replace(examples, labels=np.where(labels == "", "|", labels))  # An empty list.
    raise UserError(
        f"--blank-as and --uncertain-as are for labels of 0, 1, -1 and blanks, and those of "
        f"{examples.origin} are others; leave them out"
    )


def _clean_labels(examples: Examples) -> np.ndarray:
    """Return the labels as [examples, columns], and any text without spaces around it."""
    labels, count = examples.labels, len(examples.inputs)
    if count == 0:
        raise UserError(f"{examples.origin} holds no examples")
    if labels.ndim not in (1, 2) or len(labels) != count or labels.size == 0:
        raise UserError(
            f"{examples.origin} has {count} inputs but targets of shape {labels.shape}; "
            f"they must be ({count},) or ({count}, outputs)"
        )
    if labels.dtype.kind not in "biufSU":
        raise UserError(f"{examples.origin}: targets must be numbers or text, not {labels.dtype}")
    labels = labels.reshape(count, -1)
    if labels.dtype.kind in "SU":
        labels = np.char.strip(np.char.decode(labels) if labels.dtype.kind == "S" else labels)
        distinct, inverse = np.unique(labels, return_inverse=True)
        composed = [unicodedata.normalize("NFC", label) for label in distinct.tolist()]
        labels = np.array(composed)[inverse].reshape(labels.shape)
    return labels


def _find_blanks(labels: np.ndarray) -> np.ndarray:
    """Mark the missing labels. Text such as `NA` is missing among numbers, but not among words."""
    if labels.dtype.kind != "U":
        return np.asarray(~np.isfinite(labels))
    distinct = set(labels.ravel().tolist())
    alike = [label for label in distinct if label.lower() in MISSING]
    others = (label for label in distinct if label.lower() not in MISSING)
    if alike and not all(parse_number(x) is not None or x.lower() in TRUTH for x in others):
        alike = [label for label in alike if label in NEVER_CLASSES]
    elif len(alike) == len(distinct):  # A test file may hold only the class `Na`.
        alike = [label for label in alike if label in NEVER_CLASSES | MAYBE_MISSING - {"NA"}]
    return np.isin(labels, alike)


def _refuse_undecided(examples: Examples, kind: str | None) -> None:
    """Refuse blanks and -1 among labels of 0 and 1, in one message that covers both."""
    if any((parse_number(str(label)) or 0) % 1 for label in examples.labels.flat[:10]):
        return  # These are amounts, which take long to look through.
    labels = _clean_labels(examples)
    blank = _find_blanks(labels)
    if labels.shape[1] == 1 and kind is None and not blank.any():
        return
    values = _parse_numbers(labels, truth=True)
    uncertain = values == -1
    if not np.isin(values[~blank], (-1, 0, 1)).all():
        if labels.shape[1] == 1 and labels.dtype.kind == "U":
            cells = np.unique(labels).tolist()
            if kind or _find_separator(cells, asked=False):
                reason = "is blank; if that means no label, give --task multilabel --blank-as 0"
                _refuse(labels == "", examples, labels, reason)
        return
    if labels.shape[1] == 1 and kind is None and not (uncertain.any() and (values == 0).any()):
        return  # These are two classes, with a missing value among them.
    found = [
        (f"{where.sum():,} {what}", flag)
        for where, what, flag in (
            (blank, "blank(s)", "--blank-as 0"),
            (uncertain, "label(s) of -1", "--uncertain-as 0"),
        )
        if where.any()
    ]
    if found:
        counts, flags = zip(*found, strict=True)
        raise UserError(
            f"{examples.name_row(int((blank | uncertain).any(1).argmax()))}: a label must be 0 or "
            f"1, and the targets have {' and '.join(counts)}; give {' '.join(flags)} to count "
            "them as absent (or 1 for present)"
        )


def _check_words(train: Examples, labels: np.ndarray, asked: bool) -> None:
    """Refuse text that would make false classes. `asked` is whether `--task` asked for classes."""
    if labels.shape[1] > 1:
        return
    with suppress(ValueError):
        every = labels.ravel().tolist()
        if np.isfinite(list(map(float, every))).all() and "_" not in "".join(every):
            return  # This is `parse_number` for all at once.
    distinct, counts = np.unique(labels, return_counts=True)
    cells: list[str] = distinct.tolist()
    are_words = np.array([parse_number(cell) is None for cell in cells])

    def refuse(wrong: Collection[str], reason: str) -> None:
        _refuse(np.isin(labels, list(wrong)), train, labels, reason)

    refuse([cell for cell in cells if "|" in cell], "lists several labels; give --task multilabel")
    either = "give --task classification if the targets are classes"
    if not asked and (separator := _find_separator(cells, asked)):
        lists = [cell for cell in cells if separator in cell]
        refuse(lists, "may list several labels; give --task multilabel or --task classification")
    are_numbers = ~are_words & [CODE.fullmatch(cell) is None for cell in cells]
    words, numbers = distinct[are_words].tolist(), distinct[are_numbers].tolist()
    if numbers:
        rows, are_codes = counts[are_numbers].sum(), all(map(CODE.fullmatch, words))
        few = len(numbers) <= FEW_CLASSES and all(map(WHOLE_NUMBER.fullmatch, numbers))
        # Numbers that seldom repeat are amounts, unless the column is nearly all words.
        are_amounts = not few and 2 * len(numbers) > rows > len(labels) / 10
        if are_amounts and (len(numbers) > FEW_CLASSES or not (asked or are_codes)):
            refuse(words, "is a word among numbers; put a number there or remove the row")
        like_classes = are_codes or (few and not any(map(OUT_OF_RANGE.fullmatch, words)))
        if not asked and (not like_classes or rows > 0.9 * len(labels)):
            refuse(words, f"is a word among numbers; mend it, or {either}")
    if asked:
        return
    # Among codes such as EU and AS, NA is one more.
    codes = all(cell.isupper() and len(cell) == 2 for cell in cells)
    missing = () if codes else MAYBE_MISSING.intersection(cells)
    refuse(missing, "may be a missing value; fill it in, or give --task classification to keep it")
    if len(cells) > max(FEW_CLASSES, len(labels) / 2):
        refuse(
            words, f"is one of {len(cells):,} different ones; save amounts as numbers, or {either}"
        )


def _check_labels(examples: Examples) -> np.ndarray:
    """Return the labels as [examples, columns], and refuse missing or undeclared ones."""
    labels = _clean_labels(examples)
    missing = _find_blanks(labels)
    _refuse(missing, examples, labels, "is a missing value; fill it in or remove the row")
    if not examples.classes:
        return labels
    last = len(examples.classes) - 1
    undeclared = ~np.isin(_parse_numbers(labels), np.arange(last + 1))
    _refuse(undeclared, examples, labels, f"is not among the declared classes, 0 to {last}")
    return _parse_numbers(labels).astype(np.int32)


def _refuse(wrong: np.ndarray, examples: Examples, labels: np.ndarray, reason: str) -> None:
    """Raise an error that names the first label for which `wrong` is true, if there is one."""
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise UserError(
            f"{examples.name_row(row)}: the target {str(labels[row, column])!r} {reason}"
        )


def _parse_numbers(labels: np.ndarray, truth: bool = False) -> np.ndarray:
    """Return the labels as float64, with NaN for words. With `truth`, yes and no are 1 and 0."""
    if labels.dtype.kind != "U":
        return labels.astype(np.float64)
    distinct, inverse = np.unique(labels, return_inverse=True)
    words = TRUTH if truth else {}
    values = [words.get(label.lower(), parse_number(label)) for label in distinct.tolist()]
    return np.array(values, np.float64)[inverse].reshape(labels.shape)


def _infer_kind(train: Examples, labels: np.ndarray, columns: Sequence[str]) -> str:
    """Tell the kind of task from the labels, by the table in docs/data.md, or ask for `--task`."""
    values = _parse_numbers(labels, truth=labels.shape[1] > 1)
    words = np.isnan(values)
    if labels.shape[1] > 1:
        _refuse(words, train, labels, "is a word, but several targets must all be numbers")
        if np.isin(values, (0, 1)).all():
            return "classification" if not columns and _is_one_hot(values) else "multilabel"
    if words.any():
        return "classification"
    distinct = np.unique(values)
    if (values % 1).any():
        # Amounts are seldom spelled in two ways, but 250.1 and 250.10 are two diagnoses.
        most = len(labels) / 4 if labels.shape[1] == 1 else 0
        if len(distinct) < most and len(distinct) < len(np.unique(labels)) <= most:
            raise UserError(
                f"{train.origin}: the targets spell equal numbers in different ways, so they may "
                "be codes; give --task classification or --task regression"
            )
        return "regression"
    consecutive = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    repeated = len(distinct) <= max(2, len(values) // 2)
    few = len(distinct) <= FEW_CLASSES
    # In arrays and UCR files, 0..K or 1..K is how classes are written, however many there are.
    if labels.shape[1] == 1 and (
        (few and (consecutive or repeated)) or (consecutive and repeated and not columns)
    ):
        return "classification"
    raise UserError(
        f"{train.origin}: the targets are {len(distinct):,} different whole numbers, which may be "
        "classes or amounts; give --task classification or --task regression"
    )


def _is_one_hot(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all())


def _make_sort_key(name: str) -> tuple[float, str]:
    """Return a key that sorts numbers by their value, and before words."""
    value = parse_number(name)
    return (math.inf if value is None else value, name)


def _parse_whole_number(name: str) -> int | None:
    """Return the value of `1`, `1.0` or `1.000e+00`, and None for `1E1`, `1.5` and words."""
    if WHOLE_NUMBER.fullmatch(name):
        return int(name.partition(".")[0])
    value = parse_number(name) if PRINTED_FLOAT.fullmatch(name) else None
    return int(value) if value is not None and value.is_integer() else None


def _merge_spellings(names: list[str]) -> list[str]:
    """Make one class of `1` and `1.0` in a column of whole numbers. Codes all stay apart."""
    values = list(map(_parse_whole_number, names))
    decimals = {name.partition(".")[2] for name in names if WHOLE_NUMBER.fullmatch(name)} - {""}
    # Neither 0389 beside 389, nor 250.00 beside 250.0, is how a program writes one number.
    if None in values or len(decimals) > 1 or any(re.match(r"0\d", name) for name in names):
        return names
    merged: dict[int | None, str] = {}
    for value, name in zip(values, names, strict=True):
        merged.setdefault(value, str(value) if PRINTED_FLOAT.fullmatch(name) else name)
    return list(merged.values())


def _loosen_spelling(name: str) -> str:
    """Drop differences of letter case and spacing, and a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def _collect_classes(train: Examples, labels: np.ndarray) -> tuple[str, ...]:
    """Return the declared classes, or else the different labels in order."""
    if train.classes or labels.shape[1] > 1:
        names = train.classes or tuple(map(str, range(labels.shape[1])))
    else:
        spellings = _merge_spellings(np.unique(labels).astype(str).tolist())
        names = tuple(sorted(spellings, key=_make_sort_key))
        alike: dict[str, str] = {}
        for name in names:
            # Single letters are exempt: `a` and `A` are two classes of handwriting.
            if len(name) > 1 and (twin := alike.setdefault(_loosen_spelling(name), name)) != name:
                _refuse(labels == twin, train, labels, f"is also spelled {name!r}; use one of them")
    if len(names) < 2:
        raise UserError(f"{train.origin} has only the class {names[0]!r}; training needs two")
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{train.origin} has {len(names):,} classes and the limit is {MAX_CLASSES:,}; "
            "if they are amounts, give --task regression"
        )
    return names


def _index_classes(names: tuple[str, ...], examples: Examples, labels: np.ndarray) -> np.ndarray:
    """Return each example's position in `names`, as int32 [examples]."""
    if labels.shape[1] > 1:
        if labels.shape[1] != len(names) or not _is_one_hot(_parse_numbers(labels)):
            raise UserError(
                f"{examples.origin} has {labels.shape[1]} targets for each example; "
                f"classification takes one, or one-hot rows of {len(names)}"
            )
        return np.asarray(_parse_numbers(labels).argmax(1), np.int32)
    numbered = tuple(map(str, range(len(names))))
    if (
        not examples.classes
        and labels.dtype.kind in "iu"
        and set(map(parse_number, names)) == {None}
    ):
        # If every class is named by a word, integer labels can only be positions in that list.
        return _check_labels(replace(examples, classes=names))[:, 0]
    classes = examples.classes
    if (
        names == numbered
        and len(classes) == len(names)
        and set(map(parse_number, classes)) == {None}
    ):
        classes = numbered  # The weights came without class names, so classes match by position.
    distinct, inverse = np.unique(labels[:, 0], return_inverse=True)
    found = (np.array(classes)[distinct] if classes else distinct.astype(str)).tolist()
    known = _match_classes(names, found, are_text=bool(classes) or labels.dtype.kind in "Ub")
    indices = np.array(known, np.int32)[inverse]
    if indices.min() < 0:
        row = int(indices.argmin())
        place = examples.origin if classes and examples.rows is None else examples.name_row(row)
        raise UserError(
            f"{place}: the class {found[inverse[row]]!r} is not one of the training classes "
            f"({list_names(names)}); rename or remove it"
        )
    return indices


def _match_classes(names: tuple[str, ...], found: list[str], are_text: bool) -> list[int]:
    """Return the position in `names` of each label that was found, or -1.

    A label that is not spelled as any class may match one in another letter case, or by its value.
    Text matches by value only as a whole number among classes that are all numbers.
    """
    parse = _parse_whole_number if are_text else parse_number
    by_value = not are_text or None not in map(parse_number, names)

    def loosen(name: str) -> float | str:
        value = parse(name) if by_value else None
        return _loosen_spelling(name) if value is None else value

    alike: dict[float | str, int] = {}
    for index, key in enumerate(map(loosen, names)):
        alike[key] = -1 if key in alike else index
    exact = {name: index for index, name in enumerate(names)}
    return [exact.get(name, alike.get(loosen(name), -1)) for name in found]


def _are_words(labels: np.ndarray) -> bool:
    return bool(np.isnan(_parse_numbers(labels, truth=True)).all())


def _find_separator(cells: list[str], asked: bool) -> str | None:
    """Return what separates the labels in cells such as `Edema|Mass`, if they seem to be lists.

    A bar always does. Other marks also occur in names, so their parts must recur: as whole cells,
    or in more combinations than there are parts. `asked` is whether `--task` asked for lists.
    """
    whole = set(cells)
    for separator in LIST_SEPARATORS:
        if not (lists := [_split_cell(cell, separator) for cell in cells if separator in cell]):
            continue
        if separator == "|" or (asked and separator == ";"):
            return separator
        recur = len(set().union(*lists)) < (sum(map(len, lists)) if asked else len(lists))
        if any(len(parts) > 1 and parts <= whole for parts in lists):
            return separator
        if recur and (asked or separator != " "):
            return separator
    return None


def _split_cell(cell: str, separator: str) -> set[str]:
    return {name.strip() for name in cell.replace("|", separator).split(separator)} - {""}


def _mark_labels(names: tuple[str, ...], examples: Examples, cells: np.ndarray) -> np.ndarray:
    """Turn cells such as `Edema|Mass` into rows of 0 and 1: float32 [examples, names]."""
    columns = {name: index for index, name in enumerate(names)}
    targets = np.zeros((len(cells), len(names)), np.float32)
    for row, cell in enumerate(cells.tolist()):
        readings = (_split_cell(cell, separator) for separator in LIST_SEPARATORS)
        parts = next((each for each in readings if each <= columns.keys()), _split_cell(cell, "|"))
        for name in sorted(parts):
            if name not in columns:
                raise UserError(
                    f"{examples.name_row(row)}: the label {name!r} is not one of the training "
                    f"labels ({list_names(names)}); rename or remove it"
                )
            targets[row, columns[name]] = 1
    return targets
