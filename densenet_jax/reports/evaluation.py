"""A model's scores on a data set: in all, and for each class, label or target."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from densenet_jax.data.dataset import Dataset
from densenet_jax.data.readers.twins import training_file, twin_of
from densenet_jax.data.sources import as_dataset
from densenet_jax.data.splitting import first_few
from densenet_jax.errors import UserError
from densenet_jax.files.kinds import Kind, check_output
from densenet_jax.files.paths import PathLike, expand_home
from densenet_jax.files.tables import write_csv
from densenet_jax.model import Model, resize_input
from densenet_jax.reports import scores
from densenet_jax.runtime.inference import Progress
from densenet_jax.runtime.scoring import score
from densenet_jax.tasks import Metrics, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    task: Task
    predictions: np.ndarray  # [examples, task.names]: probabilities, or values in their units.
    targets: np.ndarray  # As the task describes them.
    metrics: Metrics
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Evaluation: {self.metrics}>"

    def report(self) -> dict[str, list[Any]]:
        """Named columns, with a row for each class, label or target. NaN where undefined."""
        return scores.by_output(self.task, self.predictions, self.targets, self.metrics)

    def save_report(self, path: PathLike) -> None:
        path = check_output(path, Kind.REPORT)
        columns = self.report()
        write_csv(path, [[*columns], *zip(*columns.values(), strict=True)])

    def plot_confusion(self, output: PathLike | None = None) -> "Figure":
        """Predicted against true, also written to a .png, .svg or .pdf `output`."""
        from densenet_jax.reports.figures.confusion import draw_confusion  # Imports Matplotlib.
        from densenet_jax.reports.figures.style import save_figure

        figure = draw_confusion(self.task, self.predictions, self.targets)
        if output is not None:
            save_figure(figure, output, Kind.CONFUSION)
        return figure


def evaluate(
    model: Model,
    data: Any,
    *,
    report: PathLike | None = None,
    confusion: PathLike | None = None,
    test_limit: int | None = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Evaluation:
    """Score `data` as `Model.evaluate` does, and write the `report` and the `confusion` figure.

    `reading` holds the options of `load_dataset`, for `data` that is a name or a path.
    """
    if isinstance(data, str | os.PathLike):
        data = model.load_dataset(data, **reading)
        if reading.get("image_size"):
            model = replace(model, weights=resize_input(model.weights, data.format))
    elif reading:
        raise UserError(f"{', '.join(reading)}: only for data that is given by name or path")
    if not isinstance(data, Dataset):
        data = as_dataset(data, known_task=model.task, format=model.weights.data.format)
    if report is not None:
        report = check_output(report, Kind.REPORT, _files_of(data, reading.get("test")))
    if confusion is not None:
        confusion = check_output(confusion, Kind.CONFUSION, _files_of(data, reading.get("test")))

    notes = data.notes
    if model.weights.data.normalization is None:
        source = data.name if data.test else "CIFAR-10"
        notes += (f"the weights hold no input statistics; using those of {source}",)
    model, split = model.match_data(data)
    split = first_few(replace(data, task=model.task), split, test_limit, seed=0)
    task, outputs = model.task, model.outputs(split.inputs, progress)
    metrics = score(task, outputs, split.targets)
    evaluation = Evaluation(task, task.decode(outputs), split.targets, metrics, notes)
    if report is not None:
        evaluation.save_report(report)
    if confusion is not None:
        evaluation.plot_confusion(confusion)
    return evaluation


def _files_of(dataset: Dataset, test: PathLike | None) -> Iterator[PathLike]:
    """Those that it was read from, named or not."""
    for path in (expand_home(each) for each in (dataset.name, test) if each):
        if (file := training_file(path) if path.is_dir() else path) and file.is_file():
            yield from filter(None, (file, twin_of(file)))
    for split in filter(None, (dataset.train, dataset.validation, dataset.test)):
        pictures = getattr(split.inputs, "pictures", None)
        if isinstance(pictures, np.ndarray | list):
            yield from (each for each in pictures if isinstance(each, str))
