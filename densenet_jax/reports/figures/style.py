"""What all figures share: their look, users' text in them, and their files."""

from collections.abc import Sequence

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text

from densenet_jax.files.kinds import Kind, check_output
from densenet_jax.files.paths import PathLike
from densenet_jax.files.writing import replace_atomically
from densenet_jax.text import printable

PAGE_WIDTH = 7.0  # The width in inches of a paper's two columns.
FONT_SIZE = 8.0
DPI = 300
INK = "0.25"
# Matplotlib falls back on these for characters that the user's own `font.family` lacks.
FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "Droid Sans Fallback",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
)


def save_figure(figure: Figure, path: PathLike, kind: Kind, dpi: int = DPI) -> None:
    """Write a figure, marked so that only a figure of the same kind replaces it.

    Args:
        figure: The figure.
        path: A `.png`, `.svg` or `.pdf` file.
        kind: What the figure shows.
        dpi: The pixels per inch of whatever is not drawn as vectors.
    """
    output = check_output(path, kind)
    metadata = {  # Without a date, the same figure always gives the same PDF file.
        ".png": {"Software": kind.mark},
        ".svg": {"Creator": kind.mark, "Date": None},
        ".pdf": {"Creator": kind.mark, "CreationDate": None},
    }
    with replace_atomically(output) as file:
        figure.savefig(file, format=output.suffix[1:], dpi=dpi, metadata=metadata[output.suffix])


def style(axes: Axes, x_label: str = "", y_label: str = "", frame: bool = False) -> None:
    """Give a panel our thin lines and small type.

    Args:
        axes: The panel.
        x_label: The label of its horizontal axis.
        y_label: The label of its vertical axis.
        frame: Whether to draw all four sides, and not just the left and the bottom.
    """
    axes.tick_params(which="both", labelsize=FONT_SIZE - 1, length=2, width=0.5, color=INK)
    for side, spine in axes.spines.items():
        spine.set(linewidth=0.5, color=INK, visible=frame or side in ("left", "bottom"))
    for axis, label in (axes.xaxis, x_label), (axes.yaxis, y_label):
        write(axis.label, label)
        axis.get_offset_text().set_fontsize(FONT_SIZE - 1)


def add_color_bar(colors: ScalarMappable, place: Axes, label: str) -> Colorbar:
    """Draw a colour bar in our style.

    Args:
        colors: The colours, and the values that they stand for.
        place: The empty panel that the bar fills.
        label: What the values mean.

    Returns:
        The bar.
    """
    bar = Colorbar(place, colors)
    style(place, y_label=label, frame=True)
    return bar


def set_tick_labels(axis: Axis, labels: Sequence[str], size: float) -> None:
    """Put users' names on the ticks at 0, 1 and so on.

    Args:
        axis: The axis.
        labels: The names.
        size: Their size in points.
    """
    axis.set_ticks(range(len(labels)), labels)
    axis.set_tick_params(length=0, pad=4)
    for place, label in zip(axis.get_ticklabels(), labels, strict=True):
        write(place, label, size)


def write(place: Text, text: str, size: float = FONT_SIZE) -> None:
    """Show users' text as it is, and never as a formula.

    Args:
        place: The title, label or other text of a figure that shows it.
        text: Any text.
        size: Its size in points.
    """
    text, families = _escape(text), _list_families()
    place.set(text=text, fontsize=size, fontfamily=families, parse_math=False, usetex=False)


def shorten(text: str, length: int) -> str:
    """Cut the middle out of a long name, since names often differ only at their start or end.

    Args:
        text: Any text.
        length: The most characters to keep.

    Returns:
        Text that our fonts can draw.
    """
    text = _escape(text)
    start = length // 2
    return text if len(text) <= length else f"{text[:start]}…{text[start + 1 - length :]}"


def _escape(text: str) -> str:
    """Spell out the code of each character for which Matplotlib would warn and draw a box."""
    fonts = [get_font(findfont(FontProperties(family=[family]))) for family in _list_families()]
    return "".join(
        each if any(font.get_char_index(ord(each)) for font in fonts) else ascii(each)[1:-1]
        for each in printable(text)
    )


def _list_families() -> list[str]:
    """List the fonts to try. Matplotlib would log a line for each one that is not installed."""
    installed = fontManager.get_font_names()
    return [*rcParams["font.family"], *(name for name in FALLBACK_FONTS if name in installed)]
