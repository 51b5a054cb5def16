"""The layers as a textbook writes them. They hold every network's variables.

The standard formulation is made of these alone. They use plain `lax` and leave all derivatives to
JAX, so that they are an independent check on the fast formulation. Feature maps are always
[examples, *spatial, channels], with one to three spatial axes.
"""

import math
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from densenet_jax.nn.computing import Scheme
from densenet_jax.nn.initialization import Shape, draw
from densenet_jax.ops.batch import BatchInfo
from densenet_jax.ops.dropout import drop, layer_seed, pixel_seeds


@dataclass(frozen=True)
class Conventions:
    """The settings that all layers of one network share. `Network` explains them."""

    init_scheme: Scheme
    epsilon: float
    momentum: float
    unbiased_variance: bool
    for_cpu: bool


class Layer(nn.Module):
    """The base of all layers that have weights."""

    conventions: Conventions

    def weight(self, name: str, shape: Shape) -> Array:
        """Declare one of this layer's weights, which is drawn if it does not exist yet.

        Args:
            name: "kernel", "bias", "scale" or "shift".
            shape: The shape that it must have.

        Returns:
            Its value.
        """

        def draw_value(key: Array) -> Array:
            normal, uniform = partial(jax.random.normal, key), partial(jax.random.uniform, key)
            value = draw(self.conventions.init_scheme, name, shape, normal, uniform)
            return jnp.asarray(value, jnp.float32)

        # `self.param` would trace `draw_value` again on every call, only to check the shape.
        exists = self.has_variable("params", name)
        value: Array = self.get_variable("params", name) if exists else self.param(name, draw_value)
        if value.shape != shape:
            raise ValueError(f"{'/'.join(self.path)}/{name} has shape {value.shape}, not {shape}")
        return value


