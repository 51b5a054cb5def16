"""All of a model but its arrays, as JSON."""

import dataclasses
import json
import math
import types
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from densenet_jax.architectures import Architecture, DenseNetArchitecture, WideResNetArchitecture
from densenet_jax.data.description import DataDescription, InputFormat, Normalization
from densenet_jax.errors import UserError
from densenet_jax.tasks import TASKS, Regression
from densenet_jax.weights.weights import Weights

VERSION = 1
MAX_INPUT_VALUES = 1 << 28
MAX_SHORT_SIDE = 1 << 13
_ARCHITECTURES: dict[str, type[Architecture]] = {
    "densenet": DenseNetArchitecture,
    "wide-resnet": WideResNetArchitecture,
}


def describe(weights: Weights) -> str:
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
    return json.dumps(description, default=lambda numpy_scalar: numpy_scalar.item())


def parse_description(text: str, source: str) -> Weights:
    """The model that `describe` wrote, still without variables."""
    try:
        fields = json.loads(text)
        version = typed(int, fields["version"])
        weights = None if version > VERSION else _weights(fields)
    except KeyError as error:
        raise UserError(f"the description in {source} is damaged: it lacks {error}") from error
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise UserError(f"the description in {source} is damaged: {error}") from error
    if weights is None:
        raise UserError(
            f"{source} has format version {version}, and this release reads up to {VERSION}: "
            "upgrade densenet-jax"
        )
    return weights


def typed(annotation: Any, value: Any) -> Any:
    """A parsed JSON `value` as the annotated type, or a TypeError if it is not one."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):  # Only ever `X | None`.
        return None if value is None else typed(arguments[0], value)
    if origin is tuple and isinstance(value, list):
        return tuple(typed(arguments[0], item) for item in value)
    if origin is Literal and value in arguments:
        return value
    if dataclasses.is_dataclass(annotation) and isinstance(value, dict):
        hints, kind = get_type_hints(annotation), annotation
        if unknown := value.keys() - {field.name for field in dataclasses.fields(annotation)}:
            raise TypeError(f"the setting {min(unknown)!r:.40} is unknown")
        assert isinstance(kind, type)
        return kind(**{name: typed(hints[name], item) for name, item in value.items()})
    if annotation is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if annotation is not float and type(value) is annotation:
        return value
    expected = " or ".join(arguments) if origin is Literal else annotation.__name__
    raise TypeError(f"{value!r:.40} stands where {expected} belongs")


def check_consistent(weights: Weights) -> None:
    """Raise a ValueError if the parts of a description contradict each other or sense."""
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
    if isinstance(task, Regression):
        _check_scaling(task, len(task.names), "target")


def _weights(fields: dict[str, Any]) -> Weights:
    weights = Weights(
        architecture=_of_kind(_ARCHITECTURES, fields["architecture"]),
        variables={},
        data=DataDescription(
            format=typed(InputFormat, fields["format"]),
            task=_of_kind(TASKS, fields["task"]),
            normalization=typed(Normalization | None, fields["normalization"]),
            names_known=typed(bool, fields["names_known"]),
        ),
    )
    check_consistent(weights)
    return weights


def _of_kind(kinds: dict[str, Any], value: Any) -> Any:
    fields = dict(typed(dict, value))
    if (kind := fields.pop("kind")) not in kinds:
        raise ValueError(f"{kind!r:.40} is not one of {', '.join(kinds)}")
    return typed(kinds[kind], fields)


def _check_scaling(scaling: Normalization | Regression, count: int, unit: str) -> None:
    if not {len(scaling.mean), len(scaling.std)} <= {1, count} or min(scaling.std) <= 0:
        raise ValueError(f"each {unit} needs one mean and one standard deviation above 0")
