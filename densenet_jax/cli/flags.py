"""The groups of flags that several commands share, and reading them back."""

import argparse
from collections.abc import Mapping
from typing import Any

from densenet_jax.architectures import DENSENETS, DenseNetArchitecture, WideResNetArchitecture
from densenet_jax.data.reading import Reading
from densenet_jax.options import Option, list_options
from densenet_jax.training.options import Options

MODEL_OPTIONS = dict([*list_options(WideResNetArchitecture), *list_options(DenseNetArchitecture)])
READING_OPTIONS = dict(list_options(Reading))
RUN_OPTIONS = dict(list_options(Options))


def select(*names: str, group: str | None = None) -> dict[str, Option]:
    """Pick some of a run's options.

    Args:
        *names: Single options.
        group: A heading of `--help`, all of whose options are picked.

    Returns:
        Their declarations, by name.
    """
    return {name: x for name, x in RUN_OPTIONS.items() if name in names or x.group == group}


def add_options(parser: "argparse._ActionsContainer", options: Mapping[str, Option]) -> None:
    """Add a flag for each declared option. One that is not given parses as None.

    Args:
        parser: A parser, or one of its groups.
        options: The declarations, by name.
    """
    for name, option in options.items():
        values = option.values
        how: dict[str, Any] = {"type": values.parse, "choices": values.choices}
        if values.parse is None:
            how = {"action": argparse.BooleanOptionalAction if option.negatable else "store_true"}
        elif values.metavar:
            how["metavar"] = values.metavar
        spellings = option.flags or [f"--{name.replace('_', '-')}"]
        parser.add_argument(*spellings, dest=name, default=None, help=option.help, **how)


def read(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Collect the flags that the user gave, so that the others keep Python's defaults.

    Args:
        arguments: The parsed flags.
        *names: Those to look at.

    Returns:
        The values that are not None, by name.
    """
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def add_weights(parser: argparse.ArgumentParser) -> None:
    """Add the argument that names a trained model.

    Args:
        parser: That of a command.
    """
    parser.add_argument(
        "weights",
        metavar="WEIGHTS",
        help="our .npz, the Lasagne recipe's, a torchvision or timm state dict, or hf:OWNER/NAME",
    )


def add_task(parser: argparse.ArgumentParser) -> None:
    """Add `--task` to a command that takes weights, and no data set.

    Args:
        parser: That of the command.
    """
    choices = READING_OPTIONS["task"].values.choices
    parser.add_argument("--task", choices=choices, help="what a state dict's outputs are for")


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add `--model`, and the flags of `MODEL_OPTIONS`.

    Args:
        parser: That of a command.
    """
    about = "Dimensions and outputs follow the data. The other flags change the chosen --model."
    group = parser.add_argument_group("model", about)
    names = f"{', '.join(DENSENETS)} or wrn-DEPTH-WIDTH"
    group.add_argument("--model", help=f"{names} (default: one that suits the data)")
    # The original's two flags, -L and -k, are listed first.
    add_options(group, dict(sorted(MODEL_OPTIONS.items(), key=lambda item: not item[1].flags)))


def add_data(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    """Add the flags that say what data to read, and how.

    Args:
        parser: That of a command.

    Returns:
        Their group, for the command to add its own flags to.
    """
    group = parser.add_argument_group("data")
    add = group.add_argument
    add(
        "--dataset",
        default="cifar10",
        help="cifar10 (default), cifar100, svhn, mnist, fashion-mnist, digits, tfds:NAME or a path",
    )
    add("--test-dataset", metavar="PATH", help="in place of the data set's test split")
    add_options(group, READING_OPTIONS)
    return group


def read_data(arguments: argparse.Namespace) -> dict[str, Any]:
    """Collect the flags of `add_data`, other than `--dataset`.

    Args:
        arguments: The parsed flags.

    Returns:
        Keyword arguments of `load_dataset`.
    """
    others = read(arguments, *READING_OPTIONS)
    return {"test": arguments.test_dataset, **others}


def add_computing(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    """Add the flags that say how and where to compute.

    Args:
        parser: That of a command.

    Returns:
        Their group, for the command to add its own flags to.
    """
    group = parser.add_argument_group("computing")
    add_options(group, select(group="computing"))
    return group


def read_computing(arguments: argparse.Namespace) -> dict[str, Any]:
    """Collect the flags of `add_computing`.

    Args:
        arguments: The parsed flags.

    Returns:
        Keyword arguments of `load`.
    """
    return read(arguments, *select(group="computing"))
