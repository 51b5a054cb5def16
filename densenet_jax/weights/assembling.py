"""Filling a described model with a file's arrays, each of which is checked first."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from densenet_jax.errors import UserError
from densenet_jax.nn.initialization import Shape
from densenet_jax.nn.network import Variables
from densenet_jax.nn.outline import outline
from densenet_jax.nn.variables import variable_shapes
from densenet_jax.weights.weights import Weights

_LARGEST_LIKELY_TENSOR = 1 << 24


@dataclass(frozen=True)
class Layout:
    """How a format stores variables."""

    key: Callable[[str, str, str], str]  # Of a variable's collection, layer and name.
    outputs_first: bool = False  # Whether kernels are [outputs, inputs, *window].

    def axes(self, rank: int) -> tuple[int, ...]:
        """Our axes, in the order that the format stores them."""
        if self.outputs_first and rank > 1:
            return (rank - 1, rank - 2, *range(rank - 2))
        return tuple(range(rank))

    def arrays(self, variables: Variables) -> dict[str, np.ndarray]:
        """The arrays that stand for `variables` in a file."""
        return {
            self.key(*path): np.ascontiguousarray(
                np.asarray(value, np.float32).transpose(self.axes(value.ndim))
            )
            for path, value in _leaves(variables)
        }


def assemble_weights(
    model: Weights, arrays: Mapping[str, np.ndarray], layout: Layout, source: str
) -> Weights:
    """`model` with variables from `arrays`, which must be exactly the ones it needs."""
    _check_plausible(model, arrays, source)
    shapes = variable_shapes(
        model.architecture, model.data.format.shape, len(model.data.task.names)
    )
    variables: Variables = {}
    unused = set(arrays)
    for (collection, layer, name), wanted in _leaves(shapes):
        key, axes = layout.key(collection, layer, name), layout.axes(wanted.ndim)
        value = checked(arrays, key, tuple(wanted.shape[axis] for axis in axes), source)
        if name == "var" and value.min() < 0:
            raise UserError(f"{source} is damaged: the variance {key} is negative")
        value = np.ascontiguousarray(value.transpose(np.argsort(axes)))
        variables.setdefault(collection, {}).setdefault(layer, {})[name] = value
        unused.remove(key)
    if unused:
        raise UserError(
            f"{source} holds the tensor {min(unused)!r:.80}, "
            f"which has no place in a {model.architecture}"
        )
    return dataclasses.replace(model, variables=variables)


def required(arrays: Mapping[str, np.ndarray], key: str, rank: int, source: str) -> np.ndarray:
    """An array whose shape is not known yet, beyond its number of axes."""
    if key not in arrays:
        raise UserError(f"{source} lacks the tensor {key}: give the whole model's weights")
    if (array := arrays[key]).ndim != rank or not array.size:
        raise UserError(
            f"{source} does not fit together: {key} has shape {array.shape}, "
            f"where a {rank}-dimensional tensor belongs"
        )
    return array


def checked(arrays: Mapping[str, np.ndarray], key: str, shape: Shape, source: str) -> np.ndarray:
    """A finite float32 array of this shape."""
    array = required(arrays, key, len(shape), source)
    if array.shape != shape:
        raise UserError(
            f"{source} does not fit together: {key} has shape {array.shape}, not {shape}"
        )
    if array.dtype.kind != "f":
        raise UserError(f"{source} holds {key} as {array.dtype}, not as floating-point numbers")
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    if not np.isfinite(array).all():
        raise UserError(f"{source} holds NaN or infinity in {key}: use an earlier or a fresh copy")
    return array


def _leaves(variables: Variables) -> Iterator[tuple[tuple[str, str, str], np.ndarray]]:
    for collection, layers in variables.items():
        for layer, values in layers.items():
            for name, value in values.items():
                yield (collection, layer, name), value


def _check_plausible(model: Weights, arrays: Mapping[str, np.ndarray], source: str) -> None:
    """A description that the file cannot come near is damaged, whichever tensor is missed first."""
    design = model.architecture
    stages = outline(design, model.data.format.shape, len(model.data.task.names))
    values = sum(array.size for array in arrays.values())
    if (
        design.depth + len(design.head_units) > len(arrays)
        or sum(stage.parameters for stage in stages) > _LARGEST_LIKELY_TENSOR + 2 * values
    ):
        raise UserError(
            f"{source} describes a {design!s:.80}, far larger than its {len(arrays)} tensors: "
            "give the whole model's weights"
        )
