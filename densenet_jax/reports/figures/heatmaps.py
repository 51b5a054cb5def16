"""A picture file for each input, which shows its activation maps."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.model import Model
from densenet_jax.reports.activation_maps import explained
from densenet_jax.reports.figures.overlays import draw_maps
from densenet_jax.reports.figures.style import save_figure
from densenet_jax.reports.scores import likeliest
from densenet_jax.runtime.inference import Progress

DPI = 200


def write_heatmaps(
    model: Model,
    names: Sequence[str],
    raw: Inputs,
    panels: int,
    folder: Path,
    progress: Progress | None = None,
) -> tuple[np.ndarray, list[Path]]:
    """The predictions [examples, task.names], and a new file for each input.

    Its `panels` show the likeliest labels, or the first targets.
    """

    def choose(values: np.ndarray) -> np.ndarray:
        if model.task.kind == "regression":
            return np.tile(np.arange(values.shape[1])[:panels], (len(values), 1))
        return likeliest(values, panels)

    predictions, paths, taken = [], [], Counter[str]()
    for row, found in enumerate(explained(model, raw, choose)):
        predictions.append(found.predictions)
        paths.append(_free_path(folder, names[row], taken))
        (example,) = read(raw, np.array([row]))
        save_figure(draw_maps(model, names[row], example, found), paths[-1], DPI)
        if progress:
            progress(len(paths), len(names))
    return np.stack(predictions), paths


def _free_path(folder: Path, name: str, taken: Counter[str]) -> Path:
    """Named after the input, and never that of an existing file, which might be an input."""
    stem = re.sub(r"[^\w.]+", "-", Path(name).name).strip("-.")[-50:].lstrip("-.") or "input"
    while True:
        taken[stem] += 1
        path = folder / f"{stem}.heatmap{f'-{taken[stem]}' * (taken[stem] > 1)}.png"
        if not os.path.lexists(path):
            return path
