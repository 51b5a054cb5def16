"""List a model's stages with their shapes, parameters and FLOPs, and its memory in training."""

import argparse
import json

from densenet_jax.architectures import architecture
from densenet_jax.cli import flags
from densenet_jax.options import parse_integers

_OPTIONS = ("batch_size", "formulation", "precision")
# The default shape of an example and number of classes, by the kind of stem.
CIFAR = (32, 32, 3), 10
IMAGENET = (224, 224, 3), 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags.

    Args:
        parser: That of the command.
    """
    add = parser.add_argument
    add(
        "--input-shape",
        type=parse_integers,
        metavar="N,...,CHANNELS",
        help="default: 32,32,3, or 224,224,3 with the ImageNet stem",
    )
    add("--classes", type=int, metavar="N", help="outputs (default: 10, or 1000 with that stem)")
    flags.add_options(parser, flags.select(*_OPTIONS))
    add("--json", action="store_true", help="print one JSON object")
    flags.add_model(parser)


def run(arguments: argparse.Namespace) -> None:
    """Carry the command out.

    Args:
        arguments: The parsed flags.
    """
    from densenet_jax.reports.summary import summary

    design = architecture(
        arguments.model or "densenet", **flags.read(arguments, *flags.MODEL_OPTIONS)
    )
    shape, classes = IMAGENET if getattr(design, "stem", None) == "imagenet" else CIFAR
    found = summary(
        design,
        shape if arguments.input_shape is None else arguments.input_shape,
        classes if arguments.classes is None else arguments.classes,
        **flags.read(arguments, *_OPTIONS),
    )
    print(json.dumps(found.as_dict()) if arguments.json else found)
