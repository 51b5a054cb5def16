"""Numbers and users' own words, as text that is safe to show."""

import math
from collections.abc import Sequence

_PERCENTAGES = ("error", "balanced accuracy", "sensitivity", "specificity")


def printable(text: str) -> str:
    """Make users' text safe to print.

    Args:
        text: Any text, such as a file's or a class's name.

    Returns:
        One line, in which each character that a terminal would act on is spelled as its code.
    """
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shape_text(shape: Sequence[int]) -> str:
    """Spell a shape.

    Args:
        shape: The length of each axis.

    Returns:
        Text such as `32x32x3`.
    """
    return "x".join(map(str, shape))


def size_text(size: float) -> str:
    """Spell an amount of memory.

    Args:
        size: The number of bytes.

    Returns:
        Text such as `1.5 GB` or `200 MB`.
    """
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def metric_text(name: str, value: float) -> str:
    """Spell a metric as the Lasagne original prints it.

    Args:
        name: The metric's name, such as `validation error`.
        value: Its value. An error is a fraction.

    Returns:
        A share of the examples in percent, a count as a whole number, and anything else to six
        decimals. A small amount in the targets' units gets six digits instead.
    """
    name = name.removeprefix("validation ")
    if name == "examples":
        return f"{value:.0f}"
    if name.startswith("threshold"):
        return repr(float(value))
    if name.startswith(_PERCENTAGES):  # A label's name may follow.
        return f"{value:.2%}"
    return f"{value:#.6g}" if name in ("rmse", "mae") and 0 < value < 0.1 else f"{value:.6f}"


def count_digits(size: float, spread: float, least: int) -> int:
    """Choose how many digits tell apart values that lie close together, far from zero.

    Args:
        size: A typical value, such as 1.7e9 for a time in seconds.
        spread: How much the values differ. With 0, all of a float's digits are wanted.
        least: The digits that values near zero would get.

    Returns:
        That many and those that the values share, or all before the point. At most 17.
    """
    if not size:
        return least
    if not spread:
        return 15  # With more, 0.1 would be spelled 0.10000000000000001.
    magnitude = math.log10(abs(size))
    shared, whole = int(magnitude - math.log10(spread)), int(magnitude) + 1
    return min(17, max(least, least + shared, whole if whole <= 17 else 0))


def value_text(value: float) -> str:
    """Spell a lone value.

    Args:
        value: A finite number.

    Returns:
        Six significant digits, or all those before the point.
    """
    return f"{value:.{count_digits(value, abs(value), 6)}g}"


def range_text(low: float, high: float) -> str:
    """Spell a range, with enough digits to show its width.

    Args:
        low: The smallest value.
        high: The largest one.

    Returns:
        Text such as `1700000000 to 1700000250.5`.
    """
    digits = count_digits(max(abs(low), abs(high)), high - low, 6)
    return f"{low:.{digits}g} to {high:.{digits}g}"


def align_table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Lay out a table for a terminal.

    Args:
        rows: The cells, with the same number in each row.
        left: How many columns are flush left. The others are flush right.

    Returns:
        A line for each row.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<" * left + ">" * (len(widths) - left)
    return "\n".join("  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in rows)
