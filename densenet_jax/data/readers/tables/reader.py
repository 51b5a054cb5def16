"""Tables with one example a row: numbers (CSV, TSV, UCR text), or lists of picture files."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from densenet_jax.data.columns import normalize_name
from densenet_jax.data.examples import Examples, RawDataset, Request, is_picture, list_names
from densenet_jax.data.readers.cells import SAMPLE_ROWS, Table, read_table, stack_labels
from densenet_jax.data.readers.series import SeriesBuffer, strip_padding
from densenet_jax.data.targets import MISSING, parse_number
from densenet_jax.errors import UserError
from densenet_jax.files.paths import locate

TARGET_NAMES = ("label", "class", "target")
# Columns with these names are no inputs. A row number would give away the class in a sorted table.
IDENTIFIER = re.compile(r"|index|unnamed: 0|(.*[ _])?id")
WORD_OR_DATE = re.compile(r"[^\W\d]|\d+([-/.])\d+\1\d\d+($|[ T])|\d+[- ][^\W\d]{3,}[- ]\d\d")
UCR_NAME = re.compile(r".*_(TRAIN|TEST)")


def read_tabular(path: Path, request: Request) -> RawDataset:
    """Read a table, and decide which of its columns are inputs and which are targets.

    Args:
        path: The file.
        request: How to read it.

    Returns:
        Its rows, as the split "train".
    """
    columns = request.format.columns if request.format else ()
    table = read_table(path, (*TARGET_NAMES, *request.target, *request.usual_target, *columns))
    sample = [cells for _, cells in islice(table.read_full_rows(), SAMPLE_ROWS)]
    files = [column for column, cell in enumerate(sample[0]) if is_picture(cell)]
    targets = _choose_targets(table, request, sample, files)
    target_columns = tuple(table.names[column] for column in targets)
    group = _choose_group(table, request)
    if files:
        raw = _read_picture_list(table, request, files, targets)
    else:
        raw = _read_signals(
            table, request, _choose_inputs(table, request, sample, targets + group), targets
        )
    raw = _add_groups(raw, table, group)
    notes = [f"{path}: skipped {table.title_lines} title line(s)"] if table.title_lines else []
    if targets and not table.header and target_columns != request.usual_target:
        notes.append(f"{path} has no header; the target is column {', '.join(target_columns)}")
    return replace(
        raw,
        format=replace(raw.format, target_columns=target_columns),
        target_names=target_columns if table.header else (),
        notes=(*notes, *raw.notes),
    )


def _choose_group(table: Table, request: Request) -> list[int]:
    said = request.reading.group
    if said:
        return [] if said == "none" else _require_columns(table, [said], "check --group")
    usual = ("patient_id", "patient id", "subject_id", "lesion_id")
    return [column for column in _find_columns(table, usual) if column is not None][:1]


def _add_groups(raw: RawDataset, table: Table, group: list[int]) -> RawDataset:
    if not group:
        return raw
    groups = np.array([cells[group[0]] for _, cells in table.read_full_rows()])
    return replace(
        raw,
        splits={"train": replace(raw.splits["train"], groups=groups)},
        format=replace(raw.format, group_column=table.names[group[0]]),
        obeys=raw.obeys | {"group"},
    )


def _find_columns(table: Table, wanted: Sequence[str]) -> list[int | None]:
    """Return the position of each wanted name in any letter case, or None where it is missing."""
    if not wanted:
        return []
    exact = {name: column for column, name in enumerate(table.names)}
    alike = {key: column for column, key in enumerate(table.keys)}
    exact_counts, alike_counts = Counter(table.names), Counter(table.keys)
    for name in wanted:
        if (exact_counts[name] or alike_counts[normalize_name(name)]) > 1:
            raise UserError(f"{table.path} has several columns named {name!r}; rename them")
    return [exact.get(name, alike.get(normalize_name(name))) for name in wanted]


def _require_columns(table: Table, wanted: Sequence[str], remedy: str) -> list[int]:
    found = _find_columns(table, wanted)
    if missing := [name for name, column in zip(wanted, found, strict=True) if column is None]:
        raise UserError(
            f"{table.path} has no column {list_names(missing)} "
            f"(it has {list_names(table.names)}); {remedy}"
        )
    return [column for column in found if column is not None]


def _choose_targets(
    table: Table, request: Request, sample: list[list[str]], files: list[int]
) -> list[int]:
    """Return the target columns. `files` are the columns that name pictures.

    The user's choice comes first, then the model's, then a column with a name such as `label`,
    then the first column of a table without a header.
    """
    if request.labels_apart:
        return []
    usual = [column for column in _find_columns(table, request.usual_target) if column is not None]
    if request.target:
        chosen = _require_columns(table, request.target, "check --target")
        return usual if sorted(usual) == sorted(chosen) else chosen  # Keep the model's order.
    if not request.labelled and (files or _has_only_inputs(table, request, sample)):
        return []
    if usual and (len(usual) == len(request.usual_target) or not request.labelled):
        return usual
    if table.header:
        named = [column for column in _find_columns(table, TARGET_NAMES) if column is not None]
        if len(named) == 1 or not request.labelled:
            return named
        raise UserError(
            f"{table.path}: name the target column with --target; "
            f"its {table.width} columns run from {table.header[0]!r} to {table.header[-1]!r}"
        )
    if request.format and request.format.columns:
        raise UserError(
            f"{table.path} has no header, unlike the training table, so its target cannot be "
            "told from its inputs; add the header"
        )
    first = 1 if files == [0] else 0
    if first < table.width and _holds_classes(sample, first):
        return [first]
    raise UserError(
        f"{table.path} has no header and its first column holds no classes; give the target "
        f"column's number with --target (the last is {table.width})"
    )


def _holds_classes(sample: list[list[str]], column: int) -> bool:
    """Tell whether a column holds only words and whole numbers."""
    return all((parse_number(cells[column]) or 0) % 1 == 0 for cells in sample)


def _has_only_inputs(table: Table, request: Request, sample: list[list[str]]) -> bool:
    """Tell whether a table to predict on has neither a header nor a target."""
    if table.header or request.format is None:
        return False
    if request.format.lengths:
        return not _holds_classes(sample, 0)
    return table.width <= request.format.shape[0]


def _choose_inputs(
    table: Table, request: Request, sample: list[list[str]], targets: list[int]
) -> list[int]:
    """Return the input columns: the model's in its order, or else all that hold measurements."""
    if table.header and request.format and request.format.columns:
        inputs = _require_columns(table, request.format.columns, "the training data had it")
        if leaked := [table.header[column] for column in sorted({*targets} & {*inputs})]:
            raise UserError(
                f"{table.path}: {list_names(leaked)} is an input; choose another --target"
            )
        return inputs
    inputs = sorted({*range(table.width)} - {*targets})
    if table.header:
        names = [table.header[column] for column in inputs if _is_input(table, column, sample)]
        inputs = _require_columns(table, names, "rename it")
    if not inputs:
        raise UserError(f"{table.path} has no columns of numbers beside the target")
    return inputs


