"""Class activation maps: what each place of an input adds to an output.

A place's contribution is its last activations times the output's gradient there, summed over
channels. With average pooling and one dense layer, that is the map of Zhou et al. (2016) divided
by the number of places. Every other head is linear piece by piece, so the same rule serves.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from densenet_jax.data.dataset import Inputs
from densenet_jax.errors import UserError
from densenet_jax.model import Model
from densenet_jax.nn.network import Network, Variables, is_head
from densenet_jax.tasks import Regression

EXAMPLES_AT_ONCE = 64
# From predictions [examples, task.names] to the indices [examples, chosen] of those to explain.
Choose = Callable[[np.ndarray], np.ndarray]


class Explained(NamedTuple):
    predictions: np.ndarray  # [task.names]: probabilities, or values in their units.
    chosen: np.ndarray  # Indices of `predictions`.
    maps: np.ndarray  # [chosen, *places]


def activation_maps(model: Model, inputs: Any, output: str | None = None) -> np.ndarray:
    """[examples, *places] on the grid of the last feature maps, in logits or the target's units.

    `inputs` are as `Model.predict` takes them. `output` names a class, label or target; by default
    it is each input's likeliest label, or the first target.
    """
    names = model.task.names
    if output is not None and output not in names:
        raise UserError(f"the model has no output {output!r}: choose from `model.task.names`")

    def choose(predictions: np.ndarray) -> np.ndarray:
        if output is None and model.task.kind != "regression":
            return np.asarray(predictions.argmax(1, keepdims=True))
        return np.full((len(predictions), 1), 0 if output is None else names.index(output))

    return np.stack([each.maps[0] for each in explained(model, model.read(inputs)[1], choose)])


def explained(model: Model, raw: Inputs, choose: Choose) -> Iterator[Explained]:
    """Each example of `raw` in turn. One pass of the body gives its predictions and its maps."""
    task, network = model.task, model.network
    units = np.broadcast_to(task.std if isinstance(task, Regression) else 1.0, len(task.names))
    head = {"params": {k: v for k, v in model.variables["params"].items() if is_head(k)}}
    size = min(len(raw), EXAMPLES_AT_ONCE)
    for start in range(0, len(raw), size):
        rows = np.arange(start, min(start + size, len(raw)))
        padded = np.resize(rows, size)  # One size, and so one compilation.
        activations = model.runner(_feature_maps, raw, rows=padded)
        predictions = task.decode(np.asarray(_outputs(network, head, activations)))
        chosen = choose(predictions)
        maps = np.asarray(_contributions(network, head, activations, chosen, units[chosen]))
        yield from map(Explained, predictions[: len(rows)], chosen, maps)


def _feature_maps(network: Network[Any], variables: Variables, x: Array) -> Array:
    return jnp.asarray(network.apply(variables, x, method="feature_maps"), jnp.float32)


@partial(jax.jit, static_argnums=0)
def _outputs(network: Network[Any], head: Variables, maps: Array) -> Array:
    return jnp.asarray(network.apply(head, maps, method="head"))


@partial(jax.jit, static_argnums=0)
def _contributions(
    network: Network[Any], head: Variables, maps: Array, chosen: Array, units: Array
) -> Array:
    _, pull_back = jax.vjp(partial(_outputs, network, head), maps)

    def explain(indices: Array, unit: Array) -> Array:
        (gradient,) = pull_back(jax.nn.one_hot(indices, network.outputs) * unit[:, None])
        return jnp.sum(gradient * maps, -1)

    return jax.vmap(explain, 1, 1)(chosen, units)
