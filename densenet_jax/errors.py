"""The error that reports a user's mistake, and the checks that many settings share."""

from collections.abc import Collection, Sequence
from typing import Any


class UserError(ValueError):
    """Bad input or settings. The message is one line that names the cause and the mend."""


def require_counts(**counts: Sequence[int]) -> None:
    for name, values in counts.items():
        for value in values:
            if not isinstance(value, int) or value < 1:
                raise UserError(f"{in_words(name)} must be a whole number above 0, not {value!r}")


def require_types(kind: type[float | bool], **values: object) -> None:
    """Each is a `kind` or None. A rate read from YAML may be text, and a flag 0 or "no"."""
    allowed, wanted = (bool, "True or False") if kind is bool else (int | float, "a number")
    for name, value in values.items():
        if value is not None and not isinstance(value, allowed):
            raise UserError(f"{in_words(name)} must be {wanted}, not {value!r}")


def plain(value: Any) -> Any:
    """Python's numbers for NumPy's, which a sweep makes and JSON could not save."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")


def in_words(field: str) -> str:
    return field.replace("_", " ")
