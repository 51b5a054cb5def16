"""From an architecture to its Flax module and its variables."""

from functools import lru_cache
from typing import Any, Literal, get_args

import jax
import numpy as np

from densenet_jax import densenet, densenet_fast
from densenet_jax.architectures import Architecture, WideResNetArchitecture
from densenet_jax.errors import require_choice
from densenet_jax.initialization import Scheme, Shape, draw
from densenet_jax.layers import Conv
from densenet_jax.network import Network, Variables
from densenet_jax.wide_resnet import TiledConv, WideResNet

Formulation = Literal["fast", "standard"]
Precision = Literal["float32", "bfloat16"]
_DENSENETS = {"fast": densenet_fast.DenseNet, "standard": densenet.DenseNet}


def build_network(
    architecture: Architecture,
    outputs: int,
    formulation: Formulation = "fast",
    precision: Precision = "float32",
) -> Network[Any]:
    """The module with its default settings; `clone` changes them."""
    require_choice("formulation", formulation, get_args(Formulation))
    require_choice("precision", precision, get_args(Precision))
    if isinstance(architecture, WideResNetArchitecture):
        convolution = TiledConv if formulation == "fast" else Conv
        return WideResNet(architecture, outputs, dtype=precision, convolution=convolution)
    return _DENSENETS[formulation](architecture, outputs, dtype=precision)


@lru_cache(maxsize=8)
def variable_shapes(architecture: Architecture, input_shape: Shape, outputs: int) -> Variables:
    """A `jax.ShapeDtypeStruct` in place of each variable, for examples [*spatial, channels].

    Nothing is allocated. The result is shared between callers, so it must not be changed.
    """
    network = build_network(architecture, outputs, "standard")
    example = jax.ShapeDtypeStruct((1, *input_shape), np.float32)
    with jax.disable_jit():  # Twice as fast as tracing each operation anew for every width.
        shapes: Variables = jax.eval_shape(lambda x: network.init(jax.random.key(0), x), example)
    return shapes


def initial_variables(
    architecture: Architecture, input_shape: Shape, outputs: int, scheme: Scheme, seed: int
) -> Variables:
    """New NumPy variables, distributed as `Network.init` draws them but without compiling."""
    rng = np.random.default_rng(seed)

    def initial(path: Any, variable: jax.ShapeDtypeStruct) -> np.ndarray:
        value = draw(scheme, path[-1].key, variable.shape, rng.standard_normal, rng.random)
        return np.asarray(value, np.float32)

    shapes = variable_shapes(architecture, input_shape, outputs)
    variables: Variables = jax.tree.map_with_path(initial, shapes)
    return variables
