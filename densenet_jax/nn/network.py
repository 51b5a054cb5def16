"""The base class of every network: its settings, the way it is called, and its head."""

from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from densenet_jax.architectures import Architecture
from densenet_jax.nn.computing import Formulation, Precision, Scheme
from densenet_jax.nn.layers import Conventions, Dense, dropout, relu, widen_to_float32
from densenet_jax.ops.batch import BatchInfo
from densenet_jax.ops.dropout import example_seeds
from densenet_jax.ops.pooling import global_pool

# {"params" or "batch_stats": {layer: {variable: array}}}
Variables = dict[str, dict[str, dict[str, Any]]]
ArchitectureT = TypeVar("ArchitectureT", bound=Architecture)

# JAX's names for the precision of a product whose operands are float32.
MATMUL_PRECISIONS = {"float32": "highest", "tf32": "high", "bfloat16": "default"}


def is_head(layer: str) -> bool:
    """Tell whether a layer belongs to the head.

    Args:
        layer: The layer's name in the variables.

    Returns:
        True if it comes after global pooling.
    """
    return layer.startswith("head_")


class Network(nn.Module, Generic[ArchitectureT]):
    """A body that makes feature maps, followed by global pooling and a fully connected head.

    Inputs are standardised, and [examples, *spatial, channels] with one to three spatial axes.

    Attributes:
        architecture: The description of the layers.
        outputs: The number of logits or values for each example.
        init_scheme: The distributions that `init` draws weights from.
        momentum: The share of the old running statistics that a training step keeps.
        unbiased_variance: Whether the running variance divides by n - 1. A batch's own never does.
        dtype: The type of the feature maps. The variables and the head stay float32.
        products: How precisely a GPU or a TPU multiplies float32. See `product_precision`.
        axis_name: The name of the mapped axis of devices that share each batch, if there is one.
        platform: The kind of device to arrange the work for. None means JAX's default backend.
        frozen_body: Whether the body stays in evaluation mode while the head trains.
    """

    architecture: ArchitectureT
    outputs: int = 10
    init_scheme: Scheme = "fan-in"
    momentum: float = 0.9
    unbiased_variance: bool = True
    dtype: DTypeLike = jnp.float32
    products: Precision = "float32"
    axis_name: str | None = None
    platform: str | None = None
    frozen_body: bool = False

    def __call__(self, x: Array, train: bool = False, mask: Array | None = None) -> Array:
        """Apply the whole network.

        Args:
            x: The inputs. With a frozen body, the result of `features` may be given instead.
            train: Whether to normalise by the batch's own moments and to update "batch_stats".
                An architecture with dropout then needs a random key called "dropout".
            mask: 1 for each real example and 0 for padding, as [examples]. The moments leave the
                padding out. By default all examples are real.

        Returns:
            Logits or values [examples, outputs].
        """
        batch = self._describe_batch(len(x), mask) if train else None
        if x.ndim > 2 or not self.frozen_body:
            x = self._pool(self._apply_body(x, None if self.frozen_body else batch))
        return self._apply_head(x, batch)

    def feature_maps(self, x: Array) -> Array:
        """Apply the body, in evaluation mode.

        Args:
            x: The inputs.

        Returns:
            The last activations [examples, *spatial, channels].
        """
        return self._apply_body(x, None)

    def features(self, x: Array) -> Array:
        """Apply the body and global pooling, in evaluation mode.

        Args:
            x: The inputs.

        Returns:
            The head's input [examples, features].
        """
        return self._pool(self._apply_body(x, None))

    def head(self, maps: Array) -> Array:
        """Apply global pooling and the head, in evaluation mode.

        Args:
            maps: The result of `feature_maps`.

        Returns:
            Logits or values [examples, outputs].
        """
        return self._apply_head(self._pool(maps), None)

    def body(self, x: Array, batch: BatchInfo | None) -> Array:
        """Compute the feature maps. Each kind of network defines this.

        Args:
            x: The inputs, as `dtype`.
            batch: The training batch, or None to evaluate.

        Returns:
            The last activations [examples, *spatial, channels].
        """
        raise NotImplementedError

    @property
    def formulation(self) -> Formulation:
        """Whether the network is plain `lax` ("standard") or is computed by `ops` ("fast")."""
        return "standard"

    @property
    def trains_slowly_in_loops(self) -> bool:
        """Whether its training step should be kept out of `lax.scan` and `lax.fori_loop`.

        The convolutions that JAX derives for a gradient have unusual layouts. XLA's CPU compiler
        rewrites them for its fast routines only outside loops.
        """
        return self.formulation == "standard" and self.conventions.for_cpu

    @property
    def has_ragged_products(self) -> bool:
        """Whether the rows of most of its matrix products end in a part of a CPU's vector.

        That is so on maps of 14x14 and 7x7, and it decides which of XLA's libraries is faster.
        """
        return False

    @nn.nowrap
    def needs_when_arranged(self, layer: str) -> bool:
        """Tell whether a layer's variables are still read once the weights have been arranged.

        Args:
            layer: The layer's name in the variables.

        Returns:
            False if the collection of `fast_layers.arrange_once` replaces them in evaluation.
        """
        return True

    @nn.nowrap
    def product_precision(self) -> AbstractContextManager[None]:
        """Make all products as precise as `products` says, whatever JAX's default is.

        By JAX's default, a GPU multiplies float32 in TF32 and a TPU in bfloat16. The network's
        methods enter this context themselves. Code that differentiates the fast formulation must
        enter it too, because JAX traces a hand-written gradient after the method has returned.

        Returns:
            A context manager, which applies to all that is traced inside it.
        """
        # A CPU's default is exact already.
        name = "default" if self.conventions.for_cpu else MATMUL_PRECISIONS[self.products]
        context: AbstractContextManager[None] = jax.default_matmul_precision(name)
        return context

    @property
    def conventions(self) -> Conventions:
        """The settings that the layers need."""
        return Conventions(
            self.init_scheme,
            self.architecture.norm_epsilon,
            self.momentum,
            self.unbiased_variance,
            for_cpu=(self.platform or jax.default_backend()) == "cpu",
        )

    def _pool(self, maps: Array) -> Array:
        return global_pool(widen_to_float32(maps), self.architecture.pooling)

    def _apply_body(self, x: Array, batch: BatchInfo | None) -> Array:
        self.architecture.check_input(x.shape[1:])
        x = dropout(jnp.asarray(x, self.dtype), self.architecture.input_dropout, "input", batch)
        with self.product_precision():
            return self.body(x, batch)

    @nn.compact
    def _apply_head(self, x: Array, batch: BatchInfo | None) -> Array:
        # Flax's ReLU has a hand-written derivative, which the standard formulation does without.
        activate = relu if self.formulation == "standard" else nn.relu
        with self.product_precision():
            for number, units in enumerate(self.architecture.head_units, 1):
                x = activate(Dense(self.conventions, units, name=f"head_hidden{number}")(x))
            x = dropout(x, self.architecture.head_dropout, "head", batch)
            return Dense(self.conventions, self.outputs, name="head_output")(x)

    def _describe_batch(self, examples: int, mask: Array | None) -> BatchInfo:
        mask = jnp.ones(examples, jnp.float32) if mask is None else mask.astype(jnp.float32)
        design = self.architecture
        has_dropout = design.dropout or design.input_dropout or design.head_dropout
        key = self.make_rng("dropout") if has_dropout else jax.random.key(0)
        # An example's seed depends on its place in the whole batch, and so not on the devices.
        places, size = jnp.arange(examples), mask.sum()
        if self.axis_name is not None:
            places += lax.axis_index(self.axis_name) * examples
            size = lax.psum(size, self.axis_name)
        return BatchInfo(mask, example_seeds(key, places), size, self.axis_name)
