"""Measuring the running statistics afresh at the end of a run.

They are moving averages, so after a short run they still reflect weights that have since changed.
"""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from densenet_jax.architectures import DROPOUT_FIELDS
from densenet_jax.data.description import standardize
from densenet_jax.nn.network import Network, Variables
from densenet_jax.runtime.batching import Feed, fill, prefetch
from densenet_jax.runtime.devices import AXIS, BY_EXAMPLE, EVERYWHERE, jit_for, replicate
from densenet_jax.runtime.inference import Progress
from densenet_jax.training.batches import draw_order
from densenet_jax.training.plan import Plan
from densenet_jax.weights.weights import Weights

MAX_EXAMPLES = 8192  # A sample of this size measures a mean to about 1% of a standard deviation.
BATCH_PIXELS = 1 << 16  # Over all devices, so that the result does not depend on their number.


def measure_statistics(plan: Plan, weights: Weights, progress: Progress) -> Weights:
    """Measure the inputs of every normalisation on training data, without dropout or augmentation.

    Args:
        plan: The run. Its devices share each batch.
        weights: The weights to measure with.
        progress: Is called after each batch.

    Returns:
        `weights` with the measured means and variances as their running statistics.
    """
    inputs, mesh, model = plan.dataset.train.inputs, plan.mesh, plan.make_model(weights)
    # The sample has the classes in the shares that the steps saw, which `balance` changes.
    rng = np.random.default_rng(plan.options.seed)
    rows = draw_order(rng, plan.dataset.train.targets, plan.options.balance)[:MAX_EXAMPLES]
    # Each batch is normalised by its own moments. The larger it is, the nearer those are to the
    # final statistics, and the nearer the later layers' inputs are to what evaluation gives them.
    largest = max(plan.recipe.batch_size, BATCH_PIXELS // math.prod(inputs.shape[1:-1]))
    batches = np.array_split(rows, math.ceil(len(rows) / largest))
    places = len(batches[0]) + -len(batches[0]) % mesh.size

    no_dropout: Any = dict.fromkeys(DROPOUT_FIELDS, 0.0)
    network = model.network.clone(
        architecture=replace(weights.architecture, **no_dropout),
        momentum=0.0,  # The running statistics then become the batch's own.
        unbiased_variance=False,
        axis_name=AXIS,
    )
    # CPU devices share an array that JAX has allocated, where each would copy a NumPy array.
    constants = replicate(mesh, jax.device_put((weights.variables, model.normalization.as_array())))
    # A feed gives zeros for padding, so a feed of ones gives the mask of the real examples.
    feed = Feed(inputs, mesh, 1, scaling=model.normalization)
    masks = Feed(np.ones(len(inputs), np.float32), mesh, 1)

    def load(batch: np.ndarray) -> tuple[Array, Array]:
        indices = fill(batch, places, -1)[None]
        return feed(indices), masks(indices)

    measured, measure = [], jit_for(mesh, _measure_batch, static_argnums=(0, 1))
    for batch in prefetch(load, batches):
        found = measure(network, mesh, *constants, *batch)
        measured.append(jax.tree.map(lambda x: np.array(x.addressable_data(0), float), found))
        progress(sum(map(len, batches[: len(measured)])), len(rows))
    shares = np.array([len(batch) for batch in batches]) / len(rows)
    statistics = {name: _merge([each[name] for each in measured], shares) for name in measured[0]}
    return replace(weights, variables=weights.variables | {"batch_stats": statistics})


def _merge(parts: list[dict[str, np.ndarray]], shares: np.ndarray) -> dict[str, np.ndarray]:
    """Combine one layer's moments from all batches, which hold these `shares` of the examples."""
    means, variances = (np.stack([part[name] for part in parts]) for name in ("mean", "var"))
    mean = shares @ means
    var = shares @ (variances + np.square(means - mean))
    return {"mean": mean.astype(np.float32), "var": var.astype(np.float32)}


def _measure_batch(network: Network[Any], mesh: Mesh, *arrays: Any) -> Any:
    """Measure one batch. `arrays` are the arguments of `on_device`, for all devices together."""

    def on_device(variables: Variables, scaling: Array, raw: Array, mask: Array) -> Any:
        x = standardize(raw[0], scaling)
        return network.apply(variables, x, True, mask[0], mutable="batch_stats")[1]["batch_stats"]

    specs = (EVERYWHERE, EVERYWHERE, BY_EXAMPLE, BY_EXAMPLE)
    run = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=EVERYWHERE, check_vma=False)
    with network.product_precision():
        return run(*arrays)
