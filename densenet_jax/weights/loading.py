"""Opening weights of any kind."""

from densenet_jax.files.npz import read_npz
from densenet_jax.files.paths import PathLike, expand_home, locate
from densenet_jax.weights import lasagne, native, pretrained, state_dicts
from densenet_jax.weights.weights import Weights


def load_weights(source: PathLike) -> Weights:
    """Read a model in any format that we know.

    Args:
        source: Our `.npz` or checkpoint, the Lasagne recipe's `.npz`, a PyTorch state dict, or
            `hf:OWNER/NAME`.

    Returns:
        The model as plain data.
    """
    file = locate(source)
    name = file.typed
    if name.startswith(pretrained.HUB_PREFIX):
        return pretrained.from_hub(name)
    if file.suffix in state_dicts.SUFFIXES:
        # The hub's cache holds links, so the config lies beside the name, not beside its target.
        return pretrained.from_file(file, expand_home(name).with_name("config.json"))
    arrays = read_npz(file)
    if any(key.startswith("arr_") for key in arrays):
        return lasagne.from_arrays(arrays, name)
    return native.from_arrays(arrays, name)
