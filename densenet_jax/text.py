"""Numbers and users' own words, as text that is safe to show."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """`text` on one line, with no character that a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def size_text(size: float) -> str:
    """Of `size` bytes."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def metric_text(name: str, value: float) -> str:
    """As the original prints it: errors in percent, all else to six decimals."""
    if name == "examples":
        return f"{value:.0f}"
    return f"{value:.2%}" if name.split()[-1] == "error" and "auc " not in name else f"{value:.6f}"


def align_table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """A table whose first `left` columns are flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<" * left + ">" * (len(widths) - left)
    return "\n".join("  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in rows)
