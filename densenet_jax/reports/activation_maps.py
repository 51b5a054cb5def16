"""Class activation maps: what each place of an input adds to an output.

A place's contribution is its last activations times the output's gradient there, summed over
channels. With average pooling and one dense layer, that is the map of Zhou et al. (2016) divided
by the number of places. All our other heads are piecewise linear, so the rule fits them too.
"""

from collections.abc import Callable, Iterator, Sequence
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
from densenet_jax.runtime.scoring import require_finite
from densenet_jax.tasks import Regression

EXAMPLES_AT_ONCE = 64
# From predictions [examples, task.names] to the indices [examples, chosen] of those to explain.
Choose = Callable[[np.ndarray], np.ndarray]


class Explanation(NamedTuple):
    """One example's predictions, and the activation maps of some of them."""

    predictions: np.ndarray  # [task.names]: probabilities, or values in their units.
    chosen: np.ndarray  # The indices of the predictions that have a map.
    maps: np.ndarray  # [chosen, *places]


def activation_maps(
    model: Model, inputs: object, output: str | None = None, **reading: Any
) -> np.ndarray:
    """Compute how much each place of each input adds to one output.

    Args:
        model: The model.
        inputs: Anything that `Model.predict` takes.
        output: The name of a class, label or target. The default is each input's likeliest label,
            or the first target.
        **reading: As for `Model.predict`.

    Returns:
        [examples, *places] on the grid of the last feature maps, in logits or the target's units.
    """
    names = model.task.names
    if output is not None and output not in names:
        raise UserError(f"the model has no output {output!r}: choose from `model.task.names`")

    def choose(predictions: np.ndarray) -> np.ndarray:
        if output is None and model.task.kind != "regression":
            return model.task.rank(predictions, 1)
        return np.full((len(predictions), 1), 0 if output is None else names.index(output))

    return np.stack(
        [each.maps[0] for each in explain(model, *model.read(inputs, **reading), choose)]
    )


def explain(
    model: Model, names: Sequence[str], raw: Inputs, choose: Choose
) -> Iterator[Explanation]:
    """Predict and compute activation maps, with one pass through the network's body for both.

    Args:
        model: The model.
        names: The name of each input.
        raw: Inputs [examples, *spatial, channels], as `Model.read` returns them.
        choose: Picks the outputs to map, given the predictions.

    Yields:
        An explanation for each example, in order.
    """
    task, network = model.task, model.network
    units = np.broadcast_to(task.std if isinstance(task, Regression) else 1.0, len(task.names))
    head = {"params": {k: v for k, v in model.variables["params"].items() if is_head(k)}}
    size = min(len(raw), EXAMPLES_AT_ONCE)
    for start in range(0, len(raw), size):
        rows = np.arange(start, min(start + size, len(raw)))
        padded = np.resize(rows, size)  # Padding the last part saves a second compilation.
        activations = model.runner(_compute_feature_maps, raw, rows=padded)
        with network.product_precision():  # The runner does this for the body only.
            outputs = np.asarray(_apply_head(network, head, activations))
            require_finite(outputs[: len(rows)], names[start : start + size].__getitem__)
            predictions = task.decode(outputs)
            chosen = choose(predictions)
            maps = _compute_contributions(network, head, activations, chosen, units[chosen])
        yield from map(Explanation, predictions[: len(rows)], chosen, np.asarray(maps))


def _compute_feature_maps(network: Network[Any], variables: Variables, x: Array) -> Array:
    return jnp.asarray(network.apply(variables, x, method="feature_maps"), jnp.float32)


@partial(jax.jit, static_argnums=0)
def _apply_head(network: Network[Any], head: Variables, maps: Array) -> Array:
    return jnp.asarray(network.apply(head, maps, method="head"))


@partial(jax.jit, static_argnums=0)
def _compute_contributions(
    network: Network[Any], head: Variables, maps: Array, chosen: Array, units: Array
) -> Array:
    _, pull_back = jax.vjp(partial(_apply_head, network, head), maps)

    def map_output(indices: Array, unit: Array) -> Array:
        (gradient,) = pull_back(jax.nn.one_hot(indices, network.outputs) * unit[:, None])
        return jnp.sum(gradient * maps, -1)

    return jax.vmap(map_output, 1, 1)(chosen, units)
