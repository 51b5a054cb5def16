"""Train a model, and test it."""

import argparse

from densenet_jax.cli import flags
from densenet_jax.cli.terminal import Meter

TEST_FRACTION = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags.

    Args:
        parser: That of the command.
    """
    flags.add_model(parser)

    data = flags.add_data(parser)
    flags.add_options(data, flags.select(group="data"))
    add = data.add_argument
    add("--validate-test", action="store_const", dest="validate", const="test", help="on test data")

    training = parser.add_argument_group("training", "Defaults follow the recipe.")
    flags.add_options(training, flags.select(group="training"))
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

    if arguments.test_fraction is None and arguments.folds is None:  # Folds test every example.
        arguments.test_fraction = TEST_FRACTION
    cluster = flags.read(arguments, "coordinator", "hosts", "host_index")
    joins = arguments.distributed or cluster
    if joins:
        hosts.join_hosts(**cluster, devices=arguments.devices)
    with Meter() as meter:
        narrator = None if joins and not hosts.is_leader() else Narrator(meter)
        finished = fit(
            ModelRequest(arguments.model, flags.read(arguments, *flags.MODEL_OPTIONS)),
            arguments.dataset,
            needs_model=False,
            observer=narrator,
            **flags.read_data(arguments),
            **flags.read(arguments, "weights", "save_weights", "save_errors", "restart"),
            **flags.read(arguments, *flags.RUN_OPTIONS),
        )
    if narrator:
        narrator.print_results(finished)
