"""Fitting a Dataset that was read by itself to training data or a model, which was read before."""

from dataclasses import replace

import numpy as np

from densenet_jax.data.columns import have_same_names, normalize_name
from densenet_jax.data.dataset import Dataset, Split
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import list_names
from densenet_jax.errors import UserError
from densenet_jax.tasks import Task

ADVICE = "give its path in place of the Dataset, or read both alike"


def align_dataset(given: Dataset, format: InputFormat, task: Task) -> Dataset:
    """Match a data set's columns to another's by name, and refuse it if it was read otherwise.

    Args:
        given: Validation or test data.
        format: The format of the training data.
        task: Its task.

    Returns:
        The data set, with its columns and channels in the order of `format`.
    """
    _require_same_reading(given, format)
    _require_same_targets(given, format, task)
    for field, axis in ("columns", 1), ("channel_columns", 2):
        own, wanted = getattr(given.format, field), getattr(format, field)
        numbered = field == "channel_columns" and any("".join(x).isdigit() for x in (own, wanted))
        if own and wanted and own != wanted and not numbered:
            given = _select_columns(given, field, wanted, axis)
    return given


def align_columns(given: Dataset, format: InputFormat) -> Dataset:
    """Give training data the order and spelling that loaded weights have for the same columns.

    Args:
        given: The training data.
        format: The weights' format.

    Returns:
        The data set, which is unchanged if its columns are others.
    """
    own, wanted = given.format.columns, format.columns
    if own == wanted or not have_same_names(own, wanted):
        return given
    return _select_columns(given, "columns", wanted, 1)


def _require_same_reading(given: Dataset, format: InputFormat) -> None:
    own = given.format
    differing = []
    # Two arrays may well differ in their axes, but the same columns must be folded alike.
    if own.columns and format.columns and own.axes != format.axes:
        differing.append("axes")
    if own.stretch != format.stretch and own.lengths:
        differing.append("lengths")
    if own.full_depth and format.full_depth:
        fields = ("crop", "short_side", "white_level", "alpha", "pages")
        differing += [name for name in fields if getattr(own, name) != getattr(format, name)]
    if differing:
        raise UserError(
            f"{given.name} was not read as the training data was, since they differ in "
            f"{differing[0].replace('_', ' ')}; {ADVICE}"
        )


def _require_same_targets(given: Dataset, format: InputFormat, task: Task) -> None:
    """Refuse target columns of other names. Classes are matched by their own names instead."""
    own, wanted = given.task.names, task.names
    named = own == given.format.target_columns and wanted == format.target_columns
    if named and sorted(map(normalize_name, own)) != sorted(map(normalize_name, wanted)):
        raise UserError(
            f"{given.name} has the targets {list_names(own)}, and the training data has "
            f"{list_names(wanted)}; load it with that target"
        )


def _select_columns(given: Dataset, field: str, wanted: tuple[str, ...], axis: int) -> Dataset:
    """Return `given` with the `wanted` columns along an axis of its inputs. `field` names them."""
    own = getattr(given.format, field)
    places = {normalize_name(name): place for place, name in enumerate(own)}
    places |= {name: place for place, name in enumerate(own)}
    order = [places.get(name, places.get(normalize_name(name), -1)) for name in wanted]
    if missing := [name for name, place in zip(wanted, order, strict=True) if place < 0]:
        raise UserError(
            f"{given.name} has other columns than the training data: it lacks "
            f"{list_names(missing)}; rename its columns, or give its path in place of the Dataset"
        )
    shape = list(given.format.shape)
    if order == list(range(len(own))):
        return replace(given, format=replace(given.format, **{field: wanted}))  # type: ignore[arg-type]
    if len(shape) != 2 or shape[axis - 1] != len(own):
        raise UserError(f"{given.name} was folded with its columns in another order; {ADVICE}")
    shape[axis - 1] = len(wanted)

    def select(split: Split) -> Split:
        return replace(split, inputs=np.take(np.asarray(split.inputs), order, axis))

    return replace(
        given,
        format=replace(given.format, shape=tuple(shape), **{field: wanted}),  # type: ignore[arg-type]
        train=select(given.train),
        validation=given.validation and select(given.validation),
        test=given.test and select(given.test),
    )
