"""The loss of each kind of task."""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from jax import Array

# A function from outputs [examples, names] and the targets that `Task.encode` makes, to one loss
# for each example.
Loss = Callable[[Array, Array], Array]


def _cross_entropy(logits: Array, classes: Array) -> Array:
    return jnp.asarray(optax.softmax_cross_entropy_with_integer_labels(logits, classes))


def _binary_cross_entropy(logits: Array, labels: Array) -> Array:
    return jnp.mean(optax.sigmoid_binary_cross_entropy(logits, labels), axis=1)


def _mean_squared_error(values: Array, targets: Array) -> Array:
    return jnp.mean(jnp.square(values - targets), axis=1)


# The keys are the values of `Task.kind`.
LOSSES: dict[str, Loss] = {
    "classification": _cross_entropy,
    "multilabel": _binary_cross_entropy,
    "regression": _mean_squared_error,
}
