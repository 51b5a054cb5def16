"""The recipes' optimisers, on the flat vector of trained weights."""

import math

import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from densenet_jax.training.recipes import Optimizer
from densenet_jax.training.state import Flat

MOMENTUM = 0.9
# Muon is by Jordan and others (2024). Liu and others (arXiv 2502.16982) scale its steps to AdamW's.
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 5
ADAM_STEP = 0.2  # The usual root mean square of an AdamW step, at a rate of 1.


def optimizer(
    kind: Optimizer, layout: Flat, rate: ArrayLike, decay: ArrayLike
) -> optax.GradientTransformation:
    """Build the update of one step.

    Args:
        kind: Which optimiser.
        layout: Where each variable lies in the vector of trained weights.
        rate: The step's learning rate.
        decay: The weight decay.

    Returns:
        The update. Its state starts as zeros, whatever the rate and the decay are.
    """
    decayed, scaled = optax.add_decayed_weights(decay), optax.scale_by_learning_rate(rate)
    if kind in ("adamw", "muon"):
        direction = _muon(layout) if kind == "muon" else optax.scale_by_adam()
        return optax.chain(direction, decayed, scaled)
    parts = [optax.trace(MOMENTUM, nesterov=True), scaled]
    # Lasagne keeps the rate inside the velocity, which matters after each drop.
    return optax.chain(decayed, *(parts[::-1] if kind == "nesterov-lasagne" else parts))


def _muon(layout: Flat) -> optax.GradientTransformation:
    """Orthogonalised Nesterov momentum for the convolutions, and Adam for all else.

    optax has a Muon, but its state is a tree whose layout may change between releases. This one
    keeps Adam's three arrays, which a checkpoint can rely on.
    """
    adam = optax.scale_by_adam(MOMENTUM)

    def update(gradient: Array, state: optax.OptState, _: object) -> tuple[Array, optax.OptState]:
        adams, state = adam.update(gradient, state)
        momentum = optax.incremental_update(state.mu, gradient, MOMENTUM)
        parts = zip(layout.parts(momentum), layout.parts(adams), strict=True)
        chosen = [_orthogonalize(ours) if ours.ndim > 2 else theirs for ours, theirs in parts]
        return jnp.concatenate([each.ravel() for each in chosen]), state

    return optax.GradientTransformation(adam.init, update)


def _orthogonalize(kernel: Array) -> Array:
    """Flatten `kernel` [outputs, ...] to a matrix, and make its singular values about equal."""
    matrix, (a, b, c) = kernel.reshape(len(kernel), -1), NEWTON_SCHULZ

    def step(_: Array, x: Array) -> Array:
        gram = x @ x.T
        return a * x + (b * gram + c * gram @ gram) @ x

    unit = matrix / optax.safe_norm(matrix, 1e-12)
    orthogonal: Array = lax.fori_loop(0, NEWTON_SCHULZ_STEPS, step, unit)
    return orthogonal * (ADAM_STEP * math.sqrt(max(matrix.shape)))
