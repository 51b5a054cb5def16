"""torchvision and timm DenseNets, from a file or the hub, with preprocessing and class names."""

import dataclasses
import importlib.util
import json
import math
import runpy
from pathlib import Path
from typing import Any

from densenet_jax.architectures import DROPOUT_FIELDS, Architecture
from densenet_jax.data.description import DataDescription, InputFormat, Normalization
from densenet_jax.errors import UserError
from densenet_jax.tasks import Classification
from densenet_jax.weights import state_dicts
from densenet_jax.weights.adapting import adapt_normalization
from densenet_jax.weights.assembling import assemble_weights
from densenet_jax.weights.metadata import check_consistent, parse_description, typed
from densenet_jax.weights.weights import Weights, number_outputs

HUB_PREFIX = "hf:"
SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
METADATA_KEY = "densenet_jax"  # Where an exported file keeps its description.
_IMAGENET_CLASSES = 1000
_IMAGENET = {
    "input_size": [3, 224, 224],
    "crop_pct": 0.875,
    "crop_mode": "center",
    "interpolation": "bicubic",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}


def from_file(path: Path, source: str, config_path: Path | None = None) -> Weights:
    """A state dict, as its own metadata describes it, or else timm's `config.json` beside it."""
    tensors, metadata = state_dicts.read(path, source)
    design, channels, outputs = state_dicts.inferred(tensors, source)
    if METADATA_KEY in metadata:
        model = parse_description(metadata[METADATA_KEY], source)
        # The tensors decide the body, since these keys can hold no other.
        rates = {name: getattr(model.architecture, name) for name in DROPOUT_FIELDS}
        model = dataclasses.replace(model, architecture=dataclasses.replace(design, **rates))
    else:
        model = _configured(design, channels, outputs, config_path or path.with_name("config.json"))
    return assemble_weights(model, tensors, state_dicts.LAYOUT, source)


def from_hub(source: str) -> Weights:
    """`hf:OWNER/NAME` or `hf:OWNER/NAME@REVISION`. A model in the cache needs no connection."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository, _, revision = source.removeprefix(HUB_PREFIX).partition("@")

    def fetch(name: str) -> Path:
        cached = try_to_load_from_cache(repository, name, revision=revision or None)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(repository, name, revision=revision or None))

    try:
        config, path = fetch("config.json"), fetch("model.safetensors")
    except errors.HFValidationError as error:
        raise UserError(
            f"{source} does not name a model: write it like hf:timm/densenet121.tv_in1k"
        ) from error
    except Exception as error:  # The client passes on its HTTP library's errors, which vary.
        raise UserError(
            f"cannot get {source} from the Hugging Face hub ({type(error).__name__}): check the "
            "name and the connection, or give a local model.safetensors with its config.json"
        ) from error
    return from_file(path, source, config)


def _configured(design: Architecture, channels: int, outputs: int, config_path: Path) -> Weights:
    """A model without variables, from timm's configuration and, for the rest, ImageNet's."""
    try:
        config = json.loads(config_path.read_bytes()) if config_path.is_file() else {}
        # timm nests the preprocessing, and once kept it at the top.
        if "pretrained_cfg" not in config and "crop_pct" not in config:
            config = {}  # Another program's.
        settings = _IMAGENET | config.get("pretrained_cfg", {}) | config
        names = _class_names(settings, outputs)
        mean, std = (
            tuple(255 * value for value in typed(tuple[float, ...], settings[key]))
            for key in ("mean", "std")
        )
        model = Weights(
            architecture=dataclasses.replace(design, pooling=settings.get("global_pool", "avg")),
            variables={},
            data=DataDescription(
                format=_input_format(settings, channels),
                task=Classification(names or number_outputs(outputs)),
                normalization=adapt_normalization(Normalization(mean, std), channels),
                names_known=bool(names),
            ),
        )
        check_consistent(model)
    except (OSError, TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
        raise UserError(f"cannot use {config_path}: {error}; mend it or move it away") from error
    return model


def _input_format(settings: dict[str, Any], channels: int) -> InputFormat:
    _, height, width = typed(tuple[int, ...], settings["input_size"])
    if settings["crop_mode"] != "center" or height != width:
        raise ValueError("only a square crop from the centre is supported")
    fields = {
        "shape": [height, width, channels],
        "short_side": math.floor(height / typed(float, settings["crop_pct"])),
        "interpolation": settings["interpolation"],
    }
    format: InputFormat = typed(InputFormat, fields)
    return format


def _class_names(settings: dict[str, Any], outputs: int) -> tuple[str, ...]:
    """The configuration's names, else ImageNet's for 1000 outputs as timm assumes, else none."""
    if not (labels := settings.get("label_names")):
        return _imagenet_names() if outputs == _IMAGENET_CLASSES else ()
    if isinstance(labels, dict):
        labels = [labels.get(number, number) for number in number_outputs(outputs)]
    if len(labels) != outputs:
        raise ValueError(f"it names {len(labels)} classes, and the weights have {outputs}")
    return tuple(map(str, labels))


def _imagenet_names() -> tuple[str, ...]:
    """From a table that tensorflow-datasets ships, read without that package's slow import."""
    package = importlib.util.find_spec("tensorflow_datasets")
    if package is None or package.origin is None:
        return ()
    table = Path(package.origin).parent / "datasets" / "siscore" / "labels.py"
    return tuple(runpy.run_path(str(table))["IMAGENET_LABELS_LIST"]) if table.is_file() else ()
