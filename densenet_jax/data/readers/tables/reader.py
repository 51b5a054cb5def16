"""Reading a table with one example a row: numbers (CSV, TSV, UCR text), or names of pictures.

Each column gets one use, in this order: picture, target, split, group, input. The others are listed
as unused. docs/tables.md gives the rules.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset, Request, list_names
from densenet_jax.data.readers.cells import Table, read_table, stack_labels
from densenet_jax.data.readers.name_groups import group_by_names
from densenet_jax.data.readers.tables import groups
from densenet_jax.data.readers.tables.grid import Grid
from densenet_jax.data.readers.tables.groups import NONE
from densenet_jax.data.readers.tables.inputs import (
    BESIDE,
    MOST_COLUMNS_JUDGED,
    Layout,
    Selection,
    align_with_weights,
    choose_layout,
    holds_steps,
    is_id,
    list_edges,
    select_columns,
)
from densenet_jax.data.readers.tables.listing import find_picture_column, locate_pictures
from densenet_jax.data.readers.tables.names import Meaning, read_meaning
from densenet_jax.data.readers.tables.numbers import read_numbers
from densenet_jax.data.readers.tables.order import refuse_log
from densenet_jax.data.readers.tables.parts import find_shared_parts, refuse_shared_parts
from densenet_jax.data.readers.tables.targets import (
    TARGET_NAMES,
    UCR_NAME,
    find_named_targets,
    infer_target,
)
from densenet_jax.errors import UserError

MOST_NAMED = 20  # Unused columns in one note.


@dataclass
class _Uses:
    """What each column of a table is used for. It is filled in as that is decided."""

    picture: int | None
    targets: list[int]
    split: int | None = None
    group: int | None = None
    group_pattern: str = ""  # What finds the group within a cell of that column, if anything.
    inputs: list[int] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)  # As in `Layout`.

    @property
    def taken(self) -> set[int]:
        """The columns that have a use so far."""
        single = (self.picture, self.split, self.group)
        return {*self.targets, *self.inputs, *(c for c in single if c is not None)}


def read_tabular(path: Path, request: Request) -> RawDataset:
    """Read a table, and decide what each of its columns means.

    Args:
        path: The file.
        request: How to read it.

    Returns:
        Its rows, as the split "train" unless a column says otherwise.
    """
    reading, known = request.reading, request.format or request.earlier
    said = [name for name in (reading.group, reading.split) if name and name != NONE]
    names = (*TARGET_NAMES, *request.target, *request.usual_target, *said, *(reading.inputs or ()))
    table = read_table(path, (*names, *(known.columns if known else ())))
    if not table.header and (reading.lengths or (known and known.lengths)):
        table = replace(table, width=max(len(cells) for _, cells in table.read_rows()))
    picture = find_picture_column(table, request)
    if picture is not None and reading.picture_dir is None and not request.target:
        # If the pictures are missing, that is said before the target is asked for.
        locate_pictures(table, [cells[picture] for cells in table.sample], request)
    targets = find_named_targets(table, request, picture is not None)
    grid = Grid(table, _list_text_columns(table, said, picture, targets))
    uses = _Uses(picture, [infer_target(grid, request, picture)] if targets is None else targets)
    if request.labelled:
        uses.split = _choose_split(grid, request, uses)
        uses.group = _choose_group(grid, request, uses)
    read = _read_numbers if picture is None else _read_pictures
    return _describe(read(grid, request, uses), grid, request, uses)


def _list_text_columns(
    table: Table, said: list[str], picture: int | None, targets: list[int] | None
) -> set[int]:
    """Return the columns whose spelling will probably be needed."""
    ends = list_edges(range(table.width), MOST_COLUMNS_JUDGED) if table.header else ()
    ids = [c for c in ends if read_meaning(table.names[c]) in (Meaning.PERSON, Meaning.PART)]
    first = int(picture == 0 and table.width > 1)
    columns = (*ids, *table.find_columns(said), picture, *([first] if targets is None else targets))
    return {column for column in columns if column is not None}


def _get_stored_format(request: Request) -> InputFormat | None:
    """Return the format that this table has to follow, which training data does not."""
    return None if request.chooses_format else request.format


def _list_free_columns(grid: Grid, request: Request, uses: _Uses) -> list[int]:
    """Return the columns that may be ids or splits: no target, and no input by anyone's word."""
    stored, taken = _get_stored_format(request), uses.taken
    named = (*(request.reading.inputs or ()), *(stored.columns if stored else ()))
    inputs = set(grid.table.find_columns(named))
    free = [c for c in range(grid.table.width) if c not in taken and c not in inputs]
    ends = set(list_edges(free, MOST_COLUMNS_JUDGED))
    return [column for column in free if column in ends or grid.holds_words(column)]


