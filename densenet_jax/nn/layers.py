"""The Flax layers that hold every network's variables."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from densenet_jax.nn.computing import Scheme
from densenet_jax.nn.initialization import Shape, draw
from densenet_jax.ops.batch import BatchInfo
from densenet_jax.ops.convolution import convolve
from densenet_jax.ops.dropout import drop, layer_seed, pixel_seeds
from densenet_jax.ops.normalization import merge_tallies, tally

ARRANGED = "arranged"
Tree = TypeVar("Tree")


@dataclass(frozen=True)
class Conventions:
    """What all layers of one network agree on."""

    init_scheme: Scheme
    epsilon: float
    momentum: float
    unbiased_variance: bool
    for_cpu: bool


def arranged(module: nn.Module, name: str, arrange: Callable[[], Tree]) -> Tree:
    """Weights in the form that `arrange` gives them, which for one picture can outweigh the rest.

    To arrange them only once, evaluate with `mutable=ARRANGED`, and add the collection that comes
    back to the variables of later evaluations. `name` must tell apart layouts that differ.
    """
    if module.is_mutable_collection("batch_stats"):  # Training must reach the weights themselves.
        return arrange()
    if module.has_variable(ARRANGED, name):
        kept: Tree = module.get_variable(ARRANGED, name)
        return kept
    weights = arrange()
    if module.is_mutable_collection(ARRANGED) and not module.is_mutable_collection("params"):
        module.put_variable(ARRANGED, name, weights)
    return weights


class Layer(nn.Module):
    conventions: Conventions

    def weight(self, name: str, shape: Shape) -> Array:
        def initial(key: Array) -> Array:
            normal, uniform = partial(jax.random.normal, key), partial(jax.random.uniform, key)
            value = draw(self.conventions.init_scheme, name, shape, normal, uniform)
            return jnp.asarray(value, jnp.float32)

        # `self.param` would trace `initial` again on every call, only to check the shape.
        exists = self.has_variable("params", name)
        value: Array = self.get_variable("params", name) if exists else self.param(name, initial)
        if value.shape != shape:
            raise ValueError(f"{'/'.join(self.path)}/{name} has shape {value.shape}, not {shape}")
        return value


class Conv(Layer):
    """A convolution without a bias, of `x` [examples, *spatial, channels]."""

    outputs: int
    size: int
    stride: int = 1

    def __call__(self, x: Array) -> Array:
        kernel = self.kernel(x.ndim - 2, x.shape[-1])
        return convolve(x, kernel, self.stride, self.conventions.for_cpu)

    @nn.compact
    def kernel(self, rank: int, inputs: int) -> Array:
        return self.weight("kernel", (*(self.size,) * rank, inputs, self.outputs))


class Dense(Layer):
    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.weight("kernel", (x.shape[-1], self.outputs))
        return x @ kernel + self.weight("bias", (self.outputs,))


class NormRelu(Layer):
    """Batch normalisation and then ReLU, of `x` [examples, *spatial, channels]."""

    channels: int

    def setup(self) -> None:
        shape = (self.channels,)
        self.scale, self.shift = self.weight("scale", shape), self.weight("shift", shape)
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        self.var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)

    def __call__(self, x: Array, batch: BatchInfo | None) -> Array:
        mean, var = self.moments(x, batch)
        normalized = (x - mean) * lax.rsqrt(var + self.conventions.epsilon)
        return nn.relu(normalized * self.scale + self.shift).astype(x.dtype)

    def moments(self, x: Array, batch: BatchInfo | None) -> Array:
        """The [2, channels] to normalise `x` by. Those of a training batch are also tracked."""
        if batch is None:
            return self.running_moments()
        mask = jnp.expand_dims(batch.mask, range(1, x.ndim))
        measure = partial(tally, mask=mask, channel_axis=-1)
        # A CPU would keep a centred copy of `x` for the backward pass.
        counted = (jax.checkpoint(measure) if self.conventions.for_cpu else measure)(x)
        moments = merge_tallies(counted[None], batch.axis_name)
        self.track(moments, batch.size * math.prod(x.shape[1:-1]))
        return moments

    def affine(self) -> Array:
        return _pair(self.scale, self.shift)

    def running_moments(self) -> Array:
        return _pair(self.mean.value, self.var.value)

    def track(self, moments: Array, count: Array) -> None:
        """Move the running statistics toward a batch's [2, channels], each from `count` values."""
        if self.is_initializing():
            return
        moments, keep = lax.stop_gradient(moments), self.conventions.momentum
        if self.conventions.unbiased_variance:
            moments *= jnp.where(np.array([[False], [True]]), count / jnp.maximum(count - 1, 1), 1)
        moved = keep * self.running_moments() + (1 - keep) * moments
        self.mean.value, self.var.value = jnp.split(moved.ravel(), 2)


def _pair(first: Array, second: Array) -> Array:
    # Neighbours in a flat vector stay one slice this way, where `stack` would compile a kernel.
    return jnp.concatenate([first, second]).reshape(2, -1)


def dropout(x: Array, rate: float, name: str, batch: BatchInfo | None) -> Array:
    """Dropout of `x` [examples, *spatial, channels] at the layer `name`, when training."""
    return dropout_by_seeds(x, rate, name, batch.seeds if batch else None)


def dropout_by_seeds(x: Array, rate: float, name: str, seeds: Array | None) -> Array:
    """`dropout` of any of a batch's examples, given their `seeds` [examples]."""
    if seeds is None or not rate:
        return x
    return drop(x, rate, pixel_seeds(seeds, x.shape[1:-1]), layer_seed(name), -1)
