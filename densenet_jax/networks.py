"""Building the Flax module that an architecture describes."""

from typing import Any

from densenet_jax import densenet, densenet_fast
from densenet_jax.architectures import Architecture, WideResNetArchitecture
from densenet_jax.nn.computing import Formulation, Precision, require_computable
from densenet_jax.nn.network import Network
from densenet_jax.wide_resnet import WideResNet

_DENSENETS = {"fast": densenet_fast.DenseNet, "standard": densenet.DenseNet}


def build_network(
    architecture: Architecture,
    outputs: int,
    formulation: Formulation = "fast",
    precision: Precision = "float32",
) -> Network[Any]:
    """Build a network. Its method `clone` changes the settings that have no argument here.

    Args:
        architecture: The network's description.
        outputs: The number of logits or values for each example.
        formulation: "fast", or "standard" for plain `lax`. Both use the same variables.
        precision: "float32", "tf32" or "bfloat16", for the feature maps and the products.

    Returns:
        The Flax module, which holds no variables.
    """
    require_computable(formulation, precision)
    settings: dict[str, Any] = {
        "dtype": "bfloat16" if precision == "bfloat16" else "float32",
        "products": precision,
    }
    if isinstance(architecture, WideResNetArchitecture):
        return WideResNet(architecture, outputs, fast=formulation == "fast", **settings)
    return _DENSENETS[formulation](architecture, outputs, **settings)
