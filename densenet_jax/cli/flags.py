"""The groups of flags that several commands share."""

import argparse
from collections.abc import Iterable
from typing import Any

from densenet_jax.architectures import DENSENETS
from densenet_jax.options import list_options, parse_integers
from densenet_jax.training.options import Options

_MODEL_FIELDS = (
    *("depth", "growth_rate", "dropout", "blocks", "stem_channels", "bottleneck", "compression"),
    *("stem", "kernel_size", "pooling", "head_units", "head_dropout", "input_dropout"),
)


def names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def given(arguments: argparse.Namespace, *fields: str) -> dict[str, Any]:
    """Those of `fields` that the user has set."""
    return {name: value for name in fields if (value := getattr(arguments, name)) is not None}


def list_group(owner: type, group: str) -> list[str]:
    """Name the options that `--help` lists under one heading.

    Args:
        owner: The dataclass that declares them.
        group: The heading.

    Returns:
        Their names, in the order of declaration.
    """
    return [name for name, option in list_options(owner) if option.group == group]


def add_options(parser: "argparse._ActionsContainer", owner: type, names: Iterable[str]) -> None:
    """Add a flag for each of some declared options. One that is not given parses as None.

    Args:
        parser: A parser, or one of its groups.
        owner: The dataclass that declares the options.
        names: Which of them to add.
    """
    declared = dict(list_options(owner))
    for name in names:
        option, values = declared[name], declared[name].values
        details: dict[str, Any] = {"type": values.parse, "choices": values.choices}
        if values.parse is None:
            details = {
                "action": argparse.BooleanOptionalAction if option.negatable else "store_true"
            }
        elif values.metavar:
            details["metavar"] = values.metavar
        spellings = option.flags or [f"--{name.replace('_', '-')}"]
        parser.add_argument(*spellings, dest=name, default=None, help=option.help, **details)


def add_weights(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "weights",
        metavar="WEIGHTS",
        help="our .npz, the Lasagne recipe's, a torchvision or timm state dict, or hf:OWNER/NAME",
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    about = "Dimensions and outputs follow the data. The other flags change the chosen --model."
    add = parser.add_argument_group("model", about).add_argument
    add("--model", help=f"{', '.join(DENSENETS)} or wrn-DEPTH-WIDTH (default: one that suits)")
    add("-L", "--depth", type=int, help="layers in all (default on CIFAR: 40)")
    add("-k", "--growth-rate", type=int, metavar="K", help="channels a layer adds (on CIFAR: 12)")
    add("--dropout", type=float, metavar="RATE", help="after each convolution (default: 0)")
    add(
        "--blocks",
        type=parse_integers,
        metavar="N,N,...",
        help="layers in each block, in place of -L",
    )
    add("--stem-channels", type=int, metavar="N", help="outputs of the first convolution")
    add("--bottleneck", action=argparse.BooleanOptionalAction, help="a 1x1 before each layer")
    add("--compression", type=float, metavar="SHARE", help="of channels that a transition keeps")
    add("--stem", choices=("small", "imagenet"), help="the latter divides each side by 4")
    add("--kernel-size", type=int, metavar="N", help="odd (default in a named model: 3)")
    add("--pooling", choices=("avg", "max", "flatten"), help="before the head (default: avg)")
    add("--head-units", type=parse_integers, metavar="N,N,...", help="hidden dense layers")
    add("--head-dropout", type=float, metavar="RATE", help="before the last layer")
    add("--input-dropout", type=float, metavar="RATE", help="of the inputs")


def model_changes(arguments: argparse.Namespace) -> dict[str, Any]:
    return given(arguments, *_MODEL_FIELDS)


def add_data(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("data")
    add = group.add_argument
    add(
        "--dataset",
        default="cifar10",
        help="cifar10 (default), cifar100, svhn, mnist, fashion-mnist, digits, tfds:NAME or a path",
    )
    add("--test-dataset", metavar="PATH", help="in place of the data set's test split")
    add("--data-dir", metavar="DIR", help="of the named data sets (default: $DENSENET_JAX_DATA)")
    add("--task", choices=("classification", "multilabel", "regression"))
    add("--target", type=names, metavar="COLUMNS", help="a table's columns to predict")
    add("--image-size", type=int, metavar="N", help="the side that pictures are brought to")
    return group


def reading(arguments: argparse.Namespace) -> dict[str, Any]:
    """The data flags as options of `load_dataset`."""
    return {"test": arguments.test_dataset} | given(
        arguments, "data_dir", "task", "target", "image_size"
    )


def add_computing(
    parser: argparse.ArgumentParser, devices: bool = True
) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("computing")
    names = list_group(Options, "computing")
    add_options(group, Options, [name for name in names if devices or name != "devices"])
    return group


def computing(arguments: argparse.Namespace) -> dict[str, Any]:
    return given(arguments, *list_group(Options, "computing"))
