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

LayerVariables = dict[str, dict[str, Any]]  # By the names of the layer and of the variable.


class State(NamedTuple):
    """Everything that a step changes or reads, as NumPy or JAX vectors. An empty one is None."""

    trained: Any
    frozen: Any
    statistics: Any
    optimizer: Any  # optax's tree of arrays.


@dataclass(frozen=True)
class Flat:
    """Where each variable of some layers lies in one vector: in the order of their names.

    A kernel is stored with its outputs first, which is the layout of a GPU's convolutions.
    """

    entries: tuple[tuple[str, str, Shape], ...]  # Each variable's layer, name and shape.

    @classmethod
    def of(cls, layers: LayerVariables) -> Self:
        """Lay out the variables of some layers.

        Args:
            layers: Arrays, or anything else with a shape.

        Returns:
            Their layout.
        """
        entries = (
            (layer, name, value.shape) for layer in layers for name, value in layers[layer].items()
        )
        return cls(tuple(sorted(entries)))

    def join(self, layers: LayerVariables) -> Any:
        """Flatten variables.

        Args:
            layers: At least those of this layout.

        Returns:
            One vector, or None if the layout is empty.
        """
        if not self.entries:
            return None  # An empty array under `shard_map` crashes the compiler of JAX 0.11.2.
        arrays = [layers[layer][name] for layer, name, _ in self.entries]
        library = _library(arrays[0])
        return library.concatenate([library.moveaxis(each, -1, 0).ravel() for each in arrays])

    def parts(self, vector: Any) -> list[Any]:
        """Cut a vector into its variables, without moving their axes.

        Args:
            vector: As `join` gives it.

        Returns:
            Each variable with its last axis first, in the order of `entries`.
        """
        shapes = [shape for *_, shape in self.entries]
        ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=int)
        parts = zip(_library(vector).split(vector, ends[:-1]), shapes, strict=True)
        return [part.reshape(shape[-1], *shape[:-1]) for part, shape in parts]

    def split(self, vector: Any) -> LayerVariables:
        """Undo `join`.

        Args:
            vector: As `join` gives it.

        Returns:
            The variables, in their own shapes.
        """
        layers: LayerVariables = {}
        if not self.entries:
            return layers
        for (layer, name, _), part in zip(self.entries, self.parts(vector), strict=True):
            layers.setdefault(layer, {})[name] = _library(vector).moveaxis(part, 0, -1)
        return layers


@dataclass(frozen=True)
class Packing:
    """How a network's variables map to the vectors of a `State`."""

    trained: Flat
    frozen: Flat
    statistics: Flat

    @classmethod
    def of(cls, variables: Variables, freeze_body: bool) -> Self:
        """Divide a network's variables into trained ones, frozen ones and running statistics.

        Args:
            variables: Arrays, or anything else with a shape.
            freeze_body: Whether only the head is trained.

        Returns:
            Their packing.
        """
        params = variables["params"]
        frozen = {name: params[name] for name in params if freeze_body and not is_head(name)}
        trained = {name: params[name] for name in params if name not in frozen}
        return cls(Flat.of(trained), Flat.of(frozen), Flat.of(variables["batch_stats"]))

    def state(self, variables: Variables, optimizer: Any) -> State:
        """Pack variables.

        Args:
            variables: The network's.
            optimizer: The optimiser's state, which is passed on as it is.

        Returns:
            The state.
        """
        params, statistics = variables["params"], self.statistics.join(variables["batch_stats"])
        return State(self.trained.join(params), self.frozen.join(params), statistics, optimizer)

    def variables(self, state: State) -> Variables:
        """Unpack a state.

        Args:
            state: Its optimiser is not read.

        Returns:
            The network's variables.
        """
        params = self.frozen.split(state.frozen) | self.trained.split(state.trained)
        return {"params": params, "batch_stats": self.statistics.split(state.statistics)}


def _library(array: Any) -> Any:
    return jnp if isinstance(array, jax.Array) else np
