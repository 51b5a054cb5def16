"""Train a model, and test it."""

import argparse

from densenet_jax.cli import flags
from densenet_jax.cli.terminal import Meter
from densenet_jax.options import list_options
from densenet_jax.training.options import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags.

    Args:
        parser: That of the command.
    """
    flags.add_model(parser)

    data = flags.add_data(parser)
    flags.add_options(data, Options, flags.list_group(Options, "data"))
    add = data.add_argument
    add("--validate-test", action="store_const", dest="validate", const="test", help="on test data")
    parser.set_defaults(test_fraction=0.2)

    training = parser.add_argument_group("training", "Defaults follow the recipe.")
    flags.add_options(training, Options, flags.list_group(Options, "training"))
    add = training.add_argument
    add("--load-weights", dest="weights", help="train these further; they decide the model")

    about = "With either output, the same command resumes, and does not repeat a finished run."
    add = parser.add_argument_group("files", about).add_argument
    add("--save-weights", metavar="F.npz", help="the trained model")
    add("--save-errors", metavar="F.npz", help="losses and errors by epoch")
    add("--restart", action="store_true", help="train anew, and replace the run in those files")

    add = flags.add_computing(parser).add_argument
    add("--distributed", action="store_true", help="join the hosts of a Slurm job or a TPU pod")
    add("--coordinator", metavar="ADDRESS:PORT", help="or those that give this address of host 0")
    add("--hosts", type=int, metavar="N", help="how many they are")
    add("--host-index", type=int, metavar="I", help="which of them this is, from 0")


def run(arguments: argparse.Namespace) -> None:
    """Carry the command out.

    Args:
        arguments: The parsed flags.
    """
    from densenet_jax.cli.narrator import Narrator
    from densenet_jax.runtime import hosts
    from densenet_jax.training.defaults import ModelRequest
    from densenet_jax.training.fit import fit

    cluster = flags.given(arguments, "coordinator", "hosts", "host_index")
    joins = arguments.distributed or cluster
    if joins:
        hosts.join_hosts(**cluster, devices=arguments.devices)
    with Meter() as meter:
        narrator = None if joins and not hosts.is_leader() else Narrator(meter)
        finished = fit(
            ModelRequest(arguments.model, flags.model_changes(arguments)),
            arguments.dataset,
            needs_model=False,
            observer=narrator,
            **flags.reading(arguments),
            **flags.given(arguments, "weights", "save_weights", "save_errors", "restart"),
            **flags.given(arguments, *dict(list_options(Options))),
        )
    if narrator:
        narrator.print_results(finished)
