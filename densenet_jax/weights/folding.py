"""Rewriting layers for other conventions, so that they compute what they did before."""

import numpy as np

from densenet_jax.nn.network import Variables
from densenet_jax.tasks import Regression

LayerArrays = dict[str, np.ndarray]  # One layer's variables, by name.


def compute_deviation(statistics: LayerArrays, epsilon: float) -> np.ndarray:
    """Compute what a norm layer divides by.

    Args:
        statistics: The layer's running `mean` and `var`.
        epsilon: What it adds to the variance.

    Returns:
        float64 [channels].
    """
    return np.sqrt(statistics["var"].astype(np.float64) + epsilon)


def renormalize(
    params: LayerArrays, old: tuple[np.ndarray, np.ndarray], new: tuple[np.ndarray, np.ndarray]
) -> LayerArrays:
    """Find the scale and shift that give a norm layer the same outputs under other statistics.

    Args:
        params: The layer's `scale` and `shift`.
        old: The mean and deviation [channels] that it has now.
        new: The mean and deviation that it will have.

    Returns:
        The new `scale` and `shift`.
    """
    (old_mean, old_deviation), (new_mean, new_deviation) = old, new
    slope = params["scale"] / old_deviation.astype(np.float64)
    return {
        "scale": (slope * new_deviation).astype(np.float32),
        "shift": (params["shift"] + slope * (new_mean - old_mean)).astype(np.float32),
    }


def change_epsilon(variables: Variables, old: float, new: float) -> Variables:
    """Rewrite all norm layers for another epsilon of batch normalisation.

    Args:
        variables: A network's variables, which are not changed.
        old: The epsilon that they were made for.
        new: The epsilon that they will be used with.

    Returns:
        Variables that give the same outputs in evaluation mode.
    """
    params, statistics = dict(variables["params"]), {}
    for layer, before in variables["batch_stats"].items():
        # Adding the difference to the variance keeps the deviation. Where that would make the
        # variance negative it stays at 0, and the scale is corrected instead.
        var = np.maximum(before["var"].astype(np.float64) + (old - new), 0)
        after = statistics[layer] = {"mean": before["mean"], "var": var.astype(np.float32)}
        params[layer] = renormalize(
            params[layer],
            (before["mean"], compute_deviation(before, old)),
            (after["mean"], compute_deviation(after, new)),
        )
    return {"params": params, "batch_stats": statistics}


def rescale_targets(output_layer: LayerArrays, old: Regression, new: Regression) -> LayerArrays:
    """Rewrite an output layer for targets that are standardised differently.

    Args:
        output_layer: Its `kernel` [features, targets] and `bias` [targets].
        old: The task whose mean and deviation it was trained with.
        new: The task that will decode its outputs.

    Returns:
        A layer that predicts the same values in the targets' units.
    """
    ratio, offset = np.divide(old.std, new.std), np.subtract(old.mean, new.mean) / new.std
    return {
        "kernel": (output_layer["kernel"] * ratio).astype(np.float32),
        "bias": (output_layer["bias"] * ratio + offset).astype(np.float32),
    }
