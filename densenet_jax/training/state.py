"""A model in training, as a few flat vectors.

The optimiser and the exchange of gradients then take one kernel each, not one for every layer.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from densenet_jax.initialization import Shape
from densenet_jax.network import Variables, is_head

Layers = dict[str, dict[str, Any]]


class State(NamedTuple):
    """Of NumPy or of JAX arrays."""

    trained: Any
    frozen: Any
    statistics: Any
    optimizer: Any


@dataclass(frozen=True)
class Flat:
    """Where each variable of some layers lies in one vector: in the order of their names."""

    entries: tuple[tuple[str, str, Shape], ...]

    @classmethod
    def of(cls, layers: Layers) -> Self:
        entries = ((a, b, layers[a][b].shape) for a in layers for b in layers[a])
        return cls(tuple(sorted(entries)))

    def join(self, layers: Layers) -> Any:
        parts = [layers[layer][name].reshape(-1) for layer, name, _ in self.entries]
        return _library(parts[0]).concatenate(parts) if parts else np.zeros(0, np.float32)

    def split(self, vector: Any) -> Layers:
        ends = np.cumsum([math.prod(shape) for *_, shape in self.entries], dtype=int)
        parts = _library(vector).split(vector, ends[:-1])
        layers: Layers = {}
        for (layer, name, shape), part in zip(self.entries, parts, strict=False):
            layers.setdefault(layer, {})[name] = part.reshape(shape)
        return layers


@dataclass(frozen=True)
class Packing:
    trained: Flat
    frozen: Flat
    statistics: Flat

    @classmethod
    def of(cls, variables: Variables, freeze_body: bool) -> Self:
        params = variables["params"]
        frozen = {name: params[name] for name in params if freeze_body and not is_head(name)}
        trained = {name: params[name] for name in params if name not in frozen}
        return cls(Flat.of(trained), Flat.of(frozen), Flat.of(variables["batch_stats"]))

    def state(self, variables: Variables, optimizer: Any) -> State:
        params, statistics = variables["params"], self.statistics.join(variables["batch_stats"])
        return State(self.trained.join(params), self.frozen.join(params), statistics, optimizer)

    def variables(self, state: State) -> Variables:
        params = self.frozen.split(state.frozen) | self.trained.split(state.trained)
        return {"params": params, "batch_stats": self.statistics.split(state.statistics)}


def _library(array: Any) -> Any:
    return jnp if isinstance(array, jax.Array) else np
