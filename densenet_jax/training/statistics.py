"""Measuring the running statistics afresh, since a short run leaves them behind the weights."""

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
from densenet_jax.training.plan import Plan
from densenet_jax.weights.weights import Weights

MAX_EXAMPLES = 8192  # A sample of this size measures them to about 1% of a deviation.
BATCH_PIXELS = 1 << 16


def recomputed(plan: Plan, weights: Weights, progress: Progress) -> Weights:
    """`weights` with the statistics of the training set, without dropout or augmentation."""
    inputs, mesh, model = plan.dataset.train.inputs, plan.mesh, plan.make_model(weights)
    rows = np.random.default_rng(plan.options.seed).permutation(len(inputs))[:MAX_EXAMPLES]
    # The larger a batch, the nearer its own moments bring later layers to what evaluation sees.
    largest = max(plan.recipe.batch_size, BATCH_PIXELS // math.prod(inputs.shape[1:-1]))
    batches = np.array_split(rows, math.ceil(len(rows) / largest))
    places = len(batches[0]) + -len(batches[0]) % mesh.size

    no_dropout: Any = dict.fromkeys(DROPOUT_FIELDS, 0.0)
    network = model.network.clone(
        architecture=replace(weights.architecture, **no_dropout),
        momentum=0.0,
        unbiased_variance=False,
        axis_name=AXIS,
    )
    constants = replicate(mesh, (weights.variables, model.normalization.as_array()))
    feed, masks = Feed(inputs, mesh, 1), Feed(np.ones(len(inputs), np.float32), mesh, 1)

    def load(batch: np.ndarray) -> tuple[Array, Array]:
        indices = fill(batch, places, -1)[None]
        return feed(indices), masks(indices)

    measured, moments = [], jit_for(mesh, _moments, static_argnums=(0, 1))
    for batch in prefetch(load, batches):
        found = moments(network, mesh, *constants, *batch)
        measured.append(jax.tree.map(lambda x: np.array(x.addressable_data(0), float), found))
        progress(sum(map(len, batches[: len(measured)])), len(rows))
    shares = np.array([len(batch) for batch in batches]) / len(rows)
    statistics = {name: _merged([each[name] for each in measured], shares) for name in measured[0]}
    return replace(weights, variables=weights.variables | {"batch_stats": statistics})


def _merged(parts: list[dict[str, np.ndarray]], shares: np.ndarray) -> dict[str, np.ndarray]:
    means, variances = (np.stack([part[name] for part in parts]) for name in ("mean", "var"))
    mean = shares @ means
    var = shares @ (variances + np.square(means - mean))
    return {"mean": mean.astype(np.float32), "var": var.astype(np.float32)}


def _moments(network: Network[Any], mesh: Mesh, *arrays: Any) -> Any:
    def on_device(variables: Variables, scaling: Array, raw: Array, mask: Array) -> Any:
        x = standardize(raw[0], scaling)
        return network.apply(variables, x, True, mask[0], mutable="batch_stats")[1]["batch_stats"]

    specs = (EVERYWHERE, EVERYWHERE, BY_EXAMPLE, BY_EXAMPLE)
    run = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=EVERYWHERE, check_vma=False)
    with network.product_precision():
        return run(*arrays)
