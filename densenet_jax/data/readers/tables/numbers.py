"""Turning a table's input columns into an array: a row, channels, a picture or a series."""

import math
from dataclasses import replace

import numpy as np

from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset, Request
from densenet_jax.data.readers.arrays import (
    convert_values,
    fold_rows,
    infer_format,
    move_channels_last,
)
from densenet_jax.data.readers.series import SeriesBuffer, strip_padding
from densenet_jax.data.readers.tables.grid import Grid
from densenet_jax.data.readers.tables.inputs import Layout
from densenet_jax.data.readers.tables.names import PIXEL_STEM, make_stem
from densenet_jax.data.readers.tables.targets import UCR_NAME
from densenet_jax.errors import UserError

SMALLEST_SIDE = 8


def read_numbers(grid: Grid, layout: Layout, request: Request) -> RawDataset:
    """Read the inputs of a table of numbers, and refuse any bad cell among them.

    Args:
        grid: The table.
        layout: Its input columns.
        request: How to read them.

    Returns:
        All rows as the split "train", without labels.
    """
    reading, format = request.reading, None if request.chooses_format else request.format
    shape, axes = reading.input_shape, reading.axes
    if not shape and not axes:
        known = format or layout
        shape, axes = known.input_shape, known.axes
    may_be_padded = UCR_NAME.fullmatch(grid.path.stem) or reading.lengths
    if not grid.table.header and not shape and (may_be_padded or (format and format.lengths)):
        return _read_series(grid, layout.columns, replace(request, format=format))
    grid.refuse_bad_cells(layout.columns)
    rows, origin = grid.read_block(layout.columns), str(grid.path)
    if shape:
        folded = replace(request, format=format, reading=replace(reading, axes=axes))
        inputs = move_channels_last(fold_rows(rows, shape, origin), origin, folded)
    elif reading.axes not in (None, "L"):
        raise UserError(f"--axes {axes} needs --input-shape, to fold the rows of {origin}")
    else:
        inputs = rows[..., None]
    if format and inputs.shape[1:] != format.shape:
        raise _describe_mismatch(grid, len(layout.columns), format)
    if inputs.ndim > 3 and _are_bytes(rows):
        inputs = inputs.astype(np.uint8)
    inputs = np.ascontiguousarray(convert_values(inputs, origin))
    notes = () if format else (_describe_inputs(grid, layout, inputs, bool(shape)),)
    if format is None:
        pixels = inputs.ndim > 3 and infer_format(inputs, request).pixels
        format = InputFormat(inputs.shape[1:], pixels=pixels, axes=axes, input_shape=shape)
    examples = Examples(origin, inputs, np.empty(0))
    obeys = frozenset({"axes", "input_shape"})
    return RawDataset({"train": examples}, format, notes=notes, obeys=obeys)


def _read_series(grid: Grid, columns: list[int], request: Request) -> RawDataset:
    """Read rows whose series may end early. The UCR archive pads those with NaN."""
    buffer = SeriesBuffer(grid.path, [grid.names[column] for column in columns])
    block = grid.read_block(columns)
    if np.isfinite(block).all():
        grid.refuse_bad_cells(columns)
        for line, values in zip(grid.lines, block, strict=True):
            buffer.add(line, [values.tolist()])
    else:
        ends_early = request.reading.lengths or (request.format and request.format.lengths)
        for line, cells in grid.table.read_full_rows():
            own = [cells[column] for column in columns]
            while ends_early and len(own) > 1 and not own[-1]:
                own.pop()
            buffer.add(line, [strip_padding(own)])
    inputs, format, notes = buffer.stack(request)
    examples = Examples(str(grid.path), inputs, np.empty(0))
    return RawDataset({"train": examples}, format, notes=notes, series=True)


def _describe_mismatch(grid: Grid, count: int, format: InputFormat) -> UserError:
    if count == math.prod(format.shape):
        return UserError(
            f"{grid.path} holds rows, but inputs of shape {format.shape} are needed; fold them "
            "with --input-shape and --axes"
        )
    return UserError(
        f"{grid.path}, row {grid.lines[0]} has {count} input values, not "
        f"{math.prod(format.shape)}; give the model's columns, or pick them with --inputs"
    )


def _are_bytes(rows: np.ndarray) -> bool:
    """Tell whether values are whole, and span most of 0 to 255."""
    return bool(rows.min() >= 0 and 127 < rows.max() <= 255 and (np.floor(rows) == rows).all())


def _describe_inputs(grid: Grid, layout: Layout, inputs: np.ndarray, is_folded: bool) -> str:
    """Say which columns were read and how, and offer to fold those that may be a picture's."""
    columns, count = layout.columns, len(layout.columns)
    first, last = grid.names[columns[0]], grid.names[columns[-1]]
    if not layout.is_signal and not is_folded:
        note = f"{grid.path}: the inputs are {grid.name_columns(columns)}"
    else:
        note = f"{grid.path}: the inputs are the {count:,} columns from {first!r} to {last!r}"
    if is_folded and inputs.ndim == 3:
        return f"{note}, as {inputs.shape[2]} channel(s) of {inputs.shape[1]:,} steps"
    if is_folded:
        return f"{note}, folded into {'x'.join(map(str, inputs.shape[1:]))}"
    is_named = PIXEL_STEM.fullmatch(make_stem(first))
    if not is_named and not (inputs.min() >= 0 and inputs.max() <= 255 and (inputs == 0).any()):
        return note
    grey, colour = math.isqrt(count), math.isqrt(count // 3)
    if grey**2 == count and grey >= SMALLEST_SIDE:
        offer = f"--input-shape {grey},{grey} --axes HW"
    elif 3 * colour**2 == count and colour >= SMALLEST_SIDE:
        offer = f"--input-shape {colour},{colour},3 --axes HWC (or 3,{colour},{colour} with CHW)"
    else:
        offer = "--input-shape HEIGHT,WIDTH --axes HW" * bool(is_named)
    return f"{note}; if each row is a picture, give {offer}" if offer else note
