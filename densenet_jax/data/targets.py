"""Interpreting labels as people spell them: choosing the task, and making its targets."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densenet_jax.data.examples import Examples, list_names
from densenet_jax.errors import UserError
from densenet_jax.tasks import TASKS, Classification, MultiLabel, Regression, Task

FEW_CLASSES = 20  # More different whole numbers than this may be amounts.
MAX_CLASSES = 100_000
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "inf", "-inf"})
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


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
    labels = _check_labels(train)
    kind = kind or ("classification" if train.classes else _infer_kind(train, labels, columns))
    if kind == "classification":
        return Classification(_collect_classes(train, labels))
    if train.classes and (kind == "multilabel" or None in map(parse_number, train.classes)):
        raise UserError(f"{train.origin} has one class for each example; leave out --task {kind}")
    if kind == "multilabel" and _lists_labels(labels):
        names = {name for cell in np.unique(labels) for name in _split_cell(cell)}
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
    labels = _check_labels(examples)
    if isinstance(task, Classification):
        return _index_classes(task.names, examples, labels)
    if examples.classes:
        labels = np.array(examples.classes)[labels]
    if isinstance(task, MultiLabel) and _lists_labels(labels):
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


def _check_labels(examples: Examples) -> np.ndarray:
    """Return the labels as [examples, columns], and refuse missing or undeclared ones."""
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
        blank = [label.lower() in MISSING for label in composed]
        missing = np.array(blank)[inverse].reshape(labels.shape)
    else:
        missing = ~np.isfinite(labels)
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
    if words.mean() < 0.1:
        _refuse(words, train, labels, "is a word among numbers; mend it, or give --task")
    if words.any():
        return "classification"
    if (values % 1).any():
        return "regression"
    distinct = np.unique(values)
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


def _make_class_key(name: str) -> tuple[float, str]:
    """Return a key that is equal for `1`, `1.0` and `1e0`, and sorts numbers before words."""
    value = parse_number(name)
    # Past 2**53, different whole numbers round to one float, so they are compared as text.
    return (math.inf, name) if value is None or abs(value) >= 2**53 else (value, "")


def _loosen_spelling(name: str) -> str:
    """Drop differences of letter case and spacing, and a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def _collect_classes(train: Examples, labels: np.ndarray) -> tuple[str, ...]:
    """Return the declared classes, or else the different labels in order."""
    if train.classes or labels.shape[1] > 1:
        names = train.classes or tuple(map(str, range(labels.shape[1])))
    else:
        spellings = {
            _make_class_key(name): name for name in np.unique(labels).astype(str)[::-1].tolist()
        }
        names = tuple(
            f"{value:.15g}" if not word and "e" in name.lower() else name
            for (value, word), name in sorted(spellings.items())
        )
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
    exact = {name: index for index, name in enumerate(names)}
    alike = {_make_class_key(_loosen_spelling(name)): index for index, name in enumerate(names)}
    known = [
        exact.get(name, alike.get(_make_class_key(_loosen_spelling(name)), -1)) for name in found
    ]
    indices = np.array(known, np.int32)[inverse]
    if indices.min() < 0:
        row = int(indices.argmin())
        place = examples.origin if classes and examples.rows is None else examples.name_row(row)
        raise UserError(
            f"{place}: the class {found[inverse[row]]!r} is not one of the training classes "
            f"({list_names(names)}); rename or remove it"
        )
    return indices


def _lists_labels(labels: np.ndarray) -> bool:
    """Tell whether the labels are one column of cells such as `Edema|Mass`."""
    return labels.shape[1] == 1 and bool(np.isnan(_parse_numbers(labels, truth=True)).all())


def _split_cell(cell: str) -> set[str]:
    return {name.strip() for name in cell.split("|")} - {""}


def _mark_labels(names: tuple[str, ...], examples: Examples, cells: np.ndarray) -> np.ndarray:
    """Turn cells such as `Edema|Mass` into rows of 0 and 1: float32 [examples, names]."""
    columns = {name: index for index, name in enumerate(names)}
    targets = np.zeros((len(cells), len(names)), np.float32)
    for row, cell in enumerate(cells.tolist()):
        for name in _split_cell(cell):
            if name not in columns:
                raise UserError(
                    f"{examples.name_row(row)}: the label {name!r} is not one of the training "
                    f"labels ({list_names(names)}); rename or remove it"
                )
            targets[row, columns[name]] = 1
    return targets
