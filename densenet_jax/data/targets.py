"""From labels as people spell them to a task and its targets."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densenet_jax.data.examples import Examples, list_names
from densenet_jax.errors import UserError
from densenet_jax.tasks import TASKS, Classification, MultiLabel, Regression, Task

FEW_CLASSES = 20
MAX_CLASSES = 100_000
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "inf", "-inf"})
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def number(text: str) -> float | None:
    """The finite number that `text` spells, if any."""
    try:
        value = float(text)
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in text else None


def choose_task(train: Examples, kind: str | None, columns: Sequence[str]) -> Task:
    """The task of `kind`, or the one that the training labels leave no doubt about."""
    if kind is not None and kind not in TASKS:
        raise UserError(f"unknown task {kind!r}; choose from {list_names(list(TASKS))}")
    labels = _checked_labels(train)
    kind = kind or ("classification" if train.classes else _evident_kind(train, labels, columns))
    if kind == "classification":
        return Classification(_class_names(train, labels))
    if train.classes and (kind == "multilabel" or None in map(number, train.classes)):
        raise UserError(f"{train.origin} has one class for each example; leave out --task {kind}")
    if kind == "multilabel" and _lists_labels(labels):
        names = {name for cell in np.unique(labels) for name in _listed(cell)}
        return MultiLabel(tuple(sorted(names)))
    width = labels.shape[1]
    unnamed = ("target",) if width == 1 else tuple(map(str, range(width)))
    return (MultiLabel if kind == "multilabel" else Regression)(tuple(columns) or unnamed)


def make_targets(task: Task, examples: Examples) -> np.ndarray:
    """The labels of `examples` as `task` describes its targets."""
    labels = _checked_labels(examples)
    if isinstance(task, Classification):
        return _class_indices(task.names, examples, labels)
    if examples.classes:
        labels = np.array(examples.classes)[labels]
    if isinstance(task, MultiLabel) and _lists_labels(labels):
        return _listed_labels(task.names, examples, labels[:, 0])
    if labels.shape[1] != len(task.names):
        raise UserError(
            f"{examples.origin} has {labels.shape[1]} targets for each example but "
            f"{len(task.names)} are needed: {list_names(task.names)}"
        )
    values = _numbers(labels, truth=isinstance(task, MultiLabel))
    if isinstance(task, Regression):
        _refuse(np.isnan(values), examples, labels, "is not a number; regression needs numbers")
        return values
    _refuse(~np.isin(values, (0, 1)), examples, labels, "must be 0 or 1 in a multi-label task")
    return values.astype(np.float32)


def _checked_labels(examples: Examples) -> np.ndarray:
    """The labels as [examples, columns], none of them missing or undeclared."""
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
    undeclared = ~np.isin(_numbers(labels), np.arange(last + 1))
    _refuse(undeclared, examples, labels, f"is not among the declared classes, 0 to {last}")
    return _numbers(labels).astype(np.int32)


def _refuse(wrong: np.ndarray, examples: Examples, labels: np.ndarray, reason: str) -> None:
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise UserError(
            f"{examples.name_row(row)}: the target {str(labels[row, column])!r} {reason}"
        )


def _numbers(labels: np.ndarray, truth: bool = False) -> np.ndarray:
    """Float64 of the same shape, NaN where a label is a word."""
    if labels.dtype.kind != "U":
        return labels.astype(np.float64)
    distinct, inverse = np.unique(labels, return_inverse=True)
    words = TRUTH if truth else {}
    values = [words.get(label.lower(), number(label)) for label in distinct.tolist()]
    return np.array(values, np.float64)[inverse].reshape(labels.shape)


def _evident_kind(train: Examples, labels: np.ndarray, columns: Sequence[str]) -> str:
    values = _numbers(labels, truth=labels.shape[1] > 1)
    words = np.isnan(values)
    if labels.shape[1] > 1:
        _refuse(words, train, labels, "is a word, but several targets must all be numbers")
        if np.isin(values, (0, 1)).all():
            return "classification" if not columns and _one_hot(values) else "multilabel"
    if words.mean() < 0.1:
        _refuse(words, train, labels, "is a word among numbers; mend it, or give --task")
    if words.any():
        return "classification"
    if (values % 1).any():
        return "regression"
    distinct = np.unique(values)
    counted = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    repeated = len(distinct) <= max(2, len(values) // 2)
    few = len(distinct) <= FEW_CLASSES
    # In arrays and UCR files, 0..K or 1..K is how classes are written, however many there are.
    if labels.shape[1] == 1 and (
        (few and (counted or repeated)) or (counted and repeated and not columns)
    ):
        return "classification"
    raise UserError(
        f"{train.origin}: the targets are {len(distinct):,} different whole numbers, which may be "
        "classes or amounts; give --task classification or --task regression"
    )


def _one_hot(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all())


def _identity(name: str) -> tuple[float, str]:
    """Equal for `1`, `1.0` and `1e0`. Sorts numbers by value, then words."""
    value = number(name)
    # Past 2**53, neighbouring whole numbers share a float.
    return (math.inf, name) if value is None or abs(value) >= 2**53 else (value, "")


def _loosely(name: str) -> str:
    """Equal for spellings that differ only in letter case, spacing or a full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def _class_names(train: Examples, labels: np.ndarray) -> tuple[str, ...]:
    if train.classes or labels.shape[1] > 1:
        names = train.classes or tuple(map(str, range(labels.shape[1])))
    else:
        spellings = {_identity(name): name for name in np.unique(labels).astype(str)[::-1].tolist()}
        names = tuple(
            f"{value:.15g}" if not word and "e" in name.lower() else name
            for (value, word), name in sorted(spellings.items())
        )
        alike: dict[str, str] = {}
        for name in names:
            # Single letters are exempt: `a` and `A` are two classes of handwriting.
            if len(name) > 1 and (twin := alike.setdefault(_loosely(name), name)) != name:
                _refuse(labels == twin, train, labels, f"is also spelled {name!r}; use one of them")
    if len(names) < 2:
        raise UserError(f"{train.origin} has only the class {names[0]!r}; training needs two")
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{train.origin} has {len(names):,} classes and the limit is {MAX_CLASSES:,}; "
            "if they are amounts, give --task regression"
        )
    return names


