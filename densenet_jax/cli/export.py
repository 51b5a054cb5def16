"""Write a model for torchvision and timm, or for the Lasagne recipe."""

import argparse

from densenet_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_weights(parser)
    parser.add_argument("--format", required=True, choices=("torch", "lasagne"))
    parser.add_argument("--output", required=True, metavar="F.safetensors|F.npz")


def run(arguments: argparse.Namespace) -> None:
    from densenet_jax import api
    from densenet_jax.files.writing import check_writable, refuse_overwriting

    refuse_overwriting(arguments.output, [arguments.weights])
    check_writable(arguments.output)
    api.load(arguments.weights).export(arguments.output, arguments.format)
