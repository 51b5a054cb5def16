"""A network's variables, made from its outline, so that nothing has to be traced or compiled."""

import jax
import numpy as np

from densenet_jax.architectures import Architecture
from densenet_jax.nn.computing import Scheme
from densenet_jax.nn.initialization import Shape, draw
from densenet_jax.nn.network import Variables
from densenet_jax.nn.outline import outline


def variable_shapes(architecture: Architecture, input_shape: Shape, outputs: int) -> Variables:
    """Describe a network's variables without allocating them.

    Args:
        architecture: The network's description.
        input_shape: One example's shape, [*spatial, channels].
        outputs: The number of logits or values for each example.

    Returns:
        The tree that `Network.init` gives, with a `jax.ShapeDtypeStruct` in place of each array.
    """
    params = {
        name: {
            variable: jax.ShapeDtypeStruct(shape, np.float32) for variable, shape in layer.items()
        }
        for stage in outline(architecture, input_shape, outputs)
        for name, layer in stage.layers.items()
    }
    norms = {name: layer["scale"] for name, layer in params.items() if "scale" in layer}
    statistics = {name: {"mean": each, "var": each} for name, each in norms.items()}
    return {"params": params, "batch_stats": statistics}


def initial_variables(
    architecture: Architecture, input_shape: Shape, outputs: int, scheme: Scheme, seed: int
) -> Variables:
    """Draw new variables with NumPy, from the same distributions as `Network.init`.

    Args:
        architecture: The network's description.
        input_shape: One example's shape, [*spatial, channels].
        outputs: The number of logits or values for each example.
        scheme: Whose distributions to follow.
        seed: The seed of the random numbers.

    Returns:
        The weights and the running statistics, as float32 arrays.
    """
    rng = np.random.default_rng(seed)

    def draw_value(
        path: tuple[jax.tree_util.DictKey, ...], variable: jax.ShapeDtypeStruct
    ) -> np.ndarray:
        value = draw(scheme, str(path[-1].key), variable.shape, rng.standard_normal, rng.random)
        return np.asarray(value, np.float32)

    shapes = variable_shapes(architecture, input_shape, outputs)
    variables: Variables = jax.tree.map_with_path(draw_value, shapes)
    return variables