class Conv(Layer):
    """A convolution without a bias, with a window of `size` on each spatial axis."""

    outputs: int
    size: int
    stride: int = 1

    def __call__(self, x: Array) -> Array:
        """Convolve feature maps.

        Args:
            x: Maps [examples, *spatial, inputs].

        Returns:
            Maps [examples, *spatial / stride, outputs], with the sides rounded up.
        """
        rank = x.ndim - 2
        axes = "DHW"[-rank:]
        return lax.conv_general_dilated(
            x,
            self.kernel(rank, x.shape[-1]).astype(x.dtype),
            window_strides=(self.stride,) * rank,
            # Torch pads both sides alike. At a stride of 2, "SAME" would not.
            padding=[(self.size // 2, self.size // 2)] * rank,
            dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
        )

    @nn.compact
    def kernel(self, rank: int, inputs: int) -> Array:
        """Declare the kernel.

        Args:
            rank: The number of spatial axes.
            inputs: The number of input channels.

        Returns:
            The kernel [*window, inputs, outputs].
        """
        return self.weight("kernel", (*(self.size,) * rank, inputs, self.outputs))


class Dense(Layer):
    """A fully connected layer with a bias."""

    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Multiply by the kernel and add the bias.

        Args:
            x: Features [examples, inputs].

        Returns:
            Features [examples, outputs].
        """
        kernel = self.weight("kernel", (x.shape[-1], self.outputs))
        return x @ kernel + self.weight("bias", (self.outputs,))


class NormRelu(Layer):
    """Batch normalisation followed by ReLU."""

    channels: int

    def setup(self) -> None:
        """Declare the scale, the shift and the running statistics, each [channels]."""
        shape = (self.channels,)
        self.scale, self.shift = self.weight("scale", shape), self.weight("shift", shape)
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        self.var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)

    def __call__(self, x: Array, batch: BatchInfo | None) -> Array:
        """Normalise and activate feature maps.

        Args:
            x: Maps [examples, *spatial, channels].
            batch: The training batch, or None to normalise by the running statistics.

        Returns:
            Maps of the same shape and type.
        """
        mean, var = self.measure(x, batch) if batch else self.running_moments()
        normalized = (x - mean) / jnp.sqrt(var + self.conventions.epsilon)
        return relu(normalized * self.scale + self.shift).astype(x.dtype)

    def measure(self, x: Array, batch: BatchInfo) -> Array:
        """Measure a training batch on all devices, without its padding, and `track` the result.

        Args:
            x: This device's maps [examples, *spatial, channels].
            batch: The batch that they belong to.

        Returns:
            Each channel's mean and biased variance, as [2, channels].
        """
        is_real = jnp.expand_dims(batch.mask > 0, range(1, x.ndim))
        count = batch.size * math.prod(x.shape[1:-1])

        def average(values: Array) -> Array:
            total = jnp.sum(values, axis=range(x.ndim - 1), where=is_real)
            return (lax.psum(total, batch.axis_name) if batch.axis_name else total) / count

        x = widen_to_float32(x)
        mean = average(x)
        moments = jnp.stack([mean, average(jnp.square(x - mean))])
        self.track(moments, count)
        return moments

    def running_moments(self) -> Array:
        """Read the running statistics.

        Returns:
            Each channel's mean and variance, as [2, channels].
        """
        return pair(self.mean.value, self.var.value)

    def track(self, moments: Array, count: Array) -> None:
        """Move the running statistics toward those of a batch.

        Args:
            moments: The batch's mean and biased variance, as [2, channels].
            count: The number of values that each of them was measured from.
        """
        if self.is_initializing():
            return
        if self.conventions.unbiased_variance:
            is_variance = np.array([[False], [True]])
            moments *= jnp.where(is_variance, count / jnp.maximum(count - 1, 1), 1)
        keep = self.conventions.momentum
        moved = keep * self.running_moments() + (1 - keep) * moments
        self.mean.value, self.var.value = jnp.split(moved.ravel(), 2)


def relu(x: Array) -> Array:
    """Set negative values to 0. As in PyTorch, the derivative at 0 is 0 and a NaN stays a NaN.

    Args:
        x: Any array.

    Returns:
        An array of the same shape.
    """
    return jnp.where(x <= 0, 0, x)


def average_pool(x: Array) -> Array:
    """Average over windows of 2 at a stride of 2, as a transition does.

    Args:
        x: Maps [examples, *spatial, channels].

    Returns:
        Maps with each side halved and rounded down.
    """
    rank = x.ndim - 2
    window = (1, *[2] * rank, 1)
    sums: Array = lax.reduce_window(x, 0.0, lax.add, window, window, "VALID")
    return sums / (1 << rank)


def max_pool(x: Array) -> Array:
    """Take the maximum over windows of 3 at a stride of 2, as the ImageNet stem does.

    Args:
        x: Maps [examples, *spatial, channels].

    Returns:
        Maps with each side halved and rounded up.
    """
    rank = x.ndim - 2
    window, strides = (1, *[3] * rank, 1), (1, *[2] * rank, 1)
    padding = [(0, 0), *[(1, 1)] * rank, (0, 0)]
    largest: Array = lax.reduce_window(x, -jnp.inf, lax.max, window, strides, padding)
    return largest


def dropout(x: Array, rate: float, name: str, batch: BatchInfo | None) -> Array:
    """Drop values at random, and scale the rest so that their expectation stays the same.

    Args:
        x: Maps [examples, *spatial, channels], or features [examples, channels].
        rate: The share of values to drop.
        name: The layer's name. Layers with different names get independent masks.
        batch: The training batch, or None to drop nothing.

    Returns:
        An array of the same shape.
    """
    if batch is None or not rate:
        return x
    return drop(x, rate, pixel_seeds(batch.seeds, x.shape[1:-1]), layer_seed(name), -1)


def widen_to_float32(x: Array) -> Array:
    """Prepare values for a long sum, which bfloat16 has too few digits for.

    Args:
        x: An array of floats.

    Returns:
        The array as float32, or unchanged if it is float64.
    """
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def pair(first: Array, second: Array) -> Array:
    """Stack two vectors.

    In training, both are neighbouring slices of one flat vector of variables. XLA sees that their
    concatenation is again a slice of it, whereas it would compile a kernel for `jnp.stack`.

    Args:
        first: A vector [channels].
        second: Another vector [channels].

    Returns:
        Both, as [2, channels].
    """
    return jnp.concatenate([first, second]).reshape(2, -1)