def _choose_split(grid: Grid, request: Request, uses: _Uses) -> int | None:
    said, stored = request.reading.split, _get_stored_format(request)
    remembered = stored.split_column if stored else ""
    if (said or remembered) == NONE or request.labels_apart:
        return None
    if said:
        return _require_unused(grid, said, "--split", uses)
    if remembered and (column := grid.table.find_columns([remembered])[0]) is not None:
        return column
    if request.held_out:  # The user has said that the whole file is for testing.
        return None
    return groups.find_split(grid, _list_free_columns(grid, request, uses), request.chooses_format)


def _choose_group(grid: Grid, request: Request, uses: _Uses) -> int | None:
    said, stored = request.reading.group, _get_stored_format(request)
    name = said or (stored.group_column if stored else "")
    if name == NONE or request.reading.groups is not None:
        return None
    if name and (column := grid.table.find_columns([name])[0]) is not None:
        return column if column == uses.picture else _require_unused(grid, name, "--group", uses)
    head, _, pattern = name.partition(":")
    if pattern and (column := grid.table.find_columns([head])[0]) is not None:
        uses.group_pattern = pattern
        return column
    if said and uses.picture is not None:
        return None  # It is a pattern on the pictures' names.
    if said and not request.held_out:
        return _require_unused(grid, said, "--group", uses)
    free = _list_free_columns(grid, request, uses)
    return groups.find_plain_group(grid, free, request.chooses_format)


def _require_unused(grid: Grid, name: str, flag: str, uses: _Uses) -> int:
    (column,) = grid.table.require_columns([name], f"check {flag}")
    if column in uses.taken:
        raise UserError(
            f"{grid.path}: column {name!r} has another use; give {flag} a different one"
        )
    return column


def _check_independence(
    grid: Grid, request: Request, uses: _Uses, layout: Layout | None
) -> list[int]:
    """Refuse a log, or a column that may name groups. If that is settled, return such columns."""
    reading = request.reading
    if reading.groups is not None or uses.group_pattern:
        return []
    free, inputs = _list_free_columns(grid, request, uses), layout.columns if layout else []
    is_signal = bool(layout and layout.is_signal)
    if is_signal:
        steps = set(inputs)
        free = [column for column in free if column not in steps]
    possible = []
    if uses.group is not None:
        free = [uses.group]
    elif reading.group in (None, NONE):
        possible = groups.find_possible_groups(
            grid, free, uses.targets, [] if is_signal else inputs
        )
    parts = find_shared_parts(grid, free if layout else [], uses.targets, inputs)
    if layout and reading.group is None and not holds_steps(grid, layout):
        whole = possible if uses.group is None else [uses.group]
        ways = [*map(grid.read_codes, whole), *(part.codes for part in parts)]
        refuse_log(grid, inputs, uses.targets, ways)
    # The user's own split has settled which rows stay apart.
    if reading.group != NONE and uses.split is None:
        groups.refuse_possible_groups(grid, possible)
        refuse_shared_parts(grid, parts, uses.group is not None)
    return [] if uses.group is not None else [*possible, *(part.column for part in parts)]


