"""Predicted against true: a matrix for classes or labels, and a scatter plot for values."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from densenet_jax.reports import scores
from densenet_jax.reports.figures.style import (
    FONT_SIZE,
    INK,
    PAGE_WIDTH,
    add_color_bar,
    set_tick_labels,
    shorten,
    style,
    write,
)
from densenet_jax.tasks import DEFAULT_THRESHOLD, Classification, MultiLabel, Task

MOST_COUNTED = 20  # A matrix with more rows shows no counts in its cells.
MOST_NAMED = 100  # A matrix with more rows numbers them.
MOST_TARGETS = 24
SMALLEST_CELL = 1 / 300  # As a share of the matrix's side. A lone mistake must stay visible.
_OUTCOMES = ("TP", "FN", "FP", "TN")


def draw_confusion(task: Task, predictions: np.ndarray, targets: np.ndarray) -> Figure:
    """Draw predictions against the truth.

    Args:
        task: What the outputs mean.
        predictions: As `Task.choose_answers` returns them, so for classes only their indices.
        targets: The truth, as the task describes it.

    Returns:
        A matrix for classes or labels, or a scatter plot for each regression target.
    """
    if task.kind == "regression":
        return _draw_values(task.names, predictions, targets)
    figure = Figure()
    if isinstance(task, MultiLabel):
        counts = scores.count_outcomes(task.mark_labels(predictions), targets)
        totals = counts.reshape(-1, 2, 2).sum(2).repeat(2, 1)
        cells = np.column_stack([*np.nonzero(counts), counts[counts > 0]])
        shares = cells[:, 2] / totals[counts > 0]
        axes = _draw_matrix(figure, task.names, _OUTCOMES, cells, shares, "of the true state")
        first, *others = set(task.thresholds) or {DEFAULT_THRESHOLD}
        cut = "each label's threshold" if others else f"probability {first:.4g}"
        write(axes.xaxis.label, f"outcome at {cut}")
        write(axes.yaxis.label, "label" + " number" * (len(task.names) > MOST_NAMED))
    else:
        cells = scores.count_confusions(predictions, targets)
        shares = cells[:, 2] / np.bincount(targets)[cells[:, 0]]
        axes = _draw_matrix(figure, task.names, task.names, cells, shares, "of the true class")
        unit = "class" + " number" * (len(task.names) > MOST_NAMED)
        cut = ""
        if isinstance(task, Classification) and task.threshold is not None:
            cut = f"\n({shorten(task.names[task.positive_index], 24)} above {task.threshold:.4g})"
        write(axes.xaxis.label, f"predicted {unit}{cut}")
        write(axes.yaxis.label, f"true {unit}")
    _add_margins(figure, axes)
    return figure


def _draw_matrix(
    figure: Figure,
    rows: Sequence[str],
    columns: Sequence[str],
    cells: np.ndarray,
    shares: np.ndarray,
    whole: str,
) -> Axes:
    """Draw `cells` [cells, 3], each a row, a column and a count, coloured by `shares` [cells]."""
    axes = figure.add_axes((0, 0, 1, 1))
    style(axes, frame=True)
    counts = np.array([len(columns), len(rows)])
    inches = np.clip(0.32 * counts, 1.5, PAGE_WIDTH - 1.3)
    axes.set(xlim=(-0.5, counts[0] - 0.5), ylim=(counts[1] - 0.5, -0.5))
    figure.set_size_inches(*inches)
    points = 72 * inches / counts  # The width and height of a cell.
    _name_ticks(axes.yaxis, rows, points[1])
    _name_ticks(axes.xaxis, columns, points[0])

    order = np.argsort(shares, kind="stable")
    corners = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) / 2
    squares = cells[order, None, 1::-1] + corners * np.maximum(1, counts * SMALLEST_CELL)
    # Colouring by the square root keeps a cell with few mistakes distinct from an empty one.
    colors = ScalarMappable(PowerNorm(0.5, 0, 1), "Blues")
    faces = colors.to_rgba(shares[order])
    patches = PolyCollection(list(squares), facecolors=faces, linewidths=0, antialiaseds=False)
    patches.set_rasterized(len(cells) > 10_000)
    axes.add_collection(patches, autolim=False)
    place = axes.inset_axes((1 + 0.1 / inches[0], 0, 0.1 / inches[0], 1))
    bar = add_color_bar(colors, place, f"share {whole}")
    bar.set_ticks([0, 0.05, 0.2, 0.5, 1])
    bar.formatter = PercentFormatter(1, decimals=0)

    if len(rows) <= MOST_COUNTED:
        size = min(FONT_SIZE - 1, 1.4 * points[0] / len(str(cells[:, 2].max())))
        for (row, column, count), share in zip(cells, shares, strict=True):
            color = "white" if share > 0.4 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=color, size=size)
    return axes


def _add_margins(figure: Figure, axes: Axes) -> None:
    """Grow `figure`, which `axes` fills, until all text fits. The cells keep their size."""
    inches, box = figure.get_size_inches(), figure.get_tightbbox().padded(0.08)
    figure.set_size_inches(*box.size)
    axes.set_position((-box.x0 / box.width, -box.y0 / box.height, *(inches / box.size)))


def _name_ticks(axis: Axis, names: Sequence[str], spacing: float) -> None:
    """Name the ticks, in type that fits their `spacing` in points."""
    if len(names) > MOST_NAMED:
        axis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        return
    labels = [shorten(name, 24) for name in names]
    size = min(FONT_SIZE - 1, 0.95 * spacing)
    width = 0.6 * size * max(map(len, labels))
    set_tick_labels(axis, labels, size)
    if isinstance(axis, XAxis) and width >= spacing:
        angle = 45 if len(names) <= MOST_COUNTED else 90
        for place in axis.get_ticklabels():
            place.set(rotation=angle, rotation_mode="anchor", ha="right", va="center")


def _draw_values(names: Sequence[str], predictions: np.ndarray, targets: np.ndarray) -> Figure:
    shown = min(len(names), MOST_TARGETS)
    columns = shown if shown <= 3 else min(4, math.ceil(math.sqrt(shown)))
    rows, side = math.ceil(shown / columns), min(3.2, PAGE_WIDTH / columns)
    figure = Figure((side * columns, (side + 0.15) * rows), layout="constrained")
    if shown < len(names):
        write(figure.suptitle(""), f"the first {shown} of {len(names):,} targets")
    found = scores.score_values(predictions, targets)
    crowding = min(1, math.sqrt(200 / len(targets)))
    for index in range(shown):
        axes = figure.add_subplot(rows, columns, index + 1)
        style(axes, "true", "predicted")
        pairs = targets[:, index], predictions[:, index]
        look = {"s": 2 + 8 * crowding, "alpha": max(0.1, 0.7 * crowding), "linewidths": 0}
        axes.scatter(*pairs, rasterized=len(targets) > 5_000, **look)  # type: ignore[arg-type]
        limits = (*axes.get_xlim(), *axes.get_ylim())
        span = min(limits), max(limits)
        axes.plot(span, span, color=INK, linewidth=0.6, linestyle="--")
        axes.set(xlim=span, ylim=span, aspect="equal")
        axes.locator_params(nbins=4)
        axes.ticklabel_format(scilimits=(-2, 5))  # Longer numbers would touch.
        write(axes.title, shorten(names[index], 24))
        fit = "" if np.isnan(r2 := found["r2"][index]) else f"\nR² {r2:.3f}"
        summary = f"RMSE {found['rmse'][index]:.4g}{fit}"
        axes.text(0.04, 0.98, summary, va="top", size=FONT_SIZE - 1, transform=axes.transAxes)
    return figure
