"""Write a model for torchvision and timm, or for the Lasagne recipe."""

import argparse

from densenet_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments.

    Args:
        parser: The command's own parser.
    """
    flags.add_weights(parser)
    add = parser.add_argument
    add("--format", required=True, choices=("torch", "lasagne"), help="for which program")
    add("--output", required=True, metavar="F.safetensors|F.npz", help="the file to write")
    flags.add_task(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command.

    Args:
        arguments: The parsed command line.
    """
    from densenet_jax.files.kinds import check_output
    from densenet_jax.model import load
    from densenet_jax.weights.exporting import EXPORT_KINDS

    output = check_output(arguments.output, EXPORT_KINDS[arguments.format], [arguments.weights])
    load(arguments.weights, task=arguments.task).export(output, arguments.format)
