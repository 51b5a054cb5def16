"""A model's scores on a data set: in all, and for each class, label or target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from densenet_jax.data.leaks.seen import select_unseen
from densenet_jax.data.opening import open_test_data
from densenet_jax.data.splitting import choose_within_limit
from densenet_jax.files.kinds import Kind, check_output
from densenet_jax.files.paths import PathLike
from densenet_jax.files.tables import write_csv
from densenet_jax.model import Model
from densenet_jax.reports.scores import Columns, score_each_output
from densenet_jax.runtime.inference import Progress
from densenet_jax.tasks import Metrics, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `evaluate` found."""

    task: Task
    answers: np.ndarray  # The predicted class of each example, or else the predictions.
    targets: np.ndarray  # As the task describes them.
    metrics: Metrics
    get_predictions: Callable[[], np.ndarray]  # Supplies `predictions` when they are first used.
    notes: tuple[str, ...] = ()
    rows: np.ndarray | None = None  # Where each example that was scored is in its split, from 0.

    def __repr__(self) -> str:
        return f"<Evaluation: {self.metrics}>"

    @cached_property
    def predictions(self) -> np.ndarray:
        """[examples, task.names]: probabilities, or values in the targets' units.

        A very large table of class probabilities is not kept, so reading it runs the model again.
        """
        return self.get_predictions()

    def report(self) -> Columns:
        """Score each class, label or target by itself.

        Returns:
            Named columns, with a row for each of the task's names. An undefined score is NaN.
        """
        return score_each_output(self.task, self.answers, self.targets, self.metrics)

    def save_report(self, path: PathLike) -> None:
        """Write the table that `report` returns.

        Args:
            path: The `.csv` file to write.
        """
        path = check_output(path, Kind.REPORT)
        columns = self.report()
        write_csv(path, [[*columns], *zip(*columns.values(), strict=True)])

    def plot_confusion(self, output: PathLike | None = None) -> "Figure":
        """Draw what was predicted against what is true.

        Args:
            output: A `.png`, `.svg` or `.pdf` file to write the figure to.

        Returns:
            The Matplotlib figure.
        """
        from densenet_jax.reports.figures.confusion import draw_confusion  # Imports Matplotlib.
        from densenet_jax.reports.figures.style import save_figure

        figure = draw_confusion(self.task, self.answers, self.targets)
        if output is not None:
            save_figure(figure, output, Kind.CONFUSION)
        return figure


def evaluate(
    model: Model,
    data: object,
    *,
    report: PathLike | None = None,
    confusion: PathLike | None = None,
    test_limit: int | None = None,
    score_all: bool = False,
    progress: Progress | None = None,
    test: PathLike | None = None,
    **reading: Any,
) -> Evaluation:
    """Score a model as `Model.evaluate` does, and report on each class, label or target.

    Args:
        model: The model.
        data: A Dataset, a name or path, arrays (x, y), or any source of (x, y) pairs.
        report: A `.csv` file to write `Evaluation.report` to.
        confusion: A `.png`, `.svg` or `.pdf` file to write `Evaluation.plot_confusion` to.
        test_limit: The most examples to score.
        score_all: Whether to score also what the model has trained on, and others of its groups.
        progress: Called with the number of examples done, and their total.
        test: As for `load_dataset`.
        **reading: The fields of `Reading`, as for `load_dataset`.

    Returns:
        The metrics, and the model's answer for each example.
    """
    dataset = open_test_data(data, model.weights.data, test=test, **reading)
    if report is not None:
        report = check_output(report, Kind.REPORT, dataset.files)
    if confusion is not None:
        confusion = check_output(confusion, Kind.CONFUSION, dataset.files)

    notes = dataset.notes
    if model.weights.data.normalization is None:
        source = dataset.name if dataset.test else "CIFAR-10"
        notes += (f"the weights hold no input statistics; using those of {source}",)
    model = model.match_data(dataset, resize=reading.get("image_size") is not None)
    unseen = select_unseen(dataset, model.weights.seen, score_all)
    within_limit = choose_within_limit(dataset, unseen.split, test_limit, seed=0)
    split, rows, notes = (
        unseen.split.keep(within_limit),
        unseen.rows[within_limit],
        notes + unseen.notes,
    )
    metrics, results, kept = model.score(split, progress)
    answers = results.answers

    def get_predictions() -> np.ndarray:
        return model.task.decode(model.outputs(split.inputs)) if kept is None else kept

    evaluation = Evaluation(
        model.task, answers, split.targets, metrics, get_predictions, notes, rows
    )
    if report is not None:
        evaluation.save_report(report)
    if confusion is not None:
        evaluation.plot_confusion(confusion)
    return evaluation
