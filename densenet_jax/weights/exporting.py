"""Writing a model for other programs."""

import dataclasses
from pathlib import Path
from typing import Any

from densenet_jax.architectures import DenseNetArchitecture
from densenet_jax.errors import UserError
from densenet_jax.files.npz import write_npz
from densenet_jax.files.paths import PathLike
from densenet_jax.files.writing import replace_atomically
from densenet_jax.tasks import Classification, Regression
from densenet_jax.weights import lasagne, state_dicts
from densenet_jax.weights.folding import with_epsilon, with_target_scaling
from densenet_jax.weights.metadata import describe
from densenet_jax.weights.pretrained import METADATA_KEY
from densenet_jax.weights.weights import Weights

# What both formats' DenseNets fix.
_FIXED = {"kernel_size": 3, "pooling": "avg", "head_units": ()}


def export_weights(weights: Weights, format: str, path: PathLike) -> None:
    """Write safetensors for torchvision and timm ("torch"), or the recipe's file ("lasagne")."""
    if format == "torch":
        _export_torch(weights, path)
    elif format == "lasagne":
        _export_lasagne(weights, path)
    else:
        raise UserError(f"unknown format {format!r}: choose torch or lasagne")


def _export_torch(weights: Weights, path: PathLike) -> None:
    from safetensors.numpy import save

    label = "torchvision's DenseNet"
    design = _densenet(weights, label, stem="imagenet", bottleneck=True, compression=0.5)
    # torchvision fixes the input channels, and timm the stem's.
    if (
        channels := weights.data.format.shape[-1]
    ) != 3 and design.stem_channels != 2 * design.growth_rate:
        raise _refusal(
            label,
            f"it takes 3 channels, not {channels}, and timm's stem is twice the growth rate",
        )
    if Path(path).suffix.lower() != ".safetensors":
        raise UserError(f"{path} would hold safetensors: give a name that ends in .safetensors")
    variables = with_epsilon(weights.variables, design.norm_epsilon, state_dicts.EPSILON)
    task, params = weights.data.task, variables["params"]
    if isinstance(task, Regression):  # PyTorch would know nothing of our standardised targets.
        standardised, task = task, Regression(task.names)
        params["head_output"] = with_target_scaling(params["head_output"], standardised, task)
    design = dataclasses.replace(design, epsilon=state_dicts.EPSILON)
    description = describe(dataclasses.replace(weights.with_data(task=task), architecture=design))
    content = save(state_dicts.to_tensors(variables), {"format": "pt", METADATA_KEY: description})
    with replace_atomically(path) as file:
        file.write(content)


def _export_lasagne(weights: Weights, path: PathLike) -> None:
    label = "the Lasagne recipe"
    design = _densenet(weights, label, stem="small", bottleneck=False, compression=1)
    if len(set(design.blocks)) > 1:
        raise _refusal(label, f"its blocks are all of one size, not {design.blocks}")
    if not isinstance(weights.data.task, Classification):
        raise _refusal(label, f"its task is classification, not {weights.data.task.kind}")
    write_npz(path, lasagne.to_arrays(weights))


def _densenet(weights: Weights, label: str, **fixed: Any) -> DenseNetArchitecture:
    """The architecture, if it is a 2D DenseNet with the `fixed` settings of the format."""
    design = weights.architecture
    if not isinstance(design, DenseNetArchitecture):
        raise _refusal(label, f"a {design} is not a DenseNet")
    if (rank := len(weights.data.format.shape) - 1) != 2:
        raise _refusal(label, f"it takes 2D inputs, not {rank}D")
    differences = [
        f"{name.replace('_', ' ')} {value!r}, not {getattr(design, name)!r}"
        for name, value in (fixed | _FIXED).items()
        if getattr(design, name) != value
    ]
    if differences:
        raise _refusal(label, f"it needs {'; '.join(differences)}")
    return design


def _refusal(label: str, reason: str) -> UserError:
    return UserError(f"{label} cannot hold this model: {reason}")
