"""A model in training, as a few flat vectors.

The optimiser and the exchange of gradients then take one kernel each, not one for every layer.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from densenet_jax.nn.initialization import Shape
from densenet_jax.nn.network import Variables, is_head

Layers = dict[str, dict[str, Any]]


class State(NamedTuple):
    """Of NumPy or of JAX arrays."""

    trained: Any
    frozen: Any
    statistics: Any
    optimizer: Any


@dataclass(frozen=True)
class Flat:
    """Where each variable of some layers lies in one vector: in the order of their names.

    A kernel lies with its outputs first, as a GPU's convolutions take and give it.
    """

    entries: tuple[tuple[str, str, Shape], ...]

    @classmethod
    def of(cls, layers: Layers) -> Self:
        entries = ((a, b, layers[a][b].shape) for a in layers for b in layers[a])
        return cls(tuple(sorted(entries)))

    def join(self, layers: Layers) -> Any:
        if not self.entries:
            return None  # An empty array under `shard_map` crashes the compiler of JAX 0.11.2.
        arrays = [layers[layer][name] for layer, name, _ in self.entries]
        library = _library(arrays[0])
        return library.concatenate([library.moveaxis(each, -1, 0).ravel() for each in arrays])

    def parts(self, vector: Any) -> list[Any]:
        """Each variable as it lies: with its last axis first."""
        shapes = [shape for *_, shape in self.entries]
        ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=int)
        parts = zip(_library(vector).split(vector, ends[:-1]), shapes, strict=True)
        return [part.reshape(shape[-1], *shape[:-1]) for part, shape in parts]

    def split(self, vector: Any) -> Layers:
        layers: Layers = {}
        if not self.entries:
            return layers
        for (layer, name, _), part in zip(self.entries, self.parts(vector), strict=True):
            layers.setdefault(layer, {})[name] = _library(vector).moveaxis(part, 0, -1)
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