def _is_input(table: Table, column: int, sample: list[list[str]]) -> bool:
    """Tell a column of measurements, even mistyped ones, from identifiers, remarks and dates."""
    if IDENTIFIER.fullmatch(table.keys[column]):
        return False
    cells = (row[column] for row in sample if row[column].lower() not in MISSING)
    first = next(cells, None)
    return first is None or not (WORD_OR_DATE.match(first) and all(map(WORD_OR_DATE.match, cells)))


def _read_signals(
    table: Table, request: Request, inputs: list[int], targets: list[int]
) -> RawDataset:
    columns = tuple(table.names[column] for column in inputs)
    # The UCR archive pads its shorter series with NaN.
    stretch = request.format and request.format.lengths
    padded = not table.header and (stretch or UCR_NAME.fullmatch(table.path.stem))
    series, labels = SeriesBuffer(table.path, columns), []
    for line, cells in table.read_full_rows():
        values = [cells[column] for column in inputs]
        series.add(line, [strip_padding(values) if padded else values])
        labels += [cells[column] for column in targets]
    lines = series.lines
    array, format, notes = series.stack(request)
    if table.header and not format.columns:  # A model keeps its own spelling of the names.
        format = replace(format, columns=columns)
    used = {*inputs, *targets}
    if unused := [name for column, name in enumerate(table.names) if column not in used]:
        notes = (*notes, f"{table.path}: columns not used: {list_names(unused)}")
    examples = Examples(str(table.path), array, stack_labels(labels, table.path, lines), rows=lines)
    return RawDataset({"train": examples}, format, notes=notes, series=bool(padded))


def _read_picture_list(
    table: Table, request: Request, files: list[int], targets: list[int]
) -> RawDataset:
    from densenet_jax.data.readers.pictures.stream import read_pictures  # Imports Pillow.

    if len(files) > 1:
        names = [table.names[column] for column in files]
        raise UserError(f"{table.path} lists pictures in the columns {list_names(names)}; keep one")
    folder = locate(table.path.parent).path
    paths, labels, lines = [], [], []
    for line, cells in table.read_full_rows():
        if not cells[files[0]]:
            raise UserError(f"{table.path}, row {line} names no picture; add one or remove the row")
        paths.append(str(folder / cells[files[0]].replace("\\", "/")))
        labels += [cells[column] for column in targets]
        lines.append(line)
    examples = Examples(
        str(table.path),
        np.array(paths, object),
        stack_labels(labels, table.path, lines),
        rows=lines,
    )
    return replace(read_pictures({"train": examples}, request), files=tuple(paths))
