"""The public functions that tie the parts together."""

from densenet_jax.files.paths import PathLike
from densenet_jax.model import Model
from densenet_jax.nn.computing import Formulation, Precision
from densenet_jax.runtime import devices as local
from densenet_jax.weights.loading import load_weights


def load(
    source: PathLike,
    *,
    formulation: Formulation = "fast",
    precision: Precision = "float32",
    devices: int | None = None,
) -> Model:
    """The model in our `.npz`, the Lasagne recipe's, a PyTorch state dict, or `hf:OWNER/NAME`."""
    local.prepare(devices)
    return Model(load_weights(source), formulation, precision, devices)
