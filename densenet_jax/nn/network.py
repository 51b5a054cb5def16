"""What every network shares: its settings, its calling convention and its head."""

from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from densenet_jax.architectures import Architecture
from densenet_jax.nn.computing import Precision, Scheme
from densenet_jax.nn.layers import Conventions, Dense, dropout
from densenet_jax.ops.batch import BatchInfo
from densenet_jax.ops.dropout import example_seeds
from densenet_jax.ops.pooling import global_pool

# {"params" or "batch_stats": {layer: {variable: array}}}
Variables = dict[str, dict[str, dict[str, Any]]]
ArchitectureT = TypeVar("ArchitectureT", bound=Architecture)


def is_head(layer: str) -> bool:
    """Whether the layer of this name comes after global pooling."""
    return layer.startswith("head_")


class Network(nn.Module, Generic[ArchitectureT]):
    """A body that makes feature maps, global pooling, and a dense head.

    Every method that takes `x` expects [examples, *spatial, channels], with 1 to 3 spatial axes.
    With `train`, it uses batch moments, updates "batch_stats", and needs a "dropout" key if the
    architecture has dropout. `mask` [examples] is 0 for padding, which no moment then sees.
    """

    architecture: ArchitectureT
    outputs: int = 10
    init_scheme: Scheme = "fan-in"
    momentum: float = 0.9  # The share of the old running statistics that an update keeps.
    unbiased_variance: bool = True  # Of the running statistics only.
    dtype: DTypeLike = jnp.float32  # Of feature maps. Variables and the head stay float32.
    products: Precision = "float32"  # What `product_precision` asks of an accelerator.
    axis_name: str | None = None  # The devices that share each batch, if any.
    platform: str | None = None  # What to arrange the work for. None: JAX's default backend.
    frozen_body: bool = False  # Whether the body evaluates even while the head trains.

    def __call__(self, x: Array, train: bool = False, mask: Array | None = None) -> Array:
        """Logits or values [examples, outputs]. A frozen body lets `features` pass as `x`."""
        batch = self._batch(len(x), mask) if train else None
        if x.ndim > 2 or not self.frozen_body:
            x = self._pool(self._maps(x, None if self.frozen_body else batch))
        return self._head(x, batch)

    def feature_maps(self, x: Array) -> Array:
        """The body's last activations [examples, *spatial, channels], in evaluation mode."""
        return self._maps(x, None)

    def features(self, x: Array) -> Array:
        """The head's input [examples, features], in evaluation mode."""
        return self._pool(self._maps(x, None))

    def head(self, maps: Array) -> Array:
        """Logits or values [examples, outputs] from what `feature_maps` returns."""
        return self._head(self._pool(maps), None)

    def body(self, x: Array, batch: BatchInfo | None) -> Array:
        """Each network's own part: from inputs to the last activations, both channels-last."""
        raise NotImplementedError

    @property
    def has_ragged_products(self) -> bool:
        """Whether its products are usually a few vectors and a bit wide, as on maps of 14x14."""
        return False

    @nn.nowrap
    def needs_when_arranged(self, layer: str) -> bool:
        """Whether it still reads the variables of `layer`, given the collection `ARRANGED`."""
        return True

    @nn.nowrap
    def product_precision(self) -> AbstractContextManager[None]:
        """Trace within this context, gradients too, for products as precise as `products` says.

        By JAX's own default, a GPU multiplies float32 in TF32, and a TPU in bfloat16.
        """
        names = {"float32": "highest", "tf32": "high", "bfloat16": "default"}
        # A CPU's default is exact already.
        name = "default" if self.conventions.for_cpu else names[self.products]
        context: AbstractContextManager[None] = jax.default_matmul_precision(name)
        return context

    @property
    def conventions(self) -> Conventions:
        return Conventions(
            self.init_scheme,
            self.architecture.norm_epsilon,
            self.momentum,
            self.unbiased_variance,
            for_cpu=(self.platform or jax.default_backend()) == "cpu",
        )

    def _pool(self, maps: Array) -> Array:
        return global_pool(maps.astype(jnp.float32), self.architecture.pooling)

    def _maps(self, x: Array, batch: BatchInfo | None) -> Array:
        self.architecture.check_input(x.shape[1:])
        x = dropout(jnp.asarray(x, self.dtype), self.architecture.input_dropout, "input", batch)
        return self.body(x, batch)

    @nn.compact
    def _head(self, x: Array, batch: BatchInfo | None) -> Array:
        for number, units in enumerate(self.architecture.head_units, 1):
            x = nn.relu(Dense(self.conventions, units, name=f"head_hidden{number}")(x))
        x = dropout(x, self.architecture.head_dropout, "head", batch)
        return Dense(self.conventions, self.outputs, name="head_output")(x)

    def _batch(self, examples: int, mask: Array | None) -> BatchInfo:
        mask = jnp.ones(examples, jnp.float32) if mask is None else mask.astype(jnp.float32)
        design = self.architecture
        drops = design.dropout or design.input_dropout or design.head_dropout
        key = self.make_rng("dropout") if drops else jax.random.key(0)
        places, size = jnp.arange(examples), mask.sum()
        if self.axis_name is not None:
            places += lax.axis_index(self.axis_name) * examples
            size = lax.psum(size, self.axis_name)
        return BatchInfo(mask, example_seeds(key, places), size, self.axis_name)
