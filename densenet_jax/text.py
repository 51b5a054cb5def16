"""Numbers and users' own words, as text that is safe to show."""

from collections.abc import Sequence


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
        An error in percent, a count as a whole number, and anything else to six decimals.
    """
    if name == "examples":
        return f"{value:.0f}"
    return f"{value:.2%}" if name.split()[-1] == "error" and "auc " not in name else f"{value:.6f}"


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
