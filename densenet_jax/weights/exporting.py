"""Writing a model for other programs."""

import dataclasses

from densenet_jax.architectures import DenseNetArchitecture
from densenet_jax.errors import UserError
from densenet_jax.files.kinds import METADATA_KEY, Kind, check_output
from densenet_jax.files.npz import write_npz
from densenet_jax.files.paths import PathLike
from densenet_jax.files.writing import replace_atomically
from densenet_jax.tasks import Classification, Regression
from densenet_jax.weights import lasagne, state_dicts
from densenet_jax.weights.folding import change_epsilon, rescale_targets
from densenet_jax.weights.metadata import describe
from densenet_jax.weights.weights import Weights

EXPORT_KINDS = {"torch": Kind.TORCH_EXPORT, "lasagne": Kind.LASAGNE_EXPORT}
# Neither format can store another value for these settings.
_FIXED = {"kernel_size": 3, "pooling": "avg", "head_units": ()}


def export_weights(weights: Weights, format: str, path: PathLike) -> None:
    """Write a model in another program's format, or refuse it if that format cannot hold it.

    Args:
        weights: The model.
        format: "torch" for the safetensors of torchvision and timm, or "lasagne" for the recipe's
            `.npz`.
        path: The file. Only an earlier export of the same format may be replaced.
    """
    if format not in EXPORT_KINDS:
        raise UserError(f"unknown format {format!r}: choose {' or '.join(EXPORT_KINDS)}")
    export = _export_torch if format == "torch" else _export_lasagne
    export(weights, check_output(path, EXPORT_KINDS[format]))


def _export_torch(weights: Weights, path: PathLike) -> None:
    from safetensors.numpy import save

    label = "torchvision's DenseNet"
    design = _require_densenet(weights, label, stem="imagenet", bottleneck=True, compression=0.5)
    # torchvision takes any stem but only 3 input channels. timm takes any input but only one stem.
    channels = weights.data.format.shape[-1]
    if channels != 3 and design.stem_channels != 2 * design.growth_rate:
        raise _refuse_model(
            label,
            f"it takes 3 channels, not {channels}, and timm's stem is twice the growth rate",
        )
    variables = change_epsilon(weights.variables, design.norm_epsilon, state_dicts.EPSILON)
    task, params = weights.data.task, variables["params"]
    if isinstance(task, Regression):  # PyTorch must get outputs in the targets' own units.
        standardised, task = task, Regression(task.names)
        params["head_output"] = rescale_targets(params["head_output"], standardised, task)
    design = dataclasses.replace(design, epsilon=state_dicts.EPSILON)
    description = describe(dataclasses.replace(weights.with_data(task=task), architecture=design))
    content = save(state_dicts.to_tensors(variables), {"format": "pt", METADATA_KEY: description})
    with replace_atomically(path) as file:
        file.write(content)


def _export_lasagne(weights: Weights, path: PathLike) -> None:
    label = "the Lasagne recipe"
    design = _require_densenet(weights, label, stem="small", bottleneck=False, compression=1)
    if len(set(design.blocks)) > 1:
        raise _refuse_model(label, f"its blocks are all of one size, not {design.blocks}")
    if not isinstance(weights.data.task, Classification):
        raise _refuse_model(label, f"its task is classification, not {weights.data.task.kind}")
    write_npz(path, lasagne.to_arrays(weights), Kind.LASAGNE_EXPORT.mark)


def _require_densenet(weights: Weights, label: str, **fixed: object) -> DenseNetArchitecture:
    """Return the architecture if it is a 2D DenseNet with the format's `fixed` settings."""
    design = weights.architecture
    if not isinstance(design, DenseNetArchitecture):
        raise _refuse_model(label, f"a {design} is not a DenseNet")
    if (rank := len(weights.data.format.shape) - 1) != 2:
        raise _refuse_model(label, f"it takes 2D inputs, not {rank}D")
    differences = [
        f"{name.replace('_', ' ')} {value!r}, not {getattr(design, name)!r}"
        for name, value in (fixed | _FIXED).items()
        if getattr(design, name) != value
    ]
    if differences:
        raise _refuse_model(label, f"it needs {'; '.join(differences)}")
    return design


def _refuse_model(label: str, reason: str) -> UserError:
    return UserError(f"{label} cannot hold this model: {reason}")
