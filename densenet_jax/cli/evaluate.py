"""Score a model on a data set's test split, or on all of a source that has no splits."""

import argparse
import json
import math
from dataclasses import replace
from functools import partial

from densenet_jax.cli import flags
from densenet_jax.cli.terminal import Meter, note, print_metrics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_weights(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    flags.add_data(parser)
    flags.add_computing(parser)


def run(arguments: argparse.Namespace) -> None:
    from densenet_jax import api
    from densenet_jax.data.splitting import first_few
    from densenet_jax.model import resized

    model = api.load(arguments.weights, **flags.computing(arguments))
    dataset = model.load_dataset(arguments.dataset, **flags.reading(arguments))
    if arguments.image_size:
        model = replace(model, weights=resized(model.weights, dataset.format))
    for text in dataset.notes:
        note(f"note: {text}")
    if model.weights.normalization is None:
        source = dataset.name if dataset.test else "CIFAR-10"
        note(f"note: the weights hold no input statistics; using those of {source}")
    model, split = model.matched(dataset)
    split = first_few(dataset, split, arguments.test_limit, seed=0)
    with Meter() as meter:
        outputs = model.outputs(split.inputs, partial(meter, "evaluating"))
    metrics = model.task.score(outputs, split.targets)
    if arguments.json:
        print(json.dumps({name: x if math.isfinite(x) else None for name, x in metrics.items()}))
    else:
        print_metrics(metrics, "test ")
