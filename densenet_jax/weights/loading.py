"""Opening weights of any kind."""

import os
from pathlib import Path

from densenet_jax.files.npz import read_npz
from densenet_jax.files.paths import PathLike, expand_home
from densenet_jax.weights import lasagne, native, pretrained
from densenet_jax.weights.weights import Weights


def load_weights(source: PathLike) -> Weights:
    """The model in our `.npz`, the Lasagne recipe's, a PyTorch state dict, or `hf:OWNER/NAME`."""
    name = os.fspath(source)
    if name.startswith(pretrained.HUB_PREFIX):
        return pretrained.from_hub(name)
    if Path(name).suffix.lower() in pretrained.SUFFIXES:
        return pretrained.from_file(expand_home(name), name)
    arrays = read_npz(name)
    if any(key.startswith("arr_") for key in arrays):
        return lasagne.from_arrays(arrays, name)
    return native.from_arrays(arrays, name)
