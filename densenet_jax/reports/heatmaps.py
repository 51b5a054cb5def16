"""Activation maps drawn over their images or signals, a picture for each input."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.inference import Progress
from densenet_jax.model import Model
from densenet_jax.reports.activation_maps import maps_in_parts
from densenet_jax.reports.figures import (
    FONT_SIZE,
    add_color_bar,
    save_figure,
    shortened,
    style,
    write,
)

DPI = 200
MOST_CHANNELS = 12  # Of a signal.
SIDE = 2.0  # Of an image, in inches.


def write_heatmaps(
    model: Model,
    names: Sequence[str],
    raw: Inputs,
    values: np.ndarray,
    chosen: np.ndarray,
    folder: Path,
    progress: Progress | None = None,
) -> list[Path]:
    """A new file for each input, with a panel for each of its `chosen` [examples, panels] outputs.

    `values` [examples, task.names] are the predictions.
    """
    is_value = model.task.kind == "regression"
    unit = "contribution" if is_value else "contribution to the logit"
    paths, taken = [], Counter[str]()
    for rows, maps in maps_in_parts(model, raw, chosen):
        for row, example, own_maps in zip(rows, read(raw, rows), maps, strict=True):
            titles = [
                f"{shortened(model.task.names[index], 20)}: "
                + format(values[row, index], ".5g" if is_value else ".2%")
                for index in chosen[row]
            ]
            # Logits share a scale, and targets need not.
            scales = np.abs(own_maps).reshape(len(titles), -1).max(1)
            scales = scales if is_value else np.full_like(scales, scales.max())
            colors = [ScalarMappable(Normalize(-(s or 1), s or 1), "RdBu_r") for s in scales]
            if example.ndim == 2:
                figure, panels = _over_signal(example, own_maps, colors)
            else:
                figure, panels = _over_image(example, own_maps, colors, model.weights.format.pixels)
            for axes, title, color in zip(panels, titles, colors, strict=True):
                write(axes.set_title("", y=1, pad=4), title)
                left, bottom, width, height = axes.get_position().bounds
                inch = 1 / figure.get_figwidth()
                place = figure.add_axes((left + width + 0.06 * inch, bottom, 0.08 * inch, height))
                add_color_bar(color, place, unit).ax.locator_params(nbins=4)
            heading = figure.text(0.5, 1 - 0.06 / figure.get_figheight(), "", ha="center", va="top")
            write(heading, shortened(names[row], 70), FONT_SIZE - 1)
            paths.append(_free_path(folder, names[row], taken))
            save_figure(figure, paths[-1], DPI)
            if progress:
                progress(len(paths), len(names))
    return paths


def _free_path(folder: Path, name: str, taken: Counter[str]) -> Path:
    """Named after the input, and never that of an existing file, which might be an input."""
    stem = re.sub(r"[^\w.]+", "-", Path(name).name).strip("-.")[-50:].lstrip("-.") or "input"
    while True:
        taken[stem] += 1
        path = folder / f"{stem}.heatmap{f'-{taken[stem]}' * (taken[stem] > 1)}.png"
        if not os.path.lexists(path):
            return path


def _grid(
    count: int, columns: int, width: float, height: float, left: float, below: float
) -> tuple[Figure, list[Axes]]:
    """Panels of a size in inches. A layout engine would take longer than all the drawing."""
    rows = -(-count // columns)
    step_x, step_y = left + width + 0.8, below + height + 0.25
    size = np.array([columns * step_x, rows * step_y + 0.2])
    figure, panels = Figure(figsize=(size[0], size[1])), []
    for row, column in (divmod(index, columns) for index in range(count)):
        x, y = (column * step_x + left, (rows - 1 - row) * step_y + below) / size
        panels.append(figure.add_axes((x, y, width / size[0], height / size[1])))
    return figure, panels


def _over_image(
    example: np.ndarray, maps: np.ndarray, colors: list[ScalarMappable], pixels: bool
) -> tuple[Figure, list[Axes]]:
    """`example` is [height, width, channels], or a volume, of which one slice is shown."""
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
    figure, panels = _grid(count, 2 if count in (2, 4) else 3, SIDE, SIDE, 0.1, 0.1)
    extent = (0, image.shape[1], image.shape[0], 0)
    write(panels[0].set_title("", y=1, pad=4), title)
    panels[0].imshow(image, extent=extent, interpolation="nearest")
    for axes, values, color in zip(panels[1:], maps, colors, strict=True):
        axes.imshow(image.mean(-1), "gray", vmin=0, vmax=1, extent=extent, interpolation="nearest")
        axes.imshow(values, color.cmap, extent=extent, **_overlay(color))
    for axes in panels:
        axes.set_axis_off()
    return figure, panels[1:]


def _over_signal(
    example: np.ndarray, maps: np.ndarray, colors: list[ScalarMappable]
) -> tuple[Figure, list[Axes]]:
    """`example` is [length, channels]. Several channels get a lane each."""
    lines = example[:, :MOST_CHANNELS].astype(float)
    lanes, label = lines.shape[1], "value"
    if lanes > 1:
        spans = np.ptp(lines, axis=0)
        centred = (lines - lines.min(0) - spans / 2) / np.where(spans, spans, 1)
        lines = np.arange(lanes) - 0.85 * centred
        label = "channel" + f" (of {example.shape[1]:,})" * (lanes < example.shape[1])
    figure, panels = _grid(len(maps), 1, 5.5, max(1.5, 0.3 * lanes), 0.7, 0.4)
    for axes, values, color in zip(panels, maps, colors, strict=True):
        style(axes, "position", label, frame=True)
        axes.plot(lines, color="black", linewidth=0.8)
        if lanes > 1:
            axes.set(yticks=range(lanes), ylim=(lanes - 0.5, -0.5))
        extent = (-0.5, len(lines) - 0.5, *axes.get_ylim())
        axes.imshow(values[None], color.cmap, extent=extent, aspect="auto", **_overlay(color))
    return figure, panels


def _overlay(color: ScalarMappable) -> dict[str, Any]:
    smooth = {"interpolation": "bilinear", "interpolation_stage": "data"}
    return {"norm": color.norm, "alpha": 0.6, **smooth}
