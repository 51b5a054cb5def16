"""Score a model on a data set's test split, or on all of a source that has no splits."""

import argparse
from functools import partial

from densenet_jax.cli import flags
from densenet_jax.cli.terminal import Meter, note, print_json, print_scores
from densenet_jax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments.

    Args:
        parser: The command's own parser.
    """
    flags.add_weights(parser)
    add = parser.add_argument
    add("--json", action="store_true", help="print one JSON object")
    add("--report", metavar="F.csv", help="scores for each class, label or target")
    add("--confusion", metavar="F.png|F.svg|F.pdf", help="a figure of predicted against true")
    flags.add_options(
        flags.add_data(parser), flags.select("train_limit", "test_limit", "score_all")
    )
    flags.add_computing(parser)
    parser.set_defaults(dataset=None)


def run(arguments: argparse.Namespace) -> None:
    """Run the command.

    Args:
        arguments: The parsed command line.
    """
    from densenet_jax.data.named import cifar
    from densenet_jax.model import load
    from densenet_jax.reports.evaluation import evaluate

    model = load(arguments.weights, task=arguments.task, **flags.read_computing(arguments))
    dataset = arguments.dataset or arguments.test_dataset
    if dataset is None and model.weights.data.format.shape != cifar.SHAPE:
        raise UserError("this model does not take CIFAR's images: name its data with --dataset")
    with Meter() as meter:
        found = evaluate(
            model,
            "cifar10" if dataset is None else dataset,
            progress=partial(meter, "evaluating"),
            **flags.read(arguments, "report", "confusion", "test_limit", "score_all"),
            **flags.read_data(arguments),
        )
    for text in found.notes:
        note(f"note: {text}")
    (print_json if arguments.json else print_scores)(found.metrics, found.task)
