"""Declaring an option once: as a dataclass field that carries its flag, its help and its check."""

import dataclasses
import math
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from densenet_jax.errors import UserError, in_words, require_choice, require_counts

# How an option bears on a run's result:
# "direct": it decides the result, and its value is recorded and compared when a run resumes.
# "direct if given": the same, but it is recorded only if it is not at its default. A run without it
#     thus has the settings of a release that lacked the option, and resumes from its files.
# "resolved": it decides the result through a choice that is recorded in its place, like the recipe.
# "none": the result is the same, up to rounding, whatever its value.
Effect = Literal["direct", "direct if given", "resolved", "none"]


@dataclass(frozen=True)
class Values:
    """The values that an option accepts."""

    parse: Callable[[str], object] | None  # Reads a flag's text. None for a switch, which has none.
    check: Callable[[str, Any], None]  # Takes the option's name and value, and raises a UserError.
    metavar: str | None = None
    choices: Collection[str] | None = None


@dataclass(frozen=True)
class Option:
    """All that is known of one option, other than its name and its default."""

    values: Values
    help: str
    effect: Effect = "resolved"
    group: str = "training"  # The heading that `--help` lists it under.
    flags: tuple[str, ...] = ()  # Only if they are not simply the name, with dashes.
    negatable: bool = True  # Whether a switch also has a `--no-` form.


def declare(default: Any, values: Values, help: str, **details: Any) -> Any:
    """Make the dataclass field of an option.

    Args:
        default: Its value when it is not given.
        values: What it accepts.
        help: What `--help` says of it.
        **details: The other fields of `Option`.

    Returns:
        A `dataclasses.field`.
    """
    return dataclasses.field(default=default, metadata={Option: Option(values, help, **details)})


def list_options(owner: Any) -> Iterator[tuple[str, Option]]:
    """List the declared options of a dataclass.

    Args:
        owner: The class, or an instance of it.

    Yields:
        The name and the declaration of each option.
    """
    for field in dataclasses.fields(owner):
        if Option in field.metadata:
            yield field.name, field.metadata[Option]


def check_options(owner: Any) -> None:
    """Refuse any value that its option does not accept. None is accepted only as a default.

    Args:
        owner: An instance of a dataclass with declared options.
    """
    for name, option in list_options(owner):
        value = getattr(owner, name)
        if value is not None or getattr(type(owner), name) is not None:
            option.values.check(name, value)


def one_of(choices: Collection[str]) -> Values:
    """Accept one of some words.

    Args:
        choices: The words.

    Returns:
        The values, for `declare`.
    """
    return Values(str, lambda name, value: require_choice(name, value, choices), choices=choices)


def whole_number(least: int = 1, most: float = math.inf, metavar: str = "N") -> Values:
    """Accept a whole number within limits.

    Args:
        least: The smallest one.
        most: The largest one.
        metavar: What `--help` calls it.

    Returns:
        The values, for `declare`.
    """

    def check(name: str, value: Any) -> None:
        if type(value) is not int or value < least:
            wanted = "above 0" if least == 1 else f"of at least {least}"
            raise UserError(f"{in_words(name)} must be a whole number {wanted}, not {value!r}")
        if value > most:
            raise UserError(f"{in_words(name)} must be within the limit of {most:,}, not {value:,}")

    return Values(int, check, metavar)


def number(wanted: str, accepts: Callable[[float], bool], metavar: str) -> Values:
    """Accept a number that passes a test.

    Args:
        wanted: The test in words, to follow "must be".
        accepts: The test.
        metavar: What `--help` calls the number.

    Returns:
        The values, for `declare`.
    """

    def check(name: str, value: Any) -> None:
        if not isinstance(value, int | float):  # A rate that was read from YAML may be text.
            raise UserError(f"{in_words(name)} must be a number, not {value!r}")
        if not accepts(value):
            raise UserError(f"{in_words(name)} must be {wanted}, not {value}")

    return Values(float, check, metavar)


def text(metavar: str) -> Values:
    """Accept any text.

    Args:
        metavar: What `--help` calls it.

    Returns:
        The values, for `declare`.
    """
    return Values(str, partial(_check_type, str, "text"), metavar)


def parse_integers(text: str) -> tuple[int, ...]:
    """Read whole numbers from the command line.

    Args:
        text: Such as "6,12,24" or "32x32x3".

    Returns:
        The numbers.
    """
    return tuple(int(part) for part in text.lower().replace("x", ",").split(",") if part.strip())


def to_python(value: Any) -> Any:
    """Replace NumPy's numbers, which a parameter sweep makes and JSON cannot save.

    Args:
        value: An option's value.

    Returns:
        The same value in Python's own types, with tuples for lists and arrays.
    """
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(to_python, value)) if isinstance(value, list | tuple) else value


def _check_type(kind: Any, wanted: str, name: str, value: object) -> None:
    if not isinstance(value, kind):
        raise UserError(f"{in_words(name)} must be {wanted}, not {value!r}")


def _split_names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


SWITCH = Values(None, partial(_check_type, bool, "True or False"))
PATH = Values(str, partial(_check_type, str | os.PathLike, "a path"), "PATH")
NAMES = Values(_split_names, partial(_check_type, tuple, "a list of names"), "COLUMNS")
COUNTS = Values(parse_integers, lambda name, value: require_counts(**{name: value}), "N,N,...")
NOT_NEGATIVE = number("a finite number of at least 0", lambda x: 0 <= x < math.inf, "X")
SHARE = number("at least 0 and below 1", lambda x: 0 <= x < 1, "SHARE")
