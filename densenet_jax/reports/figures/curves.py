"""Losses and errors by epoch."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter
from matplotlib.typing import ColorType

from densenet_jax.errors import UserError
from densenet_jax.files.kinds import Kind, check_output
from densenet_jax.files.paths import PathLike
from densenet_jax.papers.published import Row, find_nearest_row, find_row
from densenet_jax.reports.figures.style import (
    FONT_SIZE,
    INK,
    PAGE_WIDTH,
    save_figure,
    shorten,
    style,
    write,
)
from densenet_jax.training.history import History, load_history
from densenet_jax.training.recipes import LASAGNE

HistoryOrPath = History | PathLike
Histories = HistoryOrPath | Iterable[HistoryOrPath] | Mapping[str, HistoryOrPath]
MAX_HISTORIES = 200
_METRICS = {"error": "error (%)", "auc": "mean AUC", "rmse": "RMSE"}
_MAY_BE_LOG = ("loss", "error", "L2")
_LOOKS: dict[str, dict[str, Any]] = {
    "training": {"linestyle": (0, (3, 1.5)), "linewidth": 0.9},
    "validation": {"linestyle": "-", "linewidth": 1.1},
    "final test": {"linestyle": "", "marker": "D", "markersize": 3.5, "zorder": 3},
    "rate drop": {"linestyle": ":", "linewidth": 0.7, "zorder": 1},
    "paper": {"linestyle": "-.", "linewidth": 0.7},
}


def plot(
    histories: Histories,
    output: PathLike | None = None,
    *,
    row: str | None = None,
) -> Figure:
    """Draw losses and errors by epoch.

    A run that reproduces a row of the papers' tables also gets the paper's error as a line.

    Args:
        histories: One or more `History` objects, history files or checkpoints. If they are the
            values of a mapping, its keys label the runs.
        output: A `.png`, `.svg` or `.pdf` file to write. Only an earlier plot may be replaced.
        row: The name of a further row whose error to show.

    Returns:
        The Matplotlib figure.
    """
    sources = _label_histories(histories)
    if output is not None:
        paths = [each for _, each in sources if not isinstance(each, History)]
        output = check_output(output, Kind.CURVES, paths)
    runs = [each if isinstance(each, History) else load_history(each) for _, each in sources]
    if not any(map(len, runs)):
        raise UserError(f"{sources[0][0]} has no finished epoch yet: plot it after the first")
    figure = _draw([label for label, _ in sources], runs, find_row(row) if row else None)
    if output is not None:
        save_figure(figure, output, Kind.CURVES)
    return figure


def find_rate_drops(history: History) -> np.ndarray:
    """Find where a run's learning rate dropped.

    Args:
        history: The run.

    Returns:
        For each drop, the number of epochs before it. A smooth schedule has no drops.
    """
    rates = history.rates
    if np.isnan(rates).all():  # The original stores no rates, but it has only one schedule.
        rates = np.array(LASAGNE.schedule(range(len(history)), 1, len(history)))
    elif _is_smooth(history):
        return np.zeros(0, int)
    return np.flatnonzero(rates[1:] < rates[:-1]) + 1


def _is_smooth(history: History) -> bool:
    schedule = history.settings.get("schedule")
    return isinstance(schedule, Mapping) and "factor" not in schedule


def _label_histories(given: Histories) -> list[tuple[str, HistoryOrPath]]:
    if isinstance(given, Mapping):
        labels, sources = [*map(str, given)], [*given.values()]
    else:
        sources = [given] if isinstance(given, History | str | os.PathLike) else [*given]
        labels = [_label_briefly(each) for each in sources]
        labels = [
            label if labels.count(label) == 1 else _label_uniquely(each, number)
            for number, (label, each) in enumerate(zip(labels, sources, strict=True), 1)
        ]
    if not 1 <= len(sources) <= MAX_HISTORIES:
        raise UserError(f"give 1 to {MAX_HISTORIES} histories to plot, not {len(sources):,}")
    return [*zip(labels, sources, strict=True)]


def _label_briefly(source: HistoryOrPath) -> str:
    if isinstance(source, History):
        return str(source.settings.get("model", "run")).partition(" (")[0]
    return Path(source).stem


def _label_uniquely(source: HistoryOrPath, number: int) -> str:
    return f"{_label_briefly(source)} #{number}" if isinstance(source, History) else str(source)


def _draw(labels: list[str], runs: list[History], extra: Row | None) -> Figure:
    colors = colormaps["tab10"](np.arange(len(runs)))
    if len(runs) > 10:
        colors = colormaps["turbo"](np.linspace(0.05, 0.95, len(runs)))
    rows: dict[Row, ColorType] = {extra: "black"} if extra else {}
    for (row, changed), color in zip(map(find_nearest_row, runs), colors, strict=True):
        if row and not changed:
            rows.setdefault(row, color)

    measured = {run.columns[-1].removeprefix("validation ") for run in runs}
    measured |= {"error"} if rows else set()
    titles = {"loss": "loss"} | {name: _METRICS[name] for name in _METRICS if name in measured}
    # A smooth schedule has no drops to mark, and its recipe adds no L2 term to the loss.
    if all(map(_is_smooth, runs)):
        titles["rate"] = "rate at the epoch's start"
    elif any(run.errors[:, 1].any() for run in runs):
        titles["L2"] = "L2 term"
    figure = Figure(layout=ConstrainedLayoutEngine(w_pad=0.07))
    panels = dict(zip(titles, figure.subplots(1, len(titles), squeeze=False)[0], strict=True))

    entries, drops = [], defaultdict(list)
    for label, run, color in zip(labels, runs, colors, strict=True):
        _draw_run(panels, run, color)
        entries.append((Line2D([], [], color=color, linewidth=2.5), _describe_run(label, run)))
        for drop in find_rate_drops(run):
            drops[drop].append(color)
    for row, color in rows.items():
        color = color if len(rows) > 1 else "black"
        line = panels["error"].axhline(row.paper, color=color, label=row.name, **_LOOKS["paper"])
        entries.append((line, f"paper's {row.name}: {row.paper:.2f}%"))
    for name, axes in panels.items():
        _finish_panel(axes, titles[name], max(map(len, runs)), may_be_log=name in _MAY_BE_LOG)
        for drop, sharing in drops.items():
            color = sharing[0] if len(sharing) == 1 < len(runs) else "0.5"
            axes.axvline(drop, color=color, label="rate drop", **_LOOKS["rate drop"])
    _add_legends(figure, entries, runs)
    return figure


def _draw_run(panels: dict[str, Axes], run: History, color: np.ndarray) -> None:
    def draw(panel: str, kind: str, values: np.ndarray) -> None:
        if panel in panels:
            epochs = np.arange(len(run) - len(values), len(run)) + 1
            look: dict[str, Any] = {
                "marker": "." * (len(run) <= 20),
                "markersize": 3,
                **_LOOKS[kind],
            }
            if len(values) > 100:  # A thick line would blur so many points into a band.
                look["linewidth"] = 0.7
            scale = 100 if panel == "error" else 1
            panels[panel].plot(epochs, scale * values, color=color, label=kind, **look)

    training, squares, *validation = run.errors.T
    draw("loss", "training", training)
    draw("L2", "training", squares)
    draw("rate", "training", run.rates)
    for column, values in zip(run.columns[2:], validation, strict=True):
        draw(column.removeprefix("validation "), "validation", values)
    for name, value in run.test.items():
        draw(name, "final test", np.array([value]))


def _finish_panel(axes: Axes, title: str, epochs: int, may_be_log: bool) -> None:
    style(axes, "epoch", title)
    axes.set_xlim(1 - 0.04 * epochs, 1.04 * epochs)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.grid(axis="y", color="0.92", linewidth=0.5)
    axes.set_axisbelow(True)
    values = np.concatenate([np.zeros(0), *(np.asarray(line.get_ydata()) for line in axes.lines)])
    values = values[np.isfinite(values)]
    if may_be_log and values.size and 0 < 8 * values.min() < values.max():
        axes.set_yscale("log")
        span = values.max() / values.min()
        steps = (1, 1.5, 2, 3, 5, 7) if span < 30 else (1, 2, 5) if span < 500 else (1,)
        axes.yaxis.set_major_locator(LogLocator(subs=steps, numticks=10))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_locator(NullLocator())


def _describe_run(label: str, run: History) -> str:
    label = shorten(label, 56)
    if "error" in run.test:
        return f"{label} (test error {run.test['error']:.2%})"
    if name := next((name for name in _METRICS if name in run.test), None):
        return f"{label} (test {_METRICS[name]} {run.test[name]:.4g})"
    planned = run.settings.get("epochs", len(run))
    return label if planned == len(run) else f"{label} (epoch {len(run)} of {planned!s:.9})"


def _add_legends(figure: Figure, entries: list[tuple[Line2D, str]], runs: list[History]) -> None:
    """List the kinds of line above the panels and the runs below, and make room for the runs."""
    drawn = {line.get_label() for axes in figure.axes for line in axes.lines}
    keys = {kind: Line2D([], [], color=INK, **_LOOKS[kind]) for kind in _LOOKS if kind in drawn}
    on_test = {bool(run.context.get("validates_on_test")) for run in runs if len(run.columns) > 2}
    held_out = " or ".join("test" if each else "validation" for each in sorted(on_test))
    names = [held_out if kind == "validation" else kind for kind in keys]
    look: dict[str, Any] = {"frameon": False, "fontsize": FONT_SIZE - 1}
    figure.legend(keys.values(), names, loc="outside upper center", ncols=len(keys), **look)

    handles, labels = zip(*entries, strict=True)
    columns = max(1, min(len(labels), 120 // (max(map(len, labels)) + 9)))
    # Matplotlib would leave out a label that starts with an underscore.
    blanks = [""] * len(labels)
    legend = figure.legend(handles, blanks, loc="outside lower center", ncols=columns, **look)
    for place, label in zip(legend.get_texts(), labels, strict=True):
        write(place, label, FONT_SIZE - 1)
    figure.set_size_inches(PAGE_WIDTH, 2.6 + 0.15 * -(-len(labels) // columns))
