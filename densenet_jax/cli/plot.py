"""Draw losses and errors by epoch, of finished runs or of those in progress."""

import argparse
from pathlib import Path

from densenet_jax.cli.terminal import note
from densenet_jax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments.

    Args:
        parser: The command's own parser.
    """
    add = parser.add_argument
    add("histories", nargs="+", metavar="ERRORS.npz", help="a history or a checkpoint")
    add("--output", metavar="F.png|F.svg|F.pdf", help="the figure (default: ERRORS.plot.png)")
    add("--label", action="append", metavar="TEXT", help="a run's name; give one for each history")
    add("--row", help="also show the paper's error for this row of `reproduce`")


def run(arguments: argparse.Namespace) -> None:
    """Run the command.

    Args:
        arguments: The parsed command line.
    """
    from densenet_jax.reports.figures.curves import plot

    histories, labels, output = arguments.histories, arguments.label, arguments.output
    if output is None:
        first = Path(histories[0])
        output = first.parent / f"{first.stem}.plot.png"
    if labels and not len(labels) == len(set(labels)) == len(histories):
        raise UserError(f"give a different --label for each of the {len(histories)} histories")
    plot(
        dict(zip(labels, histories, strict=True)) if labels else histories,
        output,
        row=arguments.row,
    )
    note(f"wrote {output}")
