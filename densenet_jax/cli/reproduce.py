"""Run rows of the papers' tables, and list our errors beside theirs."""

import argparse

from densenet_jax.cli import flags
from densenet_jax.cli.terminal import Meter, note


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags.

    Args:
        parser: That of the command.
    """
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="such as L40-k12-C10+ (default: list all, run none)")
    add("--seeds", type=int, default=1, metavar="N", help="run seeds 0 to N - 1 (default: 1)")
    add("--results", default="results", metavar="DIR", help="of the histories (default: results)")
    add("--data-dir", metavar="DIR", help="of the data sets (default: $DENSENET_JAX_DATA)")
    shortening = parser.add_argument_group("shortening", "Such a run fills no row.")
    flags.add_options(shortening, flags.select("epochs", "train_limit", "test_limit"))
    flags.add_computing(parser)


def run(arguments: argparse.Namespace) -> None:
    """Carry the command out.

    Args:
        arguments: The parsed flags.
    """
    from densenet_jax.papers.comparison import compare
    from densenet_jax.papers.published import ROWS
    from densenet_jax.papers.reproducing import CHANGING, HARMLESS, find_rows, unfinished_jobs

    rows, options = find_rows(arguments.rows), flags.read(arguments, *CHANGING, *HARMLESS)
    jobs = unfinished_jobs(rows, arguments.seeds, arguments.results, options)
    if finished := len(rows) * arguments.seeds - len(jobs):
        note(f"note: skipping {finished} finished run(s)")
    for number, job in enumerate(jobs, 1):
        from densenet_jax.cli.narrator import Narrator  # Imports JAX.

        note(f"Run {number}/{len(jobs)}: {job.path}")
        with Meter() as meter:
            narrator = Narrator(meter)
            result = job.run(narrator)
        narrator.print_results(result)
    print(compare(arguments.results, rows or ROWS))
