"""A network's variables, made from its outline so that nothing is traced or compiled."""

from typing import Any

import jax
import numpy as np

from densenet_jax.architectures import Architecture
from densenet_jax.nn.computing import Scheme
from densenet_jax.nn.initialization import Shape, draw
from densenet_jax.nn.network import Variables
from densenet_jax.nn.outline import outline


def variable_shapes(architecture: Architecture, input_shape: Shape, outputs: int) -> Variables:
    """A `jax.ShapeDtypeStruct` in place of each variable, for examples [*spatial, channels]."""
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
    """New NumPy variables, distributed as `Network.init` draws them but without compiling."""
    rng = np.random.default_rng(seed)

    def initial(path: Any, variable: jax.ShapeDtypeStruct) -> np.ndarray:
        value = draw(scheme, path[-1].key, variable.shape, rng.standard_normal, rng.random)
        return np.asarray(value, np.float32)

    shapes = variable_shapes(architecture, input_shape, outputs)
    variables: Variables = jax.tree.map_with_path(initial, shapes)
    return variables
