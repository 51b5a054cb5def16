"""Which columns of a table are its targets."""

import math
import re

import numpy as np

from densenet_jax.data.examples import Request
from densenet_jax.data.readers.cells import Table
from densenet_jax.data.readers.tables.grid import Grid
from densenet_jax.data.readers.tables.groups import is_discrete
from densenet_jax.data.readers.tables.order import refuse_log
from densenet_jax.data.targets import FEW_CLASSES
from densenet_jax.errors import UserError

TARGET_NAMES = ("label", "class", "target")
UCR_NAME = re.compile(r".*_(TRAIN|TEST)")
UNLABELLED = "if it has no targets, it cannot be scored, so use it with `predict` instead"
NARROW = 24  # In a wider table, a target can only be at either end.


def find_named_targets(table: Table, request: Request, pictures: bool) -> list[int] | None:
    """Find the targets that the user named, or else the model, or else the header.

    Args:
        table: The table.
        request: How to read it.
        pictures: Whether it lists pictures.

    Returns:
        Their positions. None if there is no header, and the values have to tell.
    """
    if request.labels_apart:
        return []
    usual = [column for column in table.find_columns(request.usual_target) if column is not None]
    is_for_scoring = request.labelled and not request.chooses_format
    if request.target:
        remedy = f"check --target, or {UNLABELLED}" if is_for_scoring else "check --target"
        chosen = table.require_columns(request.target, remedy)
        return usual if sorted(usual) == sorted(chosen) else chosen  # Keep the model's order.
    if not request.labelled and (pictures or _has_only_inputs(table, request)):
        return []
    if usual and (len(usual) == len(request.usual_target) or not request.labelled):
        return usual
    if table.header:
        named = [column for column in table.find_columns(TARGET_NAMES) if column is not None]
        if len(named) == 1 or not request.labelled:
            return named
        if is_for_scoring and request.usual_target and not named:
            remedy = f"{UNLABELLED}; if they have another name, give it to `evaluate` with --target"
            table.require_columns(request.usual_target, remedy)
        raise UserError(
            f"{table.path}: name the target column with --target; "
            f"its {table.width} columns run from {table.header[0]!r} to {table.header[-1]!r}"
        )
    if request.format and request.format.columns:
        raise UserError(
            f"{table.path} has no header, unlike the training table, so its target cannot be "
            "told from its inputs; add the header"
        )
    return None


def _has_only_inputs(table: Table, request: Request) -> bool:
    """Tell whether a table to predict on has neither a header nor a target."""
    format = request.format
    if table.header or format is None:
        return False
    if format.lengths:
        return any(re.fullmatch(r"[-+]?\d*\.\d*[1-9].*", cells[0]) for cells in table.sample)
    return table.width <= math.prod(format.shape) + len(format.skipped_columns)


def infer_target(grid: Grid, request: Request, picture: int | None) -> int:
    """Take the first column of a table without a header for its target, if no other could be.

    Args:
        grid: The table.
        request: How to read it.
        picture: The column that names pictures, if any.

    Returns:
        The target's position.
    """
    width = grid.table.width
    columns = [column for column in range(width) if column != picture]
    if not columns:
        raise UserError(f"{grid.path} has no column for a target; add one, or give --labels")
    first, last = columns[0], columns[-1]
    others = columns[1:] if width < NARROW else [columns[1], last]
    rivals = [column for column in others if _holds_classes(grid, column, column == last)]
    is_archive = UCR_NAME.fullmatch(grid.path.stem) is not None
    is_constant = is_discrete(grid, first) and grid.read_codes(first).distinct == 1
    if is_archive or len(columns) == 1:
        if is_discrete(grid, first) and (not rivals or _holds_classes(grid, first, True)):
            return first
    elif not rivals and _holds_classes(grid, first, True):
        return first
    elif not (rivals or request.chooses_format) and is_constant:
        return first  # A few new rows may well be of one class.
    # Whichever column is the target, a log or a bad cell would be refused next, so it is now.
    numbers = [column for column in columns if not grid.holds_words(column)]
    possible = [first] * _holds_classes(grid, first, True) + rivals
    if picture is None and numbers and not is_archive:
        if width < NARROW and possible and request.reading.group is None:
            refuse_log(grid, [column for column in numbers if column not in possible], possible)
        if request.reading.inputs is None and request.reading.lengths is None:
            grid.refuse_bad_cells(numbers)
    if possible and possible != [first]:
        cause = f"its classes may be in column {' or '.join(str(c + 1) for c in possible[-4:])}"
    else:
        cause = "its first column holds no classes"
    raise UserError(
        f"{grid.path} has no header and {cause}; give the target column's number with --target "
        f"(the last is {width})"
    )


def _holds_classes(grid: Grid, column: int, at_an_end: bool) -> bool:
    """Tell words, or whole numbers that are written as classes are, from whole measurements."""
    if not is_discrete(grid, column):
        return False
    distinct = grid.read_codes(column).distinct
    if grid.holds_words(column):
        return 1 < distinct <= max(FEW_CLASSES, len(grid) // 2)
    values = np.unique(grid.read_numbers(column))
    if distinct < 2 or not np.isfinite(values).all():
        return False
    repeats = distinct <= max(3, len(grid) // 2)
    beside = column - 1 if column == grid.table.width - 1 else column + 1
    among_whole = grid.holds_whole_numbers(beside) and grid.read_codes(beside).distinct > 1
    if not among_whole:
        return repeats or bool(values[0] in (0, 1) and distinct <= FEW_CLASSES >= values[-1])
    # Beside other whole numbers, such as pixels, classes are told by being few and close together.
    close = values[0] >= -1 and values[-1] <= 2 * distinct + 1
    return at_an_end and repeats and bool(close or (distinct <= 3 and grid.table.width < NARROW))
