"""Rewriting layers for other conventions, so that they compute what they did before."""

import numpy as np

from densenet_jax.nn.network import Variables
from densenet_jax.tasks import Regression

Layer = dict[str, np.ndarray]


def deviation(statistics: Layer, epsilon: float) -> np.ndarray:
    """What a norm layer divides by."""
    return np.sqrt(statistics["var"].astype(np.float64) + epsilon)


def renormalized(
    params: Layer, old: tuple[np.ndarray, np.ndarray], new: tuple[np.ndarray, np.ndarray]
) -> Layer:
    """A norm layer's scale and shift for the `new` (mean, deviation) in place of the `old`."""
    (old_mean, old_deviation), (new_mean, new_deviation) = old, new
    slope = params["scale"] / old_deviation.astype(np.float64)
    return {
        "scale": (slope * new_deviation).astype(np.float32),
        "shift": (params["shift"] + slope * (new_mean - old_mean)).astype(np.float32),
    }


def with_epsilon(variables: Variables, old: float, new: float) -> Variables:
    """Variables that give the same evaluation under the `new` epsilon of batch normalisation."""
    params, statistics = dict(variables["params"]), {}
    for layer, before in variables["batch_stats"].items():
        # The variance takes up the difference, and the scale what would make it negative.
        var = np.maximum(before["var"].astype(np.float64) + (old - new), 0)
        after = statistics[layer] = {"mean": before["mean"], "var": var.astype(np.float32)}
        params[layer] = renormalized(
            params[layer],
            (before["mean"], deviation(before, old)),
            (after["mean"], deviation(after, new)),
        )
    return {"params": params, "batch_stats": statistics}


def with_target_scaling(output_layer: Layer, old: Regression, new: Regression) -> Layer:
    """An output layer that predicts the same values when targets are standardised as in `new`."""
    ratio, offset = np.divide(old.std, new.std), np.subtract(old.mean, new.mean) / new.std
    return {
        "kernel": (output_layer["kernel"] * ratio).astype(np.float32),
        "bias": (output_layer["bias"] * ratio + offset).astype(np.float32),
    }
