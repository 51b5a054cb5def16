"""A picture file for each input, which shows its activation maps."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from densenet_jax.data.dataset import Inputs, read
from densenet_jax.files.kinds import Kind
from densenet_jax.files.paths import Location, expand_home, same_file
from densenet_jax.files.writing import check_writable, make_folder
from densenet_jax.model import Model
from densenet_jax.reports.activation_maps import explain
from densenet_jax.reports.figures.overlays import draw_maps
from densenet_jax.reports.figures.style import save_figure
from densenet_jax.runtime.inference import Progress

DPI = 200


def write_heatmaps(
    model: Model,
    names: Sequence[str],
    raw: Inputs,
    panels: int,
    folder: Location,
    progress: Progress | None = None,
) -> tuple[np.ndarray, list[Path]]:
    """Predict, and draw a new PNG file for each input. No existing file is replaced.

    Args:
        model: The model.
        names: The name of each input.
        raw: Inputs [examples, *spatial, channels], as `Model.read` returns them.
        panels: How many of the likeliest labels, or of the first targets, each picture shows.
        folder: Where the pictures go. It is made if it is missing.
        progress: Called with the pictures done and their total.

    Returns:
        The predictions [examples, task.names], and the path of each picture.
    """

    def choose(values: np.ndarray) -> np.ndarray:
        if model.task.kind == "regression":
            return np.tile(np.arange(values.shape[1])[:panels], (len(values), 1))
        return model.task.rank(values, panels)

    check_writable(_find_free_path(make_folder(folder), names[0], Counter()))
    predictions, paths, taken = [], [], Counter[str]()
    for row, found in enumerate(explain(model, names, raw, choose)):
        predictions.append(found.predictions)
        paths.append(_find_free_path(folder.path, names[row], taken))
        (example,) = read(raw, np.array([row]))
        save_figure(draw_maps(model, names[row], example, found), paths[-1], Kind.HEATMAP, DPI)
        if progress:
            progress(len(paths), len(names))
    # Report the paths as the user spelled them, unless a callback has changed the working folder.
    shown = expand_home(folder.typed) if same_file(folder.typed, folder) else folder.path
    return np.stack(predictions), [shown / path.name for path in paths]


def _find_free_path(folder: Path, name: str, taken: Counter[str]) -> Path:
    """Name a picture after its input. An existing file's name is skipped, as it may be an input."""
    stem = re.sub(r"[^\w.]+", "-", Path(name).name).strip("-.")[-50:].lstrip("-.") or "input"
    while True:
        taken[stem] += 1
        path = folder / f"{stem}.heatmap{f'-{taken[stem]}' * (taken[stem] > 1)}.png"
        if not os.path.lexists(path):
            return path
