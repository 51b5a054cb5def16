"""The JSON description in a weights file, which holds all of a model but its arrays."""

import dataclasses
import json
import math
import operator
from functools import reduce
from typing import Any, TypeVar, get_type_hints

import msgspec

from densenet_jax.architectures import Architecture, DenseNetArchitecture, WideResNetArchitecture
from densenet_jax.data.description import DataDescription, Extent, InputFormat, Normalization
from densenet_jax.errors import UserError
from densenet_jax.tasks import TASKS, Classification, MultiLabel, Regression
from densenet_jax.text import printable
from densenet_jax.weights.weights import Weights

T = TypeVar("T")

VERSION = 2
MAX_INPUT_VALUES = 1 << 28
MAX_SHORT_SIDE = 1 << 13
_ARCHITECTURES: dict[str, type[Architecture]] = {
    "densenet": DenseNetArchitecture,
    "wide-resnet": WideResNetArchitecture,
}


def describe(weights: Weights) -> str:
    """Write down all of a model but its variables.

    Args:
        weights: The model.

    Returns:
        One JSON object, as docs/weights.md specifies it.
    """
    architecture, normalization = weights.architecture, weights.data.normalization
    family = next(name for name, kind in _ARCHITECTURES.items() if isinstance(architecture, kind))
    description = {
        "version": VERSION,
        "architecture": {"kind": family, **dataclasses.asdict(architecture)},
        "task": {"kind": weights.data.task.kind, **dataclasses.asdict(weights.data.task)},
        "format": dataclasses.asdict(weights.data.format),
        "normalization": normalization and dataclasses.asdict(normalization),
        "names_known": weights.data.names_known,
    }
    for name in "input_extent", "target_extent":
        if extent := getattr(weights.data, name):
            description[name] = dataclasses.asdict(extent)
    return json.dumps(description, default=lambda numpy_scalar: numpy_scalar.item())


def parse_description(text: str, source: str) -> Weights:
    """Read what `describe` wrote, or refuse it in one line.

    Args:
        text: The JSON object.
        source: What messages call the file.

    Returns:
        The model, still without variables.
    """
    try:
        version = parse_json(text, _Versioned).version
        weights = None if version > VERSION else _build_weights(parse_json(text, _Description))
    except (ValueError, OverflowError, RecursionError) as error:
        cause = printable(f"{error!s:.200}")
        raise UserError(f"the description in {source} is damaged: {cause}") from error
    if weights is None:
        raise UserError(
            f"{source} has format version {version}, and this release reads up to {VERSION}: "
            "upgrade densenet-jax"
        )
    return weights


def parse_json(text: str | bytes, schema: type[T]) -> T:
    """Parse JSON, and raise a ValueError if it does not fit a schema or a number is not finite.

    Args:
        text: The JSON.
        schema: A type that msgspec can check.

    Returns:
        The value as that type.
    """
    # msgspec's own parser would refuse the lone surrogates that Python uses for the bytes of a
    # file's name that are not UTF-8, and a class may be named after such a folder.
    fields = json.loads(text, parse_float=_parse_finite, parse_constant=_parse_finite)
    try:
        return msgspec.convert(fields, schema)
    except msgspec.ValidationError as error:  # In msgspec 0.19 this is no ValueError.
        raise ValueError(error) from error


def check_consistent(weights: Weights) -> None:
    """Raise a ValueError if the parts of a description are absurd or contradict each other.

    Args:
        weights: The model, whose variables are not looked at.
    """
    shape, task = weights.data.format.shape, weights.data.task
    weights.architecture.check_input(shape)
    if math.prod(shape) > MAX_INPUT_VALUES:
        raise ValueError(f"an input of shape {shape} has more than {MAX_INPUT_VALUES:,} values")
    if (side := weights.data.format.short_side) is not None and not 0 < side <= MAX_SHORT_SIDE:
        raise ValueError(f"a picture's short side must be 1 to {MAX_SHORT_SIDE}, not {side}")
    if not task.names:
        raise ValueError("the model has no outputs")
    if weights.data.normalization and weights.data.normalization.by_column:
        if shape[1:] != (1,):
            raise ValueError(f"an input of shape {shape} has no columns to standardise")
        _check_scaling(weights.data.normalization, shape[0], "input column")
    elif weights.data.normalization:
        _check_scaling(weights.data.normalization, shape[-1], "input channel")
    if extent := weights.data.input_extent:
        _check_extent(extent, math.prod(shape) if extent.by_column else shape[-1])
    if extent := weights.data.target_extent:
        _check_extent(extent, len(task.names))
    if isinstance(task, Regression):
        _check_scaling(task, len(task.names), "target")
    if isinstance(task, Classification | MultiLabel):
        task.check_thresholds()


def _check_scaling(scaling: Normalization | Regression, count: int, unit: str) -> None:
    if not {len(scaling.mean), len(scaling.std)} <= {1, count} or min(scaling.std) <= 0:
        raise ValueError(f"each {unit} needs one mean and one standard deviation above 0")


def _check_extent(extent: Extent, count: int) -> None:
    parts = extent.low, extent.high, extent.limit, extent.smallest, extent.small
    if {len(part) for part in parts} not in ({1}, {count}):
        raise ValueError(f"each list of an extent needs 1 or {count} numbers")


def _parse_finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _make_schema(kind: type, tag: str | None = None) -> Any:
    """Mirror a dataclass as a Struct, because only a Struct can refuse unknown fields."""
    hints = get_type_hints(kind)
    fields = [
        (field.name, hints[field.name])
        if field.default is dataclasses.MISSING
        else (field.name, hints[field.name], field.default)
        for field in dataclasses.fields(kind)
    ]
    return msgspec.defstruct(
        kind.__name__,
        fields,
        namespace={"build": lambda self: kind(**msgspec.structs.asdict(self))},
        tag=tag,
        tag_field=tag and "kind",
        kw_only=True,
        forbid_unknown_fields=True,
    )


def _make_union(kinds: dict[str, Any]) -> Any:
    """Make a schema whose field `kind` says which of the dataclasses `kinds` it holds."""
    return reduce(operator.or_, (_make_schema(kind, tag) for tag, kind in kinds.items()))


class _Versioned(msgspec.Struct):
    """The one field that a description of any version has."""

    version: int


_Description = msgspec.defstruct(
    "Description",
    [
        ("version", int),
        ("architecture", _make_union(_ARCHITECTURES)),
        ("task", _make_union(TASKS)),
        ("format", _make_schema(InputFormat)),
        ("normalization", _make_schema(Normalization) | None),
        ("names_known", bool),
        ("input_extent", _make_schema(Extent) | None, None),
        ("target_extent", _make_schema(Extent) | None, None),
    ],
    forbid_unknown_fields=True,
)


def _build_weights(fields: Any) -> Weights:
    """Make a model without variables from a parsed `_Description`."""
    data = DataDescription(
        format=fields.format.build(),
        task=fields.task.build(),
        normalization=fields.normalization and fields.normalization.build(),
        names_known=fields.names_known,
        input_extent=fields.input_extent and fields.input_extent.build(),
        target_extent=fields.target_extent and fields.target_extent.build(),
    )
    weights = Weights(fields.architecture.build(), {}, data)
    check_consistent(weights)
    return weights
