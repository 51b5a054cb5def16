"""The tensors of torchvision's and timm's DenseNets: their keys, their layout and their files."""

import argparse
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from densenet_jax.architectures import DenseNetArchitecture
from densenet_jax.errors import UserError
from densenet_jax.files.paths import Location
from densenet_jax.nn.network import Variables
from densenet_jax.weights.assembling import TensorLayout, require_array

EPSILON = 1e-5
SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".tar")  # The last is that of `.pth.tar`.
_COUNTER = "num_batches_tracked"  # PyTorch reads it only when a norm layer has no momentum.
_STEM = "conv0.weight"
_LAYERS = {
    "stem_(conv|norm)": r"features.\g<1>0",
    r"block(\d+)_layer(\d+)_bottleneck_(conv|norm)": r"features.denseblock\1.denselayer\2.\g<3>1",
    r"block(\d+)_layer(\d+)_(conv|norm)": r"features.denseblock\1.denselayer\2.\g<3>2",
    r"transition(\d+)_(conv|norm)": r"features.transition\1.\2",
    "final_norm": "features.norm5",
    "head_output": "classifier",
}
_VARIABLES = {
    "kernel": "weight",
    "bias": "bias",
    "scale": "weight",
    "shift": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def _name_tensor(collection: str, layer: str, name: str) -> str:
    matches = ((re.fullmatch(ours, layer), theirs) for ours, theirs in _LAYERS.items())
    module = next(match.expand(theirs) for match, theirs in matches if match)
    return f"{module}.{_VARIABLES.get(name, name)}"


LAYOUT = TensorLayout(_name_tensor, outputs_first=True)


def to_tensors(variables: Variables) -> dict[str, np.ndarray]:
    """Convert variables to a state dict.

    Args:
        variables: Those of a DenseNet that torchvision can build.

    Returns:
        An array for every key that `load_state_dict(strict=True)` asks for.
    """
    counters = {
        _name_tensor("batch_stats", layer, _COUNTER): np.zeros((), np.int64)
        for layer in variables["batch_stats"]
    }
    return LAYOUT.to_arrays(variables) | counters


def infer_architecture(
    tensors: Mapping[str, np.ndarray], source: str
) -> tuple[DenseNetArchitecture, int, int]:
    """Infer the network from a state dict's keys and shapes.

    Args:
        tensors: As `read` returns them.
        source: What messages call the file.

    Returns:
        The architecture, the number of input channels and the number of outputs.
    """
    last_layers: Counter[int] = Counter()
    for key in tensors:
        if match := re.match(r"features\.denseblock(\d{1,3})\.denselayer(\d{1,3})\.", key):
            last_layers[int(match[1])] = max(last_layers[int(match[1])], int(match[2]))
    if not last_layers:
        raise UserError(
            f"{source} is not a torchvision or timm DenseNet: "
            "none of its keys starts with features.denseblock1.denselayer1"
        )
    if "features.conv1.weight" in tensors:
        raise UserError(
            f"{source} has timm's deep stem, which is not the paper's: "
            "use a DenseNet whose name does not end in d"
        )
    if (rank := np.ndim(tensors.get("features.conv0.weight", 0)) - 2) in (1, 3):
        raise UserError(
            f"{source} is a {rank}D DenseNet, whose size and scale of inputs no file tells: only "
            "2D state dicts can be loaded"
        )
    stem_channels, channels, *_ = require_array(tensors, "features.conv0.weight", 4, source).shape
    first_layer = require_array(tensors, "features.denseblock1.denselayer1.conv2.weight", 4, source)
    design = DenseNetArchitecture(
        blocks=tuple(max(1, last_layers[block + 1]) for block in range(max(*last_layers, 1))),
        growth_rate=len(first_layer),
        stem_channels=stem_channels,
        stem="imagenet",
        bottleneck=True,
        compression=0.5,
        epsilon=EPSILON,
    )
    return design, channels, len(require_array(tensors, "classifier.weight", 2, source))


def read(file: Location) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Read a state dict without running any code from it.

    Args:
        file: A `.safetensors` file, or under any other name a pickle that PyTorch wrote.

    Returns:
        Its tensors under today's spelling of the keys, and its metadata.
    """
    path, source = file.path, str(file)
    try:
        path.open("rb").close()
    except OSError as error:
        raise UserError(f"cannot read {source}: {error.strerror}") from error
    if file.suffix == ".safetensors":
        tensors, metadata = _read_safetensors(path, source)
    else:
        tensors, metadata = _read_pickle(path, source), {}
    return _respell_keys(tensors, source), metadata


def _respell_keys(tensors: dict[str, np.ndarray], source: str) -> dict[str, np.ndarray]:
    """Give the tensors torchvision's keys, whatever modules the network was wrapped in.

    The body is the one module with a `conv0`. The head is the one dense layer outside it.
    """
    tensors = {key: value for key, value in tensors.items() if not key.endswith(_COUNTER)}
    bodies = [x.removesuffix(_STEM) for x in tensors if x == _STEM or x.endswith(f".{_STEM}")]
    if len(bodies) > 1:
        raise UserError(
            f"{source} holds {len(bodies)} networks, under {bodies[0]!r:.60} and "
            f"{bodies[1]!r:.60}: save the state dict of one of them"
        )
    body = bodies[0] if bodies else "features."
    outside = {key: value for key, value in tensors.items() if not key.startswith(body)}
    heads = [
        key.removesuffix("weight")
        for key, value in outside.items()
        if key.endswith(".weight") and value.ndim == 2
    ]
    if len(heads) > 1:
        raise UserError(
            f"{source} has {len(heads)} dense layers, such as {heads[0]!r:.60} and "
            f"{heads[1]!r:.60}, and does not say what lies between them: save it with a head of one"
        )
    respelled = {}
    for key, value in tensors.items():
        name = key
        if key not in outside:
            # torchvision once wrote `norm.1`, and MONAI has a module `layers` in each dense layer.
            name = re.sub(r"\b(norm|conv)\.([12])\.", r"\1\2.", key.removeprefix(body))
            name = "features." + name.replace(".layers.", ".")
        elif heads and key.startswith(heads[0]):
            name = "classifier." + key.removeprefix(heads[0])
        respelled[name] = value
    return respelled


def _read_safetensors(path: Path, source: str) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="numpy") as file:
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (No dict.)
            metadata = file.metadata() or {}
    except (SafetensorError, OSError, TypeError, AttributeError) as error:
        raise UserError(f"{source} is not a whole .safetensors file: {error}") from error
    # NumPy does not count bfloat16 among its floating-point types.
    return {
        key: tensor.astype(np.float32) if tensor.dtype.name == "bfloat16" else tensor
        for key, tensor in tensors.items()
    }, metadata


def _read_pickle(path: Path, source: str) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError as error:
        raise UserError(
            f"reading {source} needs PyTorch: install torch, or give a .safetensors file"
        ) from error

    try:
        # timm's training checkpoints hold their flags in a Namespace, which is plain data.
        with torch.serialization.safe_globals([argparse.Namespace]), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch warns at length about pickle protocols.
            content = torch.load(path, map_location="cpu", weights_only=True)
        for wrapper in ("state_dict", "model_state_dict", "model", "net", "network"):
            content = content.get(wrapper, content)
        tensors = {str(key): value for key, value in content.items() if torch.is_tensor(value)}
        if sum(tensor.numel() for tensor in tensors.values()) > path.stat().st_size:
            raise ValueError("its tensors are views that claim more values than the file holds")
        return {
            key: (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
            for key, tensor in tensors.items()
        }
    except Exception as error:  # Unpickling a damaged file can raise anything.
        raise UserError(
            f"{source} is not a whole state dict of plain tensors, and other objects could run "
            "code: write it again with torch.save(model.state_dict(), ...)"
        ) from error
