"""Which columns of a table are its inputs, and whether they are features, a signal or channels."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np

from densenet_jax.data.columns import (
    FEWEST_STEPS,
    are_features,
    are_in_order,
    normalize_name,
    sample_rows,
)
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import list_names
from densenet_jax.data.readers.cells import Table
from densenet_jax.data.readers.tables.grid import Grid
from densenet_jax.data.readers.tables.groups import is_discrete
from densenet_jax.data.readers.tables.names import (
    CHANNEL_STEM,
    FEATURE_STEM,
    Meaning,
    find_runs,
    make_stem,
    split_words,
)
from densenet_jax.data.readers.tables.order import Verdict, judge_order
from densenet_jax.errors import UserError

MOST_COLUMNS_JUDGED = 256  # Of more columns, only those near either end are judged by their values.
BESIDE = "beside the signal"
EDGE = 3  # So many columns at either end of a run may be something else.


@dataclass(frozen=True)
class Selection:
    """The columns that `--inputs` picks."""

    columns: list[int]  # In the order of the flag.
    named: frozenset[int] = frozenset()  # Those that it names outright, which are never judged.


@dataclass(frozen=True)
class Layout:
    """The input columns, and what they make up."""

    columns: list[int]
    is_signal: bool = False
    input_shape: tuple[int, ...] | None = None  # As in `InputFormat`, if there are channels.
    axes: str | None = None
    reasons: dict[int, str] = field(default_factory=dict)  # Why columns of numbers are left out.
    doubtful: Sequence[int] = ()  # Inputs that may be counters or clocks.


def select_columns(table: Table, items: Sequence[str] | None) -> Selection:
    """Read `--inputs`.

    Args:
        table: The table.
        items: Names, ranges `FIRST:LAST` and patterns, each perhaps after a `!` that leaves those
            columns out. None picks all columns.

    Returns:
        The columns.
    """
    if items is None:
        return Selection(list(range(table.width)))
    picked: dict[int, None] = {}
    named, dropped = set(), set()
    for item, column in zip(items, table.find_columns(items), strict=True):
        if column is None and item.startswith("!"):
            dropped.update(select_columns(table, [item[1:]]).columns)
            continue
        if column is not None:
            found = [column]
        elif re.search(r"[*?]", item):
            pattern = normalize_name(item).replace("[", "[[]")
            found = [column for column, key in enumerate(table.keys) if fnmatchcase(key, pattern)]
            if not found:
                raise UserError(
                    f"--inputs {item!r} matches no column of {table.path} "
                    f"(it has {list_names(table.names)}); check it"
                )
        else:
            ends = table.require_columns(item.split(":", 1), "check --inputs")
            found = list(range(min(ends), max(ends) + 1))
            named.update(ends)
        named.update([column] if column is not None else [])
        picked.update(dict.fromkeys(found))
    columns = picked or range(table.width)
    return Selection([c for c in columns if c not in dropped], frozenset(named - dropped))


def list_edges(columns: Sequence[int], most: int = 2 * EDGE) -> list[int]:
    """Return all of a few columns, and both ends of many.

    Args:
        columns: Their positions.
        most: How many to return at most.

    Returns:
        The columns that are worth judging one by one.
    """
    return (
        list(columns) if len(columns) <= most else [*columns[: most // 2], *columns[-most // 2 :]]
    )


def choose_layout(
    grid: Grid, selection: Selection, targets: Sequence[int], reserved: Collection[int]
) -> Layout:
    """Choose the inputs of a table to train on, by the rules in docs/tables.md.

    Args:
        grid: The table.
        selection: What `--inputs` picks.
        targets: The target columns.
        reserved: All columns that have another use, the targets among them.

    Returns:
        The inputs.
    """
    free = [column for column in selection.columns if column not in reserved]
    runs = _find_runs(grid, free)
    # An empty or mistyped step of a signal is refused later, and not left out here.
    steps = {column for run in runs for column in run[1:-1]}
    reasons, doubtful, columns = {}, [], []
    inner = {column for run in runs for column in run[EDGE:-EDGE]}
    judged = set(list_edges([c for c in free if c not in inner], MOST_COLUMNS_JUDGED))
    for column in free:
        if column not in selection.named:
            if grid.holds_words(column) and column not in steps:
                continue
            if is_id(grid, column):
                reasons[column] = "an id"
                continue
            verdict = judge_order(grid, column, targets) if column in judged else None
            if verdict is Verdict.DOUBTFUL:
                doubtful.append(column)
            elif verdict in (Verdict.COUNTER, Verdict.CLOCK):
                reasons[column] = f"a {verdict.name.lower()}"
                continue
        columns.append(column)
    if not columns:
        return Layout([], reasons=reasons)
    layout = _arrange_runs(grid, columns, selection.named)
    kept = set(layout.columns)
    reasons |= {column: BESIDE for column in columns if column not in kept}
    doubtful = [column for column in doubtful if column in kept]
    return Layout(
        layout.columns, layout.is_signal, layout.input_shape, layout.axes, reasons, doubtful
    )


def holds_steps(grid: Grid, layout: Layout) -> bool:
    """Tell whether each row is a whole signal, rather than one moment of many sensors.

    Args:
        grid: The table.
        layout: Its inputs.

    Returns:
        Whether they are a signal whose columns are not named as channels are, such as `ch1`.
    """
    stem = make_stem(grid.names[layout.columns[0]])
    return layout.is_signal and not CHANNEL_STEM.fullmatch(stem) and "#" in stem


def is_id(grid: Grid, column: int) -> bool:
    """Tell whether a column's name says that it identifies something.

    Args:
        grid: The table.
        column: Its position.

    Returns:
        Whether it is an id, and so no input.
    """
    meaning = grid.meanings[column]
    if meaning in (Meaning.PERSON, Meaning.PART, Meaning.UNIT):
        # A bare `lesion` or `sample` may be a size, and a `group` of two values is a category.
        is_bare = len(split_words(grid.names[column])) == 1
        return not is_bare or (is_discrete(grid, column) and grid.read_codes(column).distinct > 2)
    return meaning is Meaning.IDENTIFIER


def _find_runs(grid: Grid, columns: list[int]) -> list[list[int]]:
    """Return the numbered runs that hold numbers. Without a header, all columns are one."""
    runs = [[columns[i] for i in run] for run in find_runs([grid.names[c] for c in columns])]
    if not grid.table.header:
        runs = [[c for c in run if not _holds_remarks(grid, c)] for run in runs]
    return [run for run in runs if 2 * sum(map(grid.holds_words, run)) < len(run)]


def _holds_remarks(grid: Grid, column: int) -> bool:
    return grid.holds_words(column) and grid.read_codes(column).distinct > 1


def _arrange_runs(grid: Grid, columns: list[int], named: Collection[int]) -> Layout:
    """Keep the columns as features, or keep just the signal or the channels among them."""
    runs = _find_runs(grid, columns)
    if runs and not grid.table.header:
        runs = [_trim_whole_ends(grid, runs[0], named)]
    in_runs = {column for run in runs for column in run}
    strays = [column for column in columns if column not in in_runs]
    longest = max(runs, key=len, default=[])
    alike = all(len(run) == len(longest) for run in runs)
    if not runs or any(column in named for column in strays) or (len(runs) == 1 and not strays):
        return Layout(columns, not _are_features(grid, columns))
    if _are_features(grid, columns) and (not alike or _is_mixed(grid, longest, strays)):
        return Layout(columns)
    if not alike:
        spans = [f"{grid.names[run[0]]}:{grid.names[run[-1]]}" for run in runs]
        raise UserError(
            f"{grid.path} has numbered runs of different lengths, {list_names(spans)}; "
            f"pick one, or parts of one length, as with --inputs {spans[0]!r}"
        )
    if len(runs) == 1:
        return Layout(longest, not _are_features(grid, longest))
    by_step = [column for step in zip(*runs, strict=True) for column in step]
    if by_step == sorted(by_step):
        return Layout(by_step, True, (len(longest), len(runs)), "LC")
    return Layout([c for run in runs for c in run], True, (len(runs), len(longest)), "CL")


def _trim_whole_ends(grid: Grid, run: list[int], named: Collection[int]) -> list[int]:
    """Leave out whole numbers, such as a subject's, at the ends of a signal that has fractions."""
    if grid.holds_whole_numbers(run[len(run) // 2]) or grid.holds_whole_numbers(run[len(run) // 3]):
        return run
    odd = {
        column
        for column in list_edges(run)
        if grid.holds_whole_numbers(column) and grid.read_codes(column).distinct > 1
    }.difference(named)
    trimmed = [column for column in run if column not in odd]
    is_signal = odd and len(trimmed) >= FEWEST_STEPS and not _are_features(grid, trimmed)
    return trimmed if is_signal else run


def _is_mixed(grid: Grid, run: list[int], strays: list[int]) -> bool:
    """Tell whether a run is just some of the features, as `V1` to `V28` are beside `Amount`."""
    if not strays or 4 * len(strays) >= len(run):
        return bool(strays)
    values = _sample(grid, run)
    if are_in_order(values[..., 0]):
        return False
    is_generic = FEATURE_STEM.fullmatch(make_stem(grid.names[run[0]]).replace("_", ""))
    return bool(is_generic or np.isin(values, (0, 1)).all() or _are_features(grid, run))


def _sample(grid: Grid, columns: list[int]) -> np.ndarray:
    """Return some rows of some columns, with 0 for bad cells: [rows, columns, 1]."""
    values = grid.read_block(columns)[sample_rows(len(grid), len(columns))]
    return np.where(np.abs(values) < 1e38, values, 0)[..., None]


def _are_features(grid: Grid, columns: list[int]) -> bool:
    names = tuple(grid.names[column] for column in columns)
    return are_features(_sample(grid, columns), InputFormat((len(columns), 1), columns=names))


def align_with_weights(
    grid: Grid, columns: list[int], theirs: Sequence[str], in_order: bool
) -> tuple[list[int], tuple[str, ...]]:
    """Put each input where weights that are trained further expect it.

    Args:
        grid: The table.
        columns: Its inputs.
        theirs: The weights' columns, which differ from these.
        in_order: Whether the user listed the inputs, so that renamed ones take the free places.

    Returns:
        The inputs in their new order, and a note on those that were not matched by name.
    """
    ours = [grid.names[column] for column in columns]
    usable = set(columns)
    found = [c if c in usable else None for c in grid.table.find_columns(theirs)]
    missing = [name for name, column in zip(theirs, found, strict=True) if column is None]
    # The steps of a signal mean only their order, so one signal may stand in for another.
    is_run = (len(set(map(make_stem, x))) == 1 and len(x) >= FEWEST_STEPS for x in (ours, theirs))
    if (missing or len(ours) > len(theirs)) and all(is_run):
        shared = [(i, column) for i, column in enumerate(found) if column is not None]
        if all(columns[i : i + 1] == [column] for i, column in shared):
            return columns, (
                f"{grid.path}: the steps {ours[0]!r} to {ours[-1]!r} are taken in order, in place "
                f"of the weights' {theirs[0]!r} to {theirs[-1]!r}",
            )
    if missing and not in_order:
        raise UserError(
            f"{grid.path} has no column {list_names(missing)}, which the weights were trained on; "
            "rename yours to match, or list the columns to use with --inputs"
        )
    usable.difference_update(found)
    new = [column for column in columns if column in usable]
    if len(new) != len(missing):
        return columns, (f"{grid.path}: its columns are not the weights', and are taken in order",)
    note = f"{grid.path}: {grid.name_columns(new)} stand in for the weights' {list_names(missing)}"
    spare = iter(new)
    return [next(spare) if column is None else column for column in found], (note,) * bool(new)
