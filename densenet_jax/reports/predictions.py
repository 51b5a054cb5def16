"""Predictions for named inputs, as a table or a file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from densenet_jax.errors import UserError, require_counts
from densenet_jax.files.npz import write_npz
from densenet_jax.files.paths import PathLike
from densenet_jax.files.writing import make_folder
from densenet_jax.model import Model
from densenet_jax.reports.destinations import check_destination
from densenet_jax.reports.scores import likeliest
from densenet_jax.reports.tables import Cells, write_csv
from densenet_jax.runtime import inference

ENDINGS = (".csv", ".npz")
MOST_PANELS = 8  # Of a heatmap.


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    inputs: Sequence[str]
    names: Sequence[str]
    outputs: np.ndarray  # [inputs, names]: probabilities, values in their units, or features.
    top_k: int | None = None  # How many labels the table ranks. None: it holds every output.
    heatmaps: Sequence[Path] = ()  # One for each input, if they were drawn.
    notes: Sequence[str] = ()  # What was skipped or assumed.

    def __repr__(self) -> str:
        return f"<Predictions: {len(self.inputs):,} inputs, {len(self.names):,} outputs>"

    def rows(self) -> Iterator[Cells]:
        """A header, then a row for each input."""
        header = self.names
        if self.top_k:
            ends = ["", *(f"_{rank}" for rank in range(2, min(self.top_k, len(self.names)) + 1))]
            header = [column + end for end in ends for column in ("label", "probability")]
        yield ["input", *header, *["heatmap"] * bool(self.heatmaps)]
        for row, (name, values) in enumerate(zip(self.inputs, self.outputs, strict=True)):
            if self.top_k:
                best = likeliest(values, self.top_k)
                cells = [cell for i in best for cell in (self.names[i], float(values[i]))]
            else:
                cells = values.tolist()
            yield [name, *cells, *map(str, self.heatmaps[row : row + 1])]

    def save(self, path: PathLike) -> None:
        """The table as .csv, or every output as .npz."""
        if check_destination(path, ENDINGS) == ".csv":
            write_csv(path, self.rows())
            return
        arrays = {"outputs": self.outputs, "inputs": self.inputs, "names": self.names}
        write_npz(
            path, arrays | ({"heatmaps": [*map(str, self.heatmaps)]} if self.heatmaps else {})
        )


def predict(
    model: Model,
    inputs: Any,
    *,
    output: PathLike | None = None,
    top_k: int | None = None,
    features: bool = False,
    heatmaps: PathLike | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Predictions:
    """Predict on what `Model.predict` takes, write `output`, and draw in the folder `heatmaps`.

    With `features`, the outputs are the head's inputs. `progress` is given an activity, the
    examples done, and their total.
    """
    task = model.task
    if features and (top_k is not None or heatmaps is not None):
        raise UserError("features have no labels to rank or draw: ask for them on their own")
    if top_k is not None:
        require_counts(top_k=[top_k])
        if task.kind == "regression":
            raise UserError("top-k ranks labels, and this model predicts values: leave it out")
    if output is not None:
        given = inputs if isinstance(inputs, list | tuple) else [inputs]
        check_destination(output, ENDINGS, [x for x in given if isinstance(x, str | Path)])
    notes: list[str] = []
    names, raw = model.read(inputs, notes)
    if model.weights.data.normalization is None:
        notes.append("the weights hold no input statistics; using those of CIFAR-10")

    predicting = progress and partial(progress, "predicting")
    columns: Sequence[str] = task.names
    paths: Sequence[Path] = ()
    if features:
        values = model.runner(inference.features, raw, predicting)
        columns = [f"feature_{i}" for i in range(values.shape[1])]
    elif heatmaps is None:
        values = task.decode(model.outputs(raw, predicting))
    else:
        from densenet_jax.reports.figures.heatmaps import write_heatmaps  # Imports Matplotlib.

        panels = MOST_PANELS if task.kind == "regression" else min(top_k or 1, MOST_PANELS)
        drawing = progress and partial(progress, "drawing")
        values, paths = write_heatmaps(model, names, raw, panels, make_folder(heatmaps), drawing)
    ranked = top_k or (1 if task.kind == "classification" and not features else None)
    found = Predictions(names, columns, values, ranked, paths, notes)
    if output is not None:
        found.save(output)
    return found
