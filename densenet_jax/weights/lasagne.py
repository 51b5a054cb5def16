"""The Lasagne recipe's weight files: unnamed arrays, in the order of its layers."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from densenet_jax.architectures import DenseNetArchitecture
from densenet_jax.data.description import DataDescription, InputFormat
from densenet_jax.errors import UserError
from densenet_jax.nn.initialization import Shape
from densenet_jax.tasks import Classification
from densenet_jax.weights.assembling import require_array, take_array
from densenet_jax.weights.folding import LayerArrays, change_epsilon, compute_deviation, renormalize
from densenet_jax.weights.weights import Weights, number_outputs

EPSILON = 1e-4
_CIFAR_SIDE = 32
# A file holds the stem's kernel, then each unit's arrays in one of these orders, then the bias.
_FAST = ("mean", "inv_std", "scale", "shift", "kernel")
_STANDARD = ("shift", "scale", "mean", "inv_std", "kernel")


class _Unit(NamedTuple):
    """A norm layer, and the convolution or dense layer that reads it."""

    norm: str
    reader: str
    inputs: int
    # How many inputs an earlier unit has read. The fast order stores no statistics for them again.
    older_inputs: int
    kernel_shape: Shape  # As the file stores it.


def from_arrays(arrays: Mapping[str, np.ndarray], source: str) -> Weights:
    """Read a file of either of the recipe's formulations.

    Args:
        arrays: The file's content, `arr_0` and onward.
        source: What messages call the file.

    Returns:
        The model, with numbered classes and without input statistics, since the file has neither.
    """
    design, channels, classes = _infer_architecture(arrays, source)
    # The two orders are told apart by the second unit: only in the fast order is its mean shorter
    # than its scale.
    second_unit = {len(require_array(arrays, key, 1, source)) for key in ("arr_6", "arr_8")}
    order = _FAST if len(second_unit) > 1 else _STANDARD
    keys = (f"arr_{number}" for number in itertools.count())

    def take(shape: Shape) -> np.ndarray:
        return take_array(arrays, next(keys), shape, source)

    params = {"stem_conv": {"kernel": _from_theano(take((design.stem_channels, channels, 3, 3)))}}
    statistics: dict[str, LayerArrays] = {}
    mean = var = np.zeros(0, np.float32)
    for unit in _list_units(design, classes):
        older = unit.older_inputs if order is _FAST else 0
        shapes = dict.fromkeys(("mean", "inv_std"), (unit.inputs - older,))
        found = {
            name: take(unit.kernel_shape if name == "kernel" else shapes.get(name, (unit.inputs,)))
            for name in order
        }
        if found["inv_std"].min() < 1e-18:  # The variance must be finite in float32.
            raise UserError(f"{source} is damaged: the inv_std of {unit.norm} is not above 0")
        mean = np.concatenate([mean[:older], found["mean"]])
        var = np.concatenate([var[:older], found["inv_std"].astype(np.float64) ** -2])
        statistics[unit.norm] = {"mean": mean, "var": var}
        params[unit.norm] = {"scale": found["scale"], "shift": found["shift"]}
        params[unit.reader] = {"kernel": _from_theano(found["kernel"])}
    params["head_output"]["bias"] = take((classes,))
    if len(arrays) > (expected := 2 + len(order) * len(statistics)):
        raise UserError(f"{source} holds {len(arrays)} arrays, and its {design} has {expected}")

    side = max(_CIFAR_SIDE, design.smallest_input)
    return Weights(
        architecture=design,
        # The stored inv_std includes the epsilon, so the variances above need an epsilon of 0.
        variables=change_epsilon({"params": params, "batch_stats": statistics}, 0, EPSILON),
        data=DataDescription(
            format=InputFormat((side, side, channels)),
            task=Classification(number_outputs(classes)),
            normalization=None,
            names_known=False,
        ),
    )


def to_arrays(weights: Weights) -> dict[str, np.ndarray]:
    """Convert a model to a file for the recipe's fast formulation.

    Args:
        weights: A model that the recipe can build.

    Returns:
        float32 arrays named `arr_0` and onward.
    """
    design, params = weights.architecture, weights.variables["params"]
    assert isinstance(design, DenseNetArchitecture)
    arrays = [_to_theano(params["stem_conv"]["kernel"])]
    mean = std = np.zeros(0)
    for unit in _list_units(design, len(weights.data.task.names)):
        own, older = weights.variables["batch_stats"][unit.norm], unit.older_inputs
        own_std = compute_deviation(own, design.norm_epsilon)
        # The fast formulation stores one mean and deviation for each feature map. We take those of
        # the first layer that reads the map, and correct the later layers' scales and shifts.
        mean = np.concatenate([mean[:older], own["mean"][older:]])
        std = np.concatenate([std[:older], own_std[older:]])
        found = {
            "mean": mean[older:],
            "inv_std": 1 / std[older:],
            **renormalize(params[unit.norm], (own["mean"], own_std), (mean, std)),
            "kernel": _to_theano(params[unit.reader]["kernel"]),
        }
        arrays += [found[name] for name in _FAST]
    arrays.append(params["head_output"]["bias"])
    return {f"arr_{i}": np.ascontiguousarray(array, np.float32) for i, array in enumerate(arrays)}


def _infer_architecture(
    arrays: Mapping[str, np.ndarray], source: str
) -> tuple[DenseNetArchitecture, int, int]:
    """Infer the architecture, input channels and classes from the kernels' shapes."""
    stem_channels, channels, *_ = require_array(arrays, "arr_0", 4, source).shape
    growth_rate = len(require_array(arrays, "arr_5", 4, source))
    blocks = [0]
    for key in (f"arr_{number}" for number in itertools.count(5, 5)):
        if key in arrays and arrays[key].ndim == 2:
            break
        if require_array(arrays, key, 4, source).shape[2:] == (1, 1):
            blocks.append(0)
        else:
            blocks[-1] += 1
    classes = require_array(arrays, key, 2, source).shape[1]
    try:
        design = DenseNetArchitecture(
            blocks=tuple(blocks),
            growth_rate=growth_rate,
            stem_channels=stem_channels,
            epsilon=EPSILON,
        )
    except UserError as error:
        raise UserError(f"{source} is not a DenseNet of the Lasagne recipe: {error}") from error
    return design, channels, classes


def _list_units(design: DenseNetArchitecture, classes: int) -> Iterator[_Unit]:
    inputs = design.stem_channels
    for block, layers in enumerate(design.blocks, 1):
        older = 0
        for layer in range(1, layers + 1):
            name, shape = f"block{block}_layer{layer}", (design.growth_rate, inputs, 3, 3)
            yield _Unit(f"{name}_norm", f"{name}_conv", inputs, older, shape)
            older, inputs = inputs, inputs + design.growth_rate
        if block < len(design.blocks):
            name = f"transition{block}"
            yield _Unit(f"{name}_norm", f"{name}_conv", inputs, older, (inputs, inputs, 1, 1))
    yield _Unit("final_norm", "head_output", inputs, older, (inputs, classes))


def _from_theano(kernel: np.ndarray) -> np.ndarray:
    """Flip a kernel's window, since Theano convolves where we correlate. Dense ones are alike."""
    return kernel if kernel.ndim == 2 else np.flip(kernel.transpose(2, 3, 1, 0), (0, 1)).copy()


def _to_theano(kernel: np.ndarray) -> np.ndarray:
    return kernel if kernel.ndim == 2 else np.flip(kernel, (0, 1)).transpose(3, 2, 0, 1)
