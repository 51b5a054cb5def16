"""Class activation maps: what each place of an input adds to an output.

A place's contribution is its last activations times the output's gradient there, summed over
channels. With average pooling and one dense layer, that is the map of Zhou et al. (2016) divided
by the number of places. Every other head is linear piece by piece, so the same rule serves.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from densenet_jax.data.dataset import Inputs
from densenet_jax.errors import UserError
from densenet_jax.model import Model
from densenet_jax.network import Network, Variables, is_head
from densenet_jax.tasks import Regression

EXAMPLES_AT_ONCE = 64


def activation_maps(model: Model, inputs: Any, output: str | None = None) -> np.ndarray:
    """[examples, *places] on the grid of the last feature maps, in logits or the target's units.

    `inputs` are as `Model.predict` takes them. `output` names a class, label or target; by default
    it is each input's likeliest label, or the first target.
    """
    names = model.task.names
    if output is not None and output not in names:
        raise UserError(f"the model has no output {output!r}: choose from `model.task.names`")
    raw = model.read(inputs)[1]
    if output is None and model.task.kind != "regression":
        chosen = model.outputs(raw).argmax(1)[:, None]
    else:
        chosen = np.full((len(raw), 1), 0 if output is None else names.index(output))
    return np.concatenate([maps[:, 0] for _, maps in maps_in_parts(model, raw, chosen)])


def maps_in_parts(
    model: Model, raw: Inputs, chosen: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some rows of `raw` at a time, and their maps [rows, outputs, *places].

    `chosen` [examples, outputs] holds the indices of the outputs to explain.
    """
    task = model.task
    units = np.broadcast_to(task.std if isinstance(task, Regression) else 1.0, len(task.names))
    head = {"params": {k: v for k, v in model.variables["params"].items() if is_head(k)}}
    size = min(len(raw), EXAMPLES_AT_ONCE)
    for start in range(0, len(raw), size):
        rows = np.arange(start, min(start + size, len(raw)))
        padded = np.resize(rows, size)  # One size, and so one compilation.
        maps = model.runner(_feature_maps, raw, rows=padded)
        found = _contributions(model.network, head, maps, chosen[padded], units[chosen[padded]])
        yield rows, np.asarray(found)[: len(rows)]


def _feature_maps(network: Network[Any], variables: Variables, x: Array) -> Array:
    return jnp.asarray(network.apply(variables, x, method="feature_maps"), jnp.float32)


@partial(jax.jit, static_argnums=0)
def _contributions(
    network: Network[Any], head: Variables, maps: Array, chosen: Array, units: Array
) -> Array:
    _, pull_back = jax.vjp(partial(network.apply, head, method="head"), maps)

    def explain(indices: Array, unit: Array) -> Array:
        (gradient,) = pull_back(jax.nn.one_hot(indices, network.outputs) * unit[:, None])
        return jnp.sum(gradient * maps, -1)

    return jax.vmap(explain, 1, 1)(chosen, units)