def _class_indices(names: tuple[str, ...], examples: Examples, labels: np.ndarray) -> np.ndarray:
    if labels.shape[1] > 1:
        if labels.shape[1] != len(names) or not _one_hot(_numbers(labels)):
            raise UserError(
                f"{examples.origin} has {labels.shape[1]} targets for each example; "
                f"classification takes one, or one-hot rows of {len(names)}"
            )
        return np.asarray(_numbers(labels).argmax(1), np.int32)
    numbered = tuple(map(str, range(len(names))))
    if not examples.classes and labels.dtype.kind in "iu" and set(map(number, names)) == {None}:
        # Bare integers can only mean the positions of classes that all have words for names.
        return _checked_labels(replace(examples, classes=names))[:, 0]
    classes = examples.classes
    if names == numbered and len(classes) == len(names) and set(map(number, classes)) == {None}:
        classes = numbered  # Weights that came without class names.
    distinct, inverse = np.unique(labels[:, 0], return_inverse=True)
    found = (np.array(classes)[distinct] if classes else distinct.astype(str)).tolist()
    exact = {name: index for index, name in enumerate(names)}
    alike = {_identity(_loosely(name)): index for index, name in enumerate(names)}
    known = [exact.get(name, alike.get(_identity(_loosely(name)), -1)) for name in found]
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
    """Whether this is one column of cells such as `Edema|Mass`."""
    return labels.shape[1] == 1 and bool(np.isnan(_numbers(labels, truth=True)).all())


def _listed(cell: str) -> set[str]:
    return {name.strip() for name in cell.split("|")} - {""}


def _listed_labels(names: tuple[str, ...], examples: Examples, cells: np.ndarray) -> np.ndarray:
    columns = {name: index for index, name in enumerate(names)}
    targets = np.zeros((len(cells), len(names)), np.float32)
    for row, cell in enumerate(cells.tolist()):
        for name in _listed(cell):
            if name not in columns:
                raise UserError(
                    f"{examples.name_row(row)}: the label {name!r} is not one of the training "
                    f"labels ({list_names(names)}); rename or remove it"
                )
            targets[row, columns[name]] = 1
    return targets
