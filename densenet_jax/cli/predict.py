"""Predict on pictures, folders, tables or arrays."""

import argparse

from densenet_jax.cli import flags
from densenet_jax.cli.terminal import Meter, note
from densenet_jax.data.reading import PREDICTING_NAMES
from densenet_jax.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments.

    Args:
        parser: The command's own parser.
    """
    flags.add_weights(parser)
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a picture, folder, table, .ts, .npy or .npz")
    add("--output", metavar="F.csv|F.npz", help="write the table, and do not print it")
    add("--top-k", type=int, metavar="N", help="list the N likeliest labels (default: 1)")
    add("--features", action="store_true", help="give the features that the head reads")
    add("--heatmaps", metavar="DIR", help="draw each input's class activation map there")
    flags.add_options(parser, {name: flags.READING_OPTIONS[name] for name in PREDICTING_NAMES})
    flags.add_task(parser)
    flags.add_computing(parser)


def run(arguments: argparse.Namespace) -> None:
    """Run the command.

    Args:
        arguments: The parsed command line.
    """
    from densenet_jax.files.kinds import Kind, check_output
    from densenet_jax.model import load
    from densenet_jax.reports.predictions import predict

    if arguments.output is not None:  # Loading may mean a download, so check this first.
        check_output(arguments.output, Kind.PREDICTIONS, [arguments.weights, *arguments.inputs])
    model = load(arguments.weights, task=arguments.task, **flags.read_computing(arguments))
    options = flags.read(arguments, "output", "top_k", "features", "heatmaps", *PREDICTING_NAMES)
    with Meter() as meter:
        found = predict(model, arguments.inputs, progress=meter, **options)
    for text in found.notes:
        note(f"note: {text}")
    if arguments.output is None:
        spelling = f".{found.digits}g"
        for row in found.rows():
            print("\t".join(printable(x) if isinstance(x, str) else f"{x:{spelling}}" for x in row))
