"""Starting from trained weights on other data: other outputs, channels or head."""

import dataclasses

import jax
import numpy as np

from densenet_jax.architectures import DROPOUT_FIELDS, Architecture
from densenet_jax.data.description import InputFormat, Normalization
from densenet_jax.errors import UserError
from densenet_jax.nn.computing import Scheme
from densenet_jax.nn.network import Variables, is_head
from densenet_jax.nn.variables import initial_variables, variable_shapes
from densenet_jax.tasks import Regression, Task
from densenet_jax.weights.folding import LayerArrays, change_epsilon, rescale_targets
from densenet_jax.weights.weights import Weights

# These settings may differ from the weights', since no variable of the body depends on them.
_FREE_FIELDS = (*DROPOUT_FIELDS, "pooling", "head_units", "epsilon")


def adapt_variables(
    weights: Weights,
    architecture: Architecture,
    task: Task,
    format: InputFormat,
    scheme: Scheme,
    seed: int,
) -> tuple[Variables, list[str]]:
    """Fit trained weights to new data, keeping as much of them as possible.

    Args:
        weights: The trained model.
        architecture: The network to train. Its body must be that of `weights`.
        task: The new task, already fitted to the new targets.
        format: The new inputs.
        scheme: How to initialise a new head, if one is needed.
        seed: The seed of that new head.

    Returns:
        The variables to start from, and a note for the user on each thing that had to change.
    """
    _require_same_body(weights.architecture, architecture)
    (*old_sides, old_channels), (*sides, channels) = weights.data.format.shape, format.shape
    if len(sides) != len(old_sides):
        raise UserError(
            f"the weights are for {len(old_sides)}D inputs and the data is {len(sides)}D: "
            "give other weights, or train without any"
        )
    variables = change_epsilon(
        weights.variables, weights.architecture.norm_epsilon, architecture.norm_epsilon
    )
    params, notes = variables["params"], []
    if channels != old_channels:
        kernel = _share_channels(old_channels, channels) @ params["stem_conv"]["kernel"]
        params["stem_conv"] = {"kernel": kernel.astype(np.float32)}
        notes.append(f"adapted the first convolution from {old_channels} to {channels} channels")

    head, network = _select_head(variables), (architecture, format.shape, len(task.names))
    if not weights.data.task_known and len(weights.data.task.names) == len(task.names):
        raise UserError(
            f"the weights do not say what their {len(task.names)} output(s) mean, and the data has "
            f"as many: give --task {task.kind} to train that head further for this task"
        )
    same_task = _is_same_task(weights, task)
    if same_task and _list_shapes(head) == _list_shapes(_select_head(variable_shapes(*network))):
        head["head_output"] = _carry_over(head["head_output"], weights, task)
    else:
        head = _select_head(initial_variables(*network, scheme, seed))
        reason = "had another shape" if same_task else "was trained for other targets"
        notes.append(f"replaced the head, which {reason}, with a new one")
    body = {name: layer for name, layer in params.items() if not is_head(name)}
    return variables | {"params": body | head}, notes


def adapt_normalization(normalization: Normalization, channels: int) -> Normalization:
    """Fit input statistics to another number of channels.

    Each new channel gets the mean statistics of the old channels whose kernels it takes over.

    Args:
        normalization: The statistics of the old channels.
        channels: The new number of channels.

    Returns:
        Statistics for that many channels.
    """

    def spread(values: tuple[float, ...]) -> tuple[float, ...]:
        feeds = _share_channels(len(values), channels) > 0
        return tuple((feeds @ np.array(values) / feeds.sum(1)).tolist())

    return Normalization(spread(normalization.mean), spread(normalization.std))


def _share_channels(old: int, new: int) -> np.ndarray:
    """Compute the share [new, old] of each old channel's kernel that each new channel takes.

    More channels repeat the old ones in turn, and fewer add them up. Every kernel is shared out
    whole, so an input whose channels are equal gives the response that it gave before.
    """
    period = min(old, new)
    feeds = np.arange(new)[:, None] % period == np.arange(old) % period
    return np.asarray(feeds / feeds.sum(0))


def _require_same_body(old: Architecture, new: Architecture) -> None:
    if type(old) is not type(new):
        raise UserError(f"the weights are of a {old}, not a {new}: leave the model's options out")
    ours, theirs = dataclasses.asdict(old), dataclasses.asdict(new)
    differences = [
        f"{name.replace('_', ' ')} {value}, not {theirs[name]}"
        for name, value in ours.items()
        if name not in _FREE_FIELDS and value != theirs[name]
    ]
    if differences:
        raise UserError(
            f"the weights are of a {old}, with {'; '.join(differences)}: "
            "leave the model's options out, or give other weights"
        )


def _is_same_task(weights: Weights, task: Task) -> bool:
    old = weights.data.task
    if old.kind != task.kind or len(old.names) != len(task.names):
        return False
    return not weights.data.names_known or sorted(old.names) == sorted(task.names)


def _carry_over(layer: LayerArrays, weights: Weights, task: Task) -> LayerArrays:
    """Give the output layer the order of outputs and the target scaling of `task`."""
    old = weights.data.task
    order = np.arange(len(task.names))
    if weights.data.names_known:
        order[np.argsort(task.names, kind="stable")] = np.argsort(old.names, kind="stable")
    layer = {name: value[..., order] for name, value in layer.items()}
    if not (isinstance(old, Regression) and isinstance(task, Regression)):
        return layer
    mean, std = (tuple(np.broadcast_to(part, order.shape)[order]) for part in (old.mean, old.std))
    return rescale_targets(layer, Regression(task.names, mean, std), task)


def _select_head(variables: Variables) -> dict[str, LayerArrays]:
    return {name: layer for name, layer in variables["params"].items() if is_head(name)}


def _list_shapes(layers: dict[str, LayerArrays]) -> object:
    return jax.tree.map(lambda variable: variable.shape, layers)
