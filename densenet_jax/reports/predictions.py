"""Predictions for named inputs, as a table or a file."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from densenet_jax.errors import UserError, require_counts
from densenet_jax.files.kinds import Kind, check_output
from densenet_jax.files.npz import write_npz
from densenet_jax.files.paths import PathLike, locate
from densenet_jax.files.tables import Cells, write_csv
from densenet_jax.model import Model
from densenet_jax.runtime import inference
from densenet_jax.runtime.scoring import require_finite
from densenet_jax.tasks import Classification, MultiLabel, Regression, Task
from densenet_jax.text import count_digits

MOST_PANELS = 8  # The most outputs that one heatmap shows.
DIGITS = 7  # About as many as a float32 has.


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """A model's outputs, with a name for each input and each output."""

    inputs: Sequence[str]
    names: Sequence[str]
    outputs: np.ndarray  # [inputs, names]: probabilities, values in their units, or features.
    top_k: int | None = None  # How many labels the table ranks, or None to list every output.
    heatmaps: Sequence[Path] = ()  # One for each input, if they were drawn.
    notes: Sequence[str] = ()  # What was skipped or assumed.
    task: Task | None = None  # What the outputs mean. None for features.

    def __repr__(self) -> str:
        return f"<Predictions: {len(self.inputs):,} inputs, {len(self.names):,} outputs>"

    @property
    def digits(self) -> int:
        """The significant digits that the outputs need. A target far from zero needs more."""
        if not isinstance(self.task, Regression):
            return DIGITS
        sizes, spreads = np.broadcast_arrays(np.abs(self.outputs).max(0), self.task.std)
        return max(map(partial(count_digits, least=DIGITS), sizes.tolist(), spreads.tolist()))

    def rows(self) -> Iterator[Cells]:
        """Lay the predictions out as a table.

        Yields:
            A header, and then a row for each input.
        """
        header, task = self.names, self.task or Classification(tuple(self.names))
        marks = task.mark_labels if isinstance(task, MultiLabel) and task.thresholds else None
        if self.top_k:
            ends = ["", *(f"_{rank}" for rank in range(2, min(self.top_k, len(self.names)) + 1))]
            header = [column + end for end in ends for column in ("label", "probability")]
        yield [
            "input",
            *header,
            *["above_threshold"] * bool(marks),
            *["heatmap"] * bool(self.heatmaps),
        ]
        for row, (name, values) in enumerate(zip(self.inputs, self.outputs, strict=True)):
            if self.top_k:
                (best,) = task.rank(values[None], self.top_k)
                cells = [cell for i in best for cell in (self.names[i], float(values[i]))]
            else:
                cells = values.tolist()
            if marks:
                cells.append("|".join(compress(self.names, marks(values))))
            yield [name, *cells, *map(str, self.heatmaps[row : row + 1])]

    def save(self, path: PathLike) -> None:
        """Write the table as `.csv`, or every output as `.npz`.

        Args:
            path: The file. Only earlier predictions may be replaced.
        """
        path = check_output(path, Kind.PREDICTIONS)
        if path.suffix == ".csv":
            write_csv(path, self.rows(), self.digits)
            return
        arrays = {"outputs": self.outputs, "inputs": self.inputs, "names": self.names}
        write_npz(
            path, arrays | ({"heatmaps": [*map(str, self.heatmaps)]} if self.heatmaps else {})
        )


def predict(
    model: Model,
    inputs: object,
    *,
    output: PathLike | None = None,
    top_k: int | None = None,
    features: bool = False,
    heatmaps: PathLike | None = None,
    progress: Callable[[str, int, int], None] | None = None,
    **reading: Any,
) -> Predictions:
    """Predict on named inputs, and write a table and heatmaps if they are asked for.

    Args:
        model: The model.
        inputs: Anything that `Model.predict` takes.
        output: A `.csv` or `.npz` file to write. Only earlier predictions may be replaced.
        top_k: How many of the likeliest labels to list and draw.
        features: Whether to give the head's inputs in place of its outputs.
        heatmaps: A folder in which to draw each input's activation map.
        progress: Called with the activity's name, the examples done, and their total.
        **reading: As for `Model.predict`.

    Returns:
        The predictions, with outputs [inputs, names].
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
        files = [each for each in given if isinstance(each, str | os.PathLike)]
        output = check_output(output, Kind.PREDICTIONS, files)
    folder = None if heatmaps is None else locate(heatmaps)
    notes: list[str] = []
    names, raw = model.read(inputs, notes, **reading)
    if model.weights.data.normalization is None:
        notes.append("the weights hold no input statistics; using those of CIFAR-10")

    predicting = progress and partial(progress, "predicting")
    columns: Sequence[str] = task.names
    paths: Sequence[Path] = ()
    if features:
        values = require_finite(
            model.runner(inference.features, raw, predicting), names.__getitem__
        )
        columns = [f"feature_{i}" for i in range(values.shape[1])]
    elif folder is None:
        values = task.decode(require_finite(model.outputs(raw, predicting), names.__getitem__))
    else:
        from densenet_jax.reports.figures.heatmaps import write_heatmaps  # Imports Matplotlib.

        panels = MOST_PANELS if task.kind == "regression" else min(top_k or 1, MOST_PANELS)
        drawing = progress and partial(progress, "drawing")
        values, paths = write_heatmaps(model, names, raw, panels, folder, drawing)
    ranked = top_k or (1 if task.kind == "classification" and not features else None)
    found = Predictions(names, columns, values, ranked, paths, notes, None if features else task)
    if output is not None:
        found.save(output)
    return found
