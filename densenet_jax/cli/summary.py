"""List a model's stages with their shapes, parameters and FLOPs, and its memory in training."""

import argparse
import json

from densenet_jax.architectures import architecture
from densenet_jax.cli import flags
from densenet_jax.options import parse_integers
from densenet_jax.training.options import Options

CIFAR = (32, 32, 3), 10
IMAGENET = (224, 224, 3), 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--input-shape",
        type=parse_integers,
        metavar="N,...,CHANNELS",
        help="default: 32,32,3, or 224,224,3 with the ImageNet stem",
    )
    add("--classes", type=int, metavar="N", help="outputs (default: 10, or 1000 with that stem)")
    flags.add_options(parser, Options, ["batch_size"])
    add("--json", action="store_true", help="print one JSON object")
    flags.add_model(parser)
    flags.add_computing(parser, devices=False)


def run(arguments: argparse.Namespace) -> None:
    from densenet_jax.reports.summary import summary

    design = architecture(arguments.model or "densenet", **flags.model_changes(arguments))
    shape, classes = IMAGENET if getattr(design, "stem", None) == "imagenet" else CIFAR
    found = summary(
        design,
        shape if arguments.input_shape is None else arguments.input_shape,
        classes if arguments.classes is None else arguments.classes,
        **flags.given(arguments, "batch_size", "formulation", "precision"),
    )
    print(json.dumps(found.as_dict()) if arguments.json else found)