def _read_numbers(grid: Grid, request: Request, uses: _Uses) -> RawDataset:
    stored = _get_stored_format(request)
    selection = select_columns(grid.table, request.reading.inputs)
    notes: tuple[str, ...] = ()
    if stored:
        layout = Layout(_follow_format(grid, request, uses, stored, selection))
    else:
        layout, notes = _choose_inputs(grid, request, uses, selection)
    if not layout.columns:
        left_out = f" (it has {grid.name_columns(list(layout.reasons))})" * bool(layout.reasons)
        raise UserError(
            f"{grid.path} has no columns of measurements beside the target{left_out}; name the "
            "inputs with --inputs, and the folder of any pictures with --picture-dir"
        )
    named = uses.taken & (set(layout.columns) | selection.named)
    if leaked := sorted(named - {uses.split, uses.group}):
        raise UserError(
            f"{grid.path}: {grid.name_columns(leaked)} is an input; choose another --target"
        )
    uses.inputs, uses.reasons = layout.columns, layout.reasons
    raw = read_numbers(grid, layout, request)
    format = raw.format
    if grid.table.header and not format.columns:
        format = replace(format, columns=_spell_inputs(grid, layout.columns, request.earlier))
    elif not stored:
        others = sorted({*range(grid.table.width)} - {*layout.columns, *uses.targets})
        format = replace(format, skipped_columns=tuple(column + 1 for column in others))
    splits = _make_splits(grid, request, uses, raw.splits["train"])
    return replace(raw, splits=splits, format=format, notes=(*raw.notes, *notes))


def _spell_inputs(grid: Grid, columns: list[int], earlier: InputFormat | None) -> tuple[str, ...]:
    """Name the inputs. Loaded weights keep their own spelling, and with it their statistics."""
    grid.table.find_columns([grid.names[c] for c in columns])  # This refuses a name used twice.
    theirs = earlier.columns if earlier else ()
    spellings = dict(zip(grid.table.find_columns(theirs), theirs, strict=True))
    return tuple(spellings.get(column, grid.names[column]) for column in columns)


def _choose_inputs(
    grid: Grid, request: Request, uses: _Uses, selection: Selection
) -> tuple[Layout, tuple[str, ...]]:
    """Choose the inputs of training data, and refuse a table that could give a false score."""
    table, reading, earlier = grid.table, request.reading, request.earlier
    if not table.header:
        selection = replace(selection, columns=sorted(selection.columns))
        if UCR_NAME.fullmatch(grid.path.stem) or reading.lengths:
            return Layout([c for c in selection.columns if c not in uses.taken], True), ()
    layout = choose_layout(
        grid, selection, uses.targets, uses.taken | _find_splits(grid, selection)
    )
    if reading.input_shape and layout.columns:
        layout = _fit_input_shape(layout, reading.input_shape, bool(reading.inputs))
    if not layout.columns:
        return layout, ()
    if ids := set(_check_independence(grid, request, uses, layout)) & set(layout.columns):
        columns = [column for column in layout.columns if column not in ids]
        layout = replace(
            layout, columns=columns, reasons=layout.reasons | dict.fromkeys(ids, "an id")
        )
    theirs = earlier.columns if earlier and table.header else ()
    found = table.find_columns(theirs)
    if doubtful := [c for c in layout.doubtful if c not in ids and c not in found]:
        name, others = grid.names[doubtful[0]], ",".join(reading.inputs or "*")
        raise UserError(
            f"{grid.path}: column {name!r} runs like a counter or a clock, and may give the target "
            f"away; give --inputs '{others},!{name}' to leave it out, or --inputs "
            f"'{others},{name}' if it is a measurement"
        )
    if not (earlier and theirs):
        return layout, ()
    shared = [column for column in found if column is not None and column not in uses.taken]
    is_longer = layout.is_signal and len(layout.columns) > len(theirs)
    if len(shared) == len(theirs) and not is_longer and not reading.inputs:
        return replace(
            layout, columns=shared, input_shape=earlier.input_shape, axes=earlier.axes
        ), ()
    columns, notes = align_with_weights(grid, layout.columns, theirs, bool(reading.inputs))
    if len(columns) == len(theirs):
        layout = replace(layout, input_shape=earlier.input_shape, axes=earlier.axes)
    return replace(layout, columns=columns), notes


