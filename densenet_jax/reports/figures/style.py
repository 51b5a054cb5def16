"""What all figures share: their look, users' text in them, and their files."""

from collections.abc import Sequence
from functools import cache

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text

from densenet_jax.files.paths import PathLike
from densenet_jax.files.writing import replace_atomically
from densenet_jax.reports.destinations import FIGURE_ENDINGS, check_destination
from densenet_jax.text import printable

PAGE_WIDTH = 7.0  # In inches, of a paper's two columns.
FONT_SIZE = 8.0
DPI = 300
INK = "0.25"
_UNDATED = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def save_figure(figure: Figure, path: PathLike, dpi: int = DPI) -> None:
    ending = check_destination(path, FIGURE_ENDINGS)
    with replace_atomically(path) as file:
        figure.savefig(file, format=ending[1:], dpi=dpi, metadata=_UNDATED.get(ending))


def style(axes: Axes, x_label: str = "", y_label: str = "", frame: bool = False) -> None:
    axes.tick_params(which="both", labelsize=FONT_SIZE - 1, length=2, width=0.5, color=INK)
    for side, spine in axes.spines.items():
        spine.set(linewidth=0.5, color=INK, visible=frame or side in ("left", "bottom"))
    for axis, label in (axes.xaxis, x_label), (axes.yaxis, y_label):
        write(axis.label, label)
        axis.get_offset_text().set_fontsize(FONT_SIZE - 1)


def add_color_bar(colors: ScalarMappable, place: Axes, label: str) -> Colorbar:
    bar = Colorbar(place, colors)
    style(place, y_label=label, frame=True)
    return bar


def set_tick_labels(axis: Axis, labels: Sequence[str], size: float) -> None:
    """At 0, 1, ..., as `write` shows them."""
    axis.set_ticks(range(len(labels)), labels)
    axis.set_tick_params(length=0, pad=4)
    for place, label in zip(axis.get_ticklabels(), labels, strict=True):
        write(place, label, size)


def write(place: Text, text: str, size: float = FONT_SIZE) -> None:
    """Show `text` as it is: never as TeX, and each character in a font that has it."""
    text = drawable(text)
    spare = {family for each in text if (family := _family_with(each))}
    families = [*dict.fromkeys([_default_font()[0], *sorted(spare)])]
    place.set(text=text, fontsize=size, fontfamily=families, parse_math=False, usetex=False)


def drawable(text: str) -> str:
    """`text`, with the code of each character that no installed font has, in place of a box."""
    return "".join(each if _family_with(each) else ascii(each)[1:-1] for each in printable(text))


def shortened(text: str, length: int) -> str:
    """At most `length` drawable characters. Names often differ only at their start or end."""
    text = drawable(text)
    start = length // 2
    return text if len(text) <= length else f"{text[:start]}…{text[start + 1 - length :]}"


def _family_with(character: str) -> str | None:
    family, codes = _default_font()
    return family if ord(character) in codes else _spare_fonts().get(ord(character))


@cache
def _default_font() -> tuple[str, frozenset[int]]:
    font = get_font(findfont(FontProperties()))
    return font.family_name, frozenset(font.get_charmap())


@cache
def _spare_fonts() -> dict[int, str]:
    """An installed family for each code. Matplotlib's own are for formulas, or draw boxes."""
    families = {
        entry.name
        for entry in fontManager.ttflist
        if (entry.style, entry.weight) == ("normal", 400) and "mpl-data" not in entry.fname
    }
    return {
        code: family
        for family in sorted(families, key=lambda name: ("Sans" in name, name))
        for code in get_font(findfont(FontProperties(family=[family]))).get_charmap()
    }
