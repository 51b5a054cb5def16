"""Checking the arrays of a weights file, and making a model's variables of them."""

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
class TensorLayout:
    """How a format stores variables."""

    key: Callable[[str, str, str], str]  # From a collection, layer and name to the file's key.
    outputs_first: bool = False  # Whether kernels are [outputs, inputs, *window].

    def order_axes(self, rank: int) -> tuple[int, ...]:
        """Tell in which order the format stores the axes of a variable.

        Args:
            rank: The variable's number of axes.

        Returns:
            The permutation that takes our array to the format's.
        """
        if self.outputs_first and rank > 1:
            return (rank - 1, rank - 2, *range(rank - 2))
        return tuple(range(rank))

    def to_arrays(self, variables: Variables) -> dict[str, np.ndarray]:
        """Convert variables to the format.

        Args:
            variables: A network's variables.

        Returns:
            float32 arrays under the format's keys.
        """
        return {
            self.key(*path): np.ascontiguousarray(
                np.asarray(value, np.float32).transpose(self.order_axes(value.ndim))
            )
            for path, value in _walk_variables(variables)
        }


def assemble_weights(
    model: Weights, arrays: Mapping[str, np.ndarray], layout: TensorLayout, source: str
) -> Weights:
    """Fill a model with the arrays of a file.

    Args:
        model: The architecture and the description of the data, without variables.
        arrays: The file's arrays, which must be exactly those that the model needs.
        layout: How the file names and orders them.
        source: What messages call the file.

    Returns:
        The model with its variables.
    """
    _check_plausible(model, arrays, source)
    shapes = variable_shapes(
        model.architecture, model.data.format.shape, len(model.data.task.names)
    )
    variables: Variables = {}
    unused = set(arrays)
    for (collection, layer, name), wanted in _walk_variables(shapes):
        key, axes = layout.key(collection, layer, name), layout.order_axes(wanted.ndim)
        value = take_array(arrays, key, tuple(wanted.shape[axis] for axis in axes), source)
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


def require_array(arrays: Mapping[str, np.ndarray], key: str, rank: int, source: str) -> np.ndarray:
    """Get an array of which only the number of axes is known, or refuse the file.

    Args:
        arrays: The file's arrays.
        key: The name of the array.
        rank: The number of axes that it must have.
        source: What messages call the file.

    Returns:
        The array, which is not empty.
    """
    if key not in arrays:
        raise UserError(f"{source} lacks the tensor {key}: give the whole model's weights")
    if (array := arrays[key]).ndim != rank or not array.size:
        raise UserError(
            f"{source} does not fit together: {key} has shape {array.shape}, "
            f"where a {rank}-dimensional tensor belongs"
        )
    return array


def take_array(arrays: Mapping[str, np.ndarray], key: str, shape: Shape, source: str) -> np.ndarray:
    """Get an array of finite numbers and a known shape, or refuse the file.

    Args:
        arrays: The file's arrays.
        key: The name of the array.
        shape: The shape that it must have.
        source: What messages call the file.

    Returns:
        The array as float32.
    """
    array = require_array(arrays, key, len(shape), source)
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


def _walk_variables(variables: Variables) -> Iterator[tuple[tuple[str, str, str], np.ndarray]]:
    for collection, layers in variables.items():
        for layer, values in layers.items():
            for name, value in values.items():
                yield (collection, layer, name), value


def _check_plausible(model: Weights, arrays: Mapping[str, np.ndarray], source: str) -> None:
    """Refuse a description far larger than the file, before any time is spent on building it."""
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