def _find_splits(grid: Grid, selection: Selection) -> set[int]:
    """Return the columns that may be splits, which are no inputs even after `--split none`."""
    columns = [
        c for c in list_edges(selection.columns, MOST_COLUMNS_JUDGED) if c not in selection.named
    ]
    return set(groups.find_possible_splits(grid, columns))


def _fit_input_shape(layout: Layout, shape: Sequence[int], listed: bool) -> Layout:
    """Put the columns back into the file's order, since `--input-shape` speaks of that."""
    columns = layout.columns
    beside = [column for column, reason in layout.reasons.items() if reason == BESIDE]
    if len(columns) + len(beside) == math.prod(shape):
        columns = [*columns, *beside]
    return replace(layout, columns=columns if listed else sorted(columns), is_signal=True)


def _follow_format(
    grid: Grid, request: Request, uses: _Uses, format: InputFormat, selection: Selection
) -> list[int]:
    """Return the columns that a model, or the training data, has for its inputs."""
    table, count = grid.table, math.prod(format.shape)
    if table.header and format.columns:
        columns = table.require_columns(format.columns, "the training data had it")
        if others := sorted({*columns} - {*selection.columns} | selection.named - {*columns}):
            raise UserError(
                f"--inputs differs from the model's columns in {grid.name_columns(others)}; "
                "leave it out, since the model knows them"
            )
        return columns
    free = [column for column in selection.columns if column not in uses.taken]
    if table.header:
        columns = [c for c in free if not grid.holds_words(c) and not is_id(grid, c)]
        if len(columns) == count:
            return columns
        return choose_layout(grid, selection, uses.targets, uses.taken).columns
    if format.skipped_columns and (uses.targets or table.width != count):
        width = count + len(format.skipped_columns) + len(format.target_columns)
        if table.width != width and not format.lengths and not request.labels_apart:
            raise UserError(
                f"{grid.path} has {table.width} columns and no header; give the {width} columns of "
                f"the training table, or to predict just its {count} inputs"
            )
        return [column for column in free if column + 1 not in format.skipped_columns]
    return free


def _read_pictures(grid: Grid, request: Request, uses: _Uses) -> RawDataset:
    from densenet_jax.data.readers.pictures.stream import read_pictures  # Imports Pillow.

    assert uses.picture is not None
    names = grid.read_text(uses.picture)
    if "" in names:
        line = grid.lines[names.index("")]
        raise UserError(f"{grid.path}, row {line} names no picture; add one or remove the row")
    paths, folder = locate_pictures(grid.table, names, request)
    if request.chooses_format:
        _check_independence(grid, request, uses, None)
    examples = Examples(str(grid.path), np.array(paths, object), np.empty(0))
    splits = _make_splits(grid, request, uses, examples)
    raw = read_pictures(splits, request)
    raw = replace(raw, files=tuple(paths), obeys=raw.obeys | {"picture_dir"})
    if request.chooses_format:
        name = grid.names[uses.picture]
        raw = replace(raw, format=replace(raw.format, picture_column=name, picture_dir=folder))
    if folder and request.reading.picture_dir is None:
        raw = raw.add_note(f"the pictures of {grid.path} are in {grid.path.parent / folder}")
    if uses.group is not None:
        return raw
    name_at = {line: x.replace("\\", "/") for line, x in zip(grid.lines, names, strict=True)}
    by_split = {role: [name_at[line] for line in part.rows or ()] for role, part in splits.items()}
    return group_by_names(raw, by_split, request)


