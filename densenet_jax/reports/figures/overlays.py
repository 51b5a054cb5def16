"""Activation maps drawn over their image or signal, or as a bar for each feature."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from densenet_jax.model import Model
from densenet_jax.reports.activation_maps import Explanation
from densenet_jax.reports.figures.style import (
    FONT_SIZE,
    INK,
    add_color_bar,
    set_tick_labels,
    shorten,
    style,
    write,
)
from densenet_jax.text import value_text

MOST_CHANNELS = 12  # The most channels of a signal that are drawn.
SIDE = 2.0  # The side of an image, in inches.
COLOR_BAR = 0.8  # The width of a colour bar with its labels, in inches.
MOST_BARS = 16
# The tint is transparent at zero, so the input shows in full where it contributes nothing.
TINTS = LinearSegmentedColormap.from_list(
    "tints", [(0, "#1f6fd0c0"), (0.5, "#1f6fd000"), (0.5, "#e0201a00"), (1, "#e0201ac0")]
)


def draw_maps(model: Model, name: str, example: np.ndarray, found: Explanation) -> Figure:
    """Draw one example under its activation maps.

    Args:
        model: The model that made the maps.
        name: The figure's heading.
        example: The raw input [*spatial, channels].
        found: Its predictions and maps.

    Returns:
        A figure with a panel for each map.
    """
    is_value, maps, format = model.task.kind == "regression", found.maps, model.weights.data.format
    scales = np.abs(maps).reshape(len(maps), -1).max(1)
    # All logits share one colour scale, but each regression target has its own units.
    own_scales = is_value and len(maps) > 1
    scales = scales if own_scales else np.full_like(scales, scales.max())
    colors = [ScalarMappable(Normalize(-(s or 1), s or 1), TINTS) for s in scales]
    unit = "contribution" if is_value else "contribution to the logit"
    if model.normalization.by_column and maps.shape[1:] == example.shape[:-1]:
        figure, panels = _draw_bars(example[:, 0], format.columns, maps, colors, unit)
    else:
        if example.ndim == 2:
            figure, panels = _draw_over_signal(example, maps, colors)
        else:
            gap = COLOR_BAR if own_scales else 0
            figure, panels = _draw_over_image(example, maps, colors, format.pixels, gap)
        _add_color_bars(figure, panels, colors, unit, own_scales)
    for axes, index in zip(panels, found.chosen, strict=True):
        value = f"{found.predictions[index]:{'.6g' if is_value else '.2%'}}"
        write(axes.set_title("", y=1, pad=4), f"{shorten(model.task.names[index], 20)}: {value}")
    heading = figure.text(0.5, 1 - 0.06 / figure.get_figheight(), "", ha="center", va="top")
    write(heading, shorten(name, 70), FONT_SIZE - 1)
    return figure


def _add_color_bars(
    figure: Figure, panels: list[Axes], colors: list[ScalarMappable], unit: str, everywhere: bool
) -> None:
    """Put a colour bar at the end of each row of panels, or with `everywhere` beside each panel."""
    inch, boxes = 1 / figure.get_figwidth(), [axes.get_position(original=True) for axes in panels]
    for box, following, color in zip(boxes, [*boxes[1:], None], colors, strict=True):
        if everywhere or following is None or following.x0 <= box.x0:
            place = figure.add_axes((box.x1 + 0.06 * inch, box.y0, 0.08 * inch, box.height))
            add_color_bar(color, place, unit).ax.locator_params(nbins=4)


def _make_grid(
    count: int, columns: int, width: float, height: float, left: float, below: float, gap: float = 0
) -> tuple[Figure, list[Axes]]:
    """Lay out panels by their sizes in inches. A layout engine would take longer than drawing."""
    rows = -(-count // columns)
    step_x, step_y = left + width + gap, below + height + 0.25
    size = np.array([columns * step_x - gap + COLOR_BAR, rows * step_y + 0.2])
    figure, panels = Figure(figsize=(size[0], size[1])), []
    for row, column in (divmod(index, columns) for index in range(count)):
        x, y = (column * step_x + left, (rows - 1 - row) * step_y + below) / size
        panels.append(figure.add_axes((x, y, width / size[0], height / size[1])))
    return figure, panels


def _draw_over_image(
    example: np.ndarray, maps: np.ndarray, colors: list[ScalarMappable], pixels: bool, gap: float
) -> tuple[Figure, list[Axes]]:
    """Draw maps over an image [height, width, channels], or over one slice of a volume."""
    title = "input"
    if example.ndim == 4:
        strongest = int(np.abs(maps[0]).sum((1, 2)).argmax())
        depth = int((strongest + 0.5) * len(example) / maps.shape[1])
        example, maps, title = example[depth], maps[:, strongest], f"input, slice {depth}"
    image = example.astype(float)
    image = image if image.shape[-1] == 3 else image.mean(-1, keepdims=True).repeat(3, -1)
    in_color = pixels and example.shape[-1] == 3
    image = (image / 255).clip(0, 1) if in_color else (image - image.min()) / (np.ptp(image) or 1)

    count = 1 + len(maps)
    figure, panels = _make_grid(
        count, 2 if count in (2, 4) or gap else 3, SIDE, SIDE, 0.1, 0.1, gap
    )
    extent = (0, image.shape[1], image.shape[0], 0)
    write(panels[0].set_title("", y=1, pad=4), title)
    panels[0].imshow(image, extent=extent, interpolation="nearest")
    for axes, values, color in zip(panels[1:], maps, colors, strict=True):
        axes.imshow(image.mean(-1), "gray", vmin=0, vmax=1, extent=extent, interpolation="nearest")
        axes.imshow(values, extent=extent, **_style_overlay(color))
    for axes in panels:
        axes.set_axis_off()
    return figure, panels[1:]


def _draw_over_signal(
    example: np.ndarray, maps: np.ndarray, colors: list[ScalarMappable]
) -> tuple[Figure, list[Axes]]:
    """Draw maps over a signal [length, channels], with a lane for each channel."""
    lines = example[:, :MOST_CHANNELS].astype(float)
    lanes, label = lines.shape[1], "value"
    if lanes > 1:
        spans = np.ptp(lines, axis=0)
        centred = (lines - lines.min(0) - spans / 2) / np.where(spans, spans, 1)
        lines = np.arange(lanes) - 0.85 * centred
        label = "channel" + f" (of {example.shape[1]:,})" * (lanes < example.shape[1])
    figure, panels = _make_grid(len(maps), 1, 5.5, max(1.5, 0.3 * lanes), 0.7, 0.4)
    for axes, values, color in zip(panels, maps, colors, strict=True):
        style(axes, "position", label, frame=True)
        axes.plot(lines, color="black", linewidth=0.8)
        if lanes > 1:
            axes.set(yticks=range(lanes), ylim=(lanes - 0.5, -0.5))
        extent = (-0.5, len(lines) - 0.5, *axes.get_ylim())
        axes.imshow(values[None], extent=extent, aspect="auto", **_style_overlay(color))
    return figure, panels


def _draw_bars(
    features: np.ndarray,
    columns: Sequence[str],
    maps: np.ndarray,
    colors: list[ScalarMappable],
    unit: str,
) -> tuple[Figure, list[Axes]]:
    """Draw a bar for each of the `features` [columns] that contribute most to an output."""
    count = min(len(features), MOST_BARS)
    names = columns or [f"input {number}" for number in range(1, len(features) + 1)]
    figure, panels = _make_grid(len(maps), 1, 3.5, 0.16 * count + 0.2, 2.2, 0.4)
    for axes, values, color in zip(panels, maps, colors, strict=True):
        shown = np.argsort(-np.abs(values), kind="stable")[:count]
        style(axes, unit)
        axes.barh(range(count), values[shown], color=TINTS((values[shown] > 0) * 1.0))
        axes.axvline(0, color=INK, linewidth=0.5)
        axes.set(xlim=1.05 * np.array(color.get_clim()), ylim=(count - 0.4, -0.6))
        labels = [f"{shorten(names[index], 22)} = {value_text(features[index])}" for index in shown]
        set_tick_labels(axes.yaxis, labels, FONT_SIZE - 1)
        axes.locator_params("x", nbins=5)
    return figure, panels


def _style_overlay(color: ScalarMappable) -> dict[str, Any]:
    smooth = {"interpolation": "bilinear", "interpolation_stage": "data"}
    return {"cmap": color.cmap, "norm": color.norm, **smooth}
