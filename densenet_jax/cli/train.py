"""Train a model, and test it."""

import argparse

from densenet_jax.cli import flags
from densenet_jax.cli.terminal import Meter

_OPTIONS = (
    *("recipe", "epochs", "batch_size", "learning_rate", "weight_decay", "init", "augment", "seed"),
    *("validate", "test_fraction", "train_limit", "test_limit", "freeze_body", "restart"),
    *("optimizer", "shift", "weights", "save_weights", "save_errors"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)

    add = flags.add_data(parser).add_argument
    add("--augment", action=argparse.BooleanOptionalAction, help="default: on CIFAR and photos")
    add("--shift", type=int, metavar="N", help="augment by shifts of up to N (on CIFAR: 4)")
    add("--validate", action=argparse.BooleanOptionalAction, help="on held-out training data")
    add("--validate-test", action="store_const", dest="validate", const="test", help="on test data")
    add(
        "--test-fraction",
        type=float,
        default=0.2,
        metavar="SHARE",
        help="held out if there is no test data (default: 0.2)",
    )

    add = parser.add_argument_group("training", "Defaults follow the recipe.").add_argument
    add("--recipe", choices=("lasagne", "paper", "wrn", "quick"), help="default: as suits the data")
    add("--optimizer", choices=("adamw", "muon"), help="implies --recipe quick")
    add("--epochs", type=int, metavar="N", help="default on CIFAR: 300")
    add("--eta", type=float, dest="learning_rate", help="learning rate (default on CIFAR: 0.1)")
    add("--batch-size", type=int, metavar="N", help="over all devices (default on CIFAR: 64)")
    add("--weight-decay", type=float, metavar="DECAY", help="the coefficient of w in the gradient")
    add("--init", choices=("fan-in", "fan-out"), help="how new weights are scaled")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--load-weights", dest="weights", help="train these further; they decide the model")
    add("--freeze-body", action="store_true", help="train only the head of the loaded weights")

    files = parser.add_argument_group("files", "With either output, the same command resumes.")
    files.add_argument("--save-weights", metavar="F.npz", help="the trained model")
    files.add_argument("--save-errors", metavar="F.npz", help="losses and errors by epoch")
    files.add_argument("--restart", action="store_true", help="ignore the checkpoint")

    add = flags.add_computing(parser).add_argument
    add("--distributed", action="store_true", help="join the hosts of a Slurm job or a TPU pod")
    add("--coordinator", metavar="ADDRESS:PORT", help="or those that give this address of host 0")
    add("--hosts", type=int, metavar="N", help="how many they are")
    add("--host-index", type=int, metavar="I", help="which of them this is, from 0")


def run(arguments: argparse.Namespace) -> None:
    from densenet_jax import api
    from densenet_jax.cli.narrator import Narrator
    from densenet_jax.runtime import hosts
    from densenet_jax.training.defaults import ModelRequest

    cluster = flags.given(arguments, "coordinator", "hosts", "host_index")
    joins = arguments.distributed or cluster
    if joins:
        hosts.join_hosts(**cluster, devices=arguments.devices)
    with Meter() as meter:
        narrator = None if joins and not hosts.is_leader() else Narrator(meter)
        finished = api.fit(
            ModelRequest(arguments.model, flags.model_changes(arguments)),
            arguments.dataset,
            observer=narrator,
            **flags.reading(arguments),
            **flags.computing(arguments),
            **flags.given(arguments, *_OPTIONS),
        )
    if narrator:
        narrator.finished(finished)