def _make_splits(
    grid: Grid, request: Request, uses: _Uses, examples: Examples
) -> dict[str, Examples]:
    """Give all rows their labels and groups, and share them out as any split column says."""
    cells = [cell for row in zip(*map(grid.read_text, uses.targets), strict=True) for cell in row]
    labels = stack_labels(cells, grid.path, grid.lines)
    ids = None if uses.group is None else groups.read_groups(grid, uses.group, uses.group_pattern)
    roles = {} if uses.split is None else groups.read_split(grid, uses.split)
    if uses.split is not None and "train" not in roles and request.chooses_format:
        raise UserError(
            f"{grid.path}: no row says train in column {grid.names[uses.split]!r}; mark some, or "
            "give --split none"
        )
    if "train" not in roles or len(roles) == 1:
        return {"train": replace(examples, labels=labels, rows=grid.lines, groups=ids)}
    return {
        role: Examples(
            examples.origin if role == "train" else f"{examples.origin} ({role} rows)",
            examples.inputs[rows],
            labels[rows],
            rows=[grid.lines[row] for row in rows],
            groups=None if ids is None else ids[rows],
        )
        for role, rows in roles.items()
    }


def _describe(raw: RawDataset, grid: Grid, request: Request, uses: _Uses) -> RawDataset:
    """Record the columns' uses in the format, and tell the user of them."""
    table, path, reading = grid.table, grid.path, request.reading
    targets = tuple(grid.names[column] for column in uses.targets)
    format = replace(raw.format, target_columns=targets)
    notes = [f"{path}: skipped {table.title_lines} title line(s)"] if table.title_lines else []
    if targets and not table.header and targets != request.usual_target:
        notes.append(f"{path} has no header; the target is column {', '.join(targets)}")
    notes += raw.notes
    group = split = ""
    if uses.split is not None:
        split = grid.names[uses.split]
        sizes = ", ".join(f"{len(part.labels):,} {role}" for role, part in raw.splits.items())
        notes.append(f"{path}: column {split!r} splits the rows: {sizes} (see --split)")
    if uses.group is not None:
        group = grid.names[uses.group] + f":{uses.group_pattern}" * bool(uses.group_pattern)
        count = len({x for part in raw.splits.values() for x in np.asarray(part.groups).tolist()})
        effect = (
            f"and each of its {count:,} groups stays on one side of every split that is made"
            if count < len(grid)
            else "but no value of it repeats, so it keeps no rows together"
        )
        notes.append(f"{path}: the rows are grouped by '{group}', {effect} (see --group)")
    if request.chooses_format:
        group = group or (format.group_column if uses.picture is not None else reading.group or "")
        format = replace(format, group_column=group, split_column=split or reading.split or "")
    taken = uses.taken
    unused = [column for column in range(table.width) if column not in taken]
    if unused := [
        c for c in unused if grid.names[c] or c in uses.reasons or any(grid.read_text(c))
    ]:
        notes.append(f"{path}: columns not used: {_list_unused(grid, unused, uses.reasons)}")
    return replace(
        raw,
        format=format,
        target_names=targets if table.header else (),
        notes=tuple(notes),
        obeys=raw.obeys | {"inputs", "group", "split"},
    )


def _list_unused(grid: Grid, columns: list[int], reasons: dict[int, str]) -> str:
    """List unused columns. Those of numbers come first, each with the reason."""
    shown = [column for column in columns if column in reasons][:MOST_NAMED]
    others = [grid.names[c] or f"unnamed column {c + 1}" for c in columns if c not in shown]
    parts = [f"{grid.names[column]!r} ({reasons[column]})" for column in shown]
    parts += [list_names(others, MOST_NAMED)] if others else []
    return ", ".join(parts) + "; naming a column in --inputs makes it an input" * bool(shown)
