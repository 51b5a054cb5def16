"""The fast formulation's layers. They have the plain layers' variables, but compute by `ops`."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from densenet_jax.nn.layers import Conv, NormRelu, pair
from densenet_jax.ops.batch import BatchInfo
from densenet_jax.ops.convolution import convolve
from densenet_jax.ops.dropout import drop, layer_seed, pixel_seeds
from densenet_jax.ops.normalization import fold, merge_tallies, tally
from densenet_jax.ops.wide_convolution import convolve_at_points, convolve_wide, evaluate_kernel

ARRANGED = "arranged"  # The Flax collection that `arrange_once` keeps its results in.
Tree = TypeVar("Tree")


def arrange_once(module: nn.Module, name: str, arrange: Callable[[], Tree]) -> Tree:
    """Bring weights into the form that a fast operation needs, or reuse an earlier result.

    Stacking and transforming the weights can take longer than predicting one picture. To do it
    only once, evaluate with `mutable=ARRANGED`, and add the collection that comes back to the
    variables of later evaluations.

    Args:
        module: The module that keeps the result.
        name: The result's name in that module. Different layouts need different names.
        arrange: A function that computes the result from the module's variables.

    Returns:
        What `arrange` returns.
    """
    if module.is_mutable_collection("batch_stats"):  # Gradients must reach the weights themselves.
        return arrange()
    if module.has_variable(ARRANGED, name):
        kept: Tree = module.get_variable(ARRANGED, name)
        return kept
    weights = arrange()
    if module.is_mutable_collection(ARRANGED) and not module.is_mutable_collection("params"):
        module.put_variable(ARRANGED, name, weights)
    return weights


class FastConv(Conv):
    """A `Conv` that avoids the cases which XLA runs slowly on a CPU."""

    def __call__(self, x: Array) -> Array:
        """Compute what `Conv` does."""
        kernel = self.kernel(x.ndim - 2, x.shape[-1])
        return convolve(x, kernel, self.stride, self.conventions.for_cpu)

    @nn.nowrap
    def activate_and_convolve(
        self, x: Array, affine: Array, batch: BatchInfo | None, rate: float = 0, name: str = ""
    ) -> Array:
        """Apply `activate`, dropout and then this convolution, without storing the activation.

        This is Winograd's method, which is for a CPU, a size of 3 and a stride of 1.

        Args:
            x: Maps [examples, *spatial, inputs].
            affine: The result [2, inputs] of `FastNormRelu.fold`.
            batch: The training batch, or None to evaluate.
            rate: The rate of dropout.
            name: The name that dropout's mask is derived from.

        Returns:
            Maps [examples, *spatial, outputs].
        """

        def activate_part(x: Array, seeds: Array | None, affine: Array) -> Array:
            x = activate(x, affine)
            if seeds is None or not rate:
                return x
            return drop(x, rate, pixel_seeds(seeds, x.shape[1:-1]), layer_seed(name), -1)

        kernel = self.kernel(x.ndim - 2, x.shape[-1])
        if batch:
            return convolve_wide(activate_part, x, batch.seeds, affine, kernel)
        points = arrange_once(self, "points", lambda: evaluate_kernel(kernel))
        return convolve_at_points(activate_part, x, None, affine, points)


class FastNormRelu(NormRelu):
    """A `NormRelu` whose devices wait for each other once, and not for the mean and the variance.

    Its first derivatives are exact, but its second derivatives in training are not.
    """

    def __call__(self, x: Array, batch: BatchInfo | None) -> Array:
        """Compute what `NormRelu` does."""
        mean, var = self.measure(x, batch) if batch else self.running_moments()
        normalized = (x - mean) * lax.rsqrt(var + self.conventions.epsilon)
        return nn.relu(normalized * self.scale + self.shift).astype(x.dtype)

    def measure(self, x: Array, batch: BatchInfo) -> Array:
        """Compute what `NormRelu.measure` does."""
        mask = jnp.expand_dims(batch.mask, range(1, x.ndim))
        count_up = partial(tally, mask=mask, channel_axis=-1)
        # Without the checkpoint, a CPU would keep a centred copy of `x` for the backward pass.
        counted = (jax.checkpoint(count_up) if self.conventions.for_cpu else count_up)(x)
        moments = merge_tallies(counted[None], batch.axis_name)
        self.track(moments, batch.size * math.prod(x.shape[1:-1]))
        return moments

    def track(self, moments: Array, count: Array) -> None:
        """Do what `NormRelu.track` does. No gradient flows back from the running statistics."""
        super().track(lax.stop_gradient(moments), count)

    def affine(self) -> Array:
        """Read the weights.

        Returns:
            The scale and the shift, as [2, channels].
        """
        return pair(self.scale, self.shift)

    def fold(self, x: Array, batch: BatchInfo | None) -> Array:
        """Reduce the normalisation of `x` to one multiplication and one addition.

        Args:
            x: Maps [examples, *spatial, channels].
            batch: The training batch, or None to normalise by the running statistics.

        Returns:
            The factors and the offsets, as [2, channels], for `activate`.
        """
        affine = self.affine()
        moments = self.measure(x, batch) if batch else self.running_moments()
        return fold(affine, moments, self.conventions.epsilon)


def activate(x: Array, affine: Array) -> Array:
    """Apply a folded normalisation and ReLU.

    Args:
        x: Maps [examples, *spatial, channels].
        affine: The result [2, channels] of `FastNormRelu.fold`.

    Returns:
        Maps of the same shape, in float32.
    """
    return nn.relu(x * affine[0] + affine[1])
