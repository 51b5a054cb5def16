"""Predict on pictures, folders, tables or arrays."""

import argparse
from functools import partial
from pathlib import Path

from densenet_jax.cli import flags
from densenet_jax.cli.terminal import Meter, note
from densenet_jax.errors import UserError, require_counts
from densenet_jax.reports.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_weights(parser)
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a picture, folder, table, .ts, .npy or .npz")
    add("--output", metavar="F.csv|F.npz", help="default: print the table")
    add("--top-k", type=int, metavar="N", help="list the N likeliest labels (default: 1)")
    add("--features", action="store_true", help="give the head's inputs instead")
    flags.add_computing(parser)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from densenet_jax import api, inference
    from densenet_jax.files import check_writable, refuse_overwriting, write_npz
    from densenet_jax.reports.predictions import ranked_rows, value_rows
    from densenet_jax.reports.tables import write_csv

    output, top_k = arguments.output, arguments.top_k
    suffix = Path(output or "").suffix.lower()
    if output is not None:
        if suffix not in (".csv", ".npz"):
            raise UserError(f"the output must end in .csv or .npz, and {output} does not")
        refuse_overwriting(output, [arguments.weights, *arguments.inputs])
        check_writable(output)
    model = api.load(arguments.weights, **flags.computing(arguments))
    task, has_labels = model.task, model.task.kind != "regression" and not arguments.features
    if top_k is not None:
        require_counts(top_k=[top_k])
        if not has_labels:
            raise UserError("--top-k ranks labels, and these outputs are values: leave it out")
    if model.weights.normalization is None and model.normalization:
        note("note: the weights hold no input statistics; using those of CIFAR-10")

    names, inputs = model.read(arguments.inputs)
    with Meter() as meter:
        progress = partial(meter, "predicting")
        if arguments.features:
            values = model.runner(inference.features, inputs, progress)
            columns = tuple(f"feature_{number}" for number in range(values.shape[1]))
        else:
            values, columns = task.decode(model.outputs(inputs, progress)), task.names

    if has_labels and (top_k or task.kind == "classification"):
        rows = ranked_rows(names, columns, values, top_k or 1)
    else:
        rows = value_rows(names, columns, values)
    if suffix == ".npz":
        write_npz(
            output, {"outputs": values, "inputs": np.array(names), "names": np.array(columns)}
        )
    elif suffix == ".csv":
        write_csv(output, rows)
    else:
        for row in rows:
            print("\t".join(printable(x) if isinstance(x, str) else f"{x:.6g}" for x in row))
