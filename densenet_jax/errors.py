"""The error that reports a user's mistake, and the checks that many settings share."""

from collections.abc import Collection, Sequence


class UserError(ValueError):
    """Bad input or settings. The message is one line that names the cause and the remedy."""


def require_counts(**counts: Sequence[int]) -> None:
    """Refuse anything but whole numbers above 0.

    Args:
        **counts: The values of each setting, by its name.
    """
    for name, values in counts.items():
        for value in values:
            if not isinstance(value, int) or value < 1:
                raise UserError(f"{in_words(name)} must be a whole number above 0, not {value!r}")


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    """Refuse a word that is not one of the choices.

    Args:
        name: That of the setting.
        value: The user's word.
        choices: The words that are allowed.
    """
    if value not in choices:
        raise UserError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")


def in_words(field: str) -> str:
    """Spell a field's name for a message.

    Args:
        field: Such as "batch_size".

    Returns:
        Such as "batch size".
    """
    return field.replace("_", " ")
