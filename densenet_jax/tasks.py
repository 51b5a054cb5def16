"""Classification, multi-label classification and regression: each one's targets and metrics.

A network gives *outputs* (logits or standardised values). A task decodes them to *predictions*
(probabilities or values in the targets' units), and reduces those to the *answers* that are scored.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

Metrics = dict[str, float]


@dataclass(frozen=True)
class Task(ABC):
    """What a network's outputs mean. `names` has one entry per output, as the data spelled it."""

    names: tuple[str, ...]

    kind: ClassVar[str]
    headline: ClassVar[str]  # The metric that a history's last column holds.

    def fit_to(self, targets: np.ndarray) -> Self:
        """Measure whatever the task needs of the training data. Only regression needs anything.

        Args:
            targets: The training targets.

        Returns:
            The task to train with.
        """
        return self

    def encode(self, targets: np.ndarray) -> np.ndarray:
        """Convert targets for the loss.

        Args:
            targets: As a data set holds them.

        Returns:
            An array of the same shape, in the units of the network's outputs.
        """
        return targets

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Convert the network's outputs to predictions.

        Args:
            outputs: [examples, names].

        Returns:
            [examples, names]: probabilities, or values in the targets' units.
        """

    def choose_answers(self, predictions: np.ndarray) -> np.ndarray:
        """Reduce predictions to what is compared with the targets.

        Args:
            predictions: [examples, names].

        Returns:
            An array of the targets' shape: the likeliest class, or else the predictions themselves.
        """
        return predictions

    @abstractmethod
    def compute_metrics(self, answers: np.ndarray, targets: np.ndarray) -> Metrics:
        """Compare answers with the truth.

        Args:
            answers: As `choose_answers` returns them.
            targets: The true ones, of the same shape.

        Returns:
            The metrics by name, the headline first.
        """

    def baseline(self, train_targets: np.ndarray, test_targets: np.ndarray) -> Metrics:
        """Score the best guess that ignores the input: the majority class, or the mean.

        Args:
            train_targets: The targets that the guess is taken from.
            test_targets: The targets that it is scored on.

        Returns:
            The metrics of always giving that guess.
        """
        answers = np.broadcast_to(self._guess_constant(train_targets), test_targets.shape)
        return self.compute_metrics(answers, test_targets)

    def _guess_constant(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(targets.mean(0, dtype=np.float64))


@dataclass(frozen=True)
class Classification(Task):
    """One class for each example. Targets are int32 [examples], indices into `names`."""

    kind = "classification"
    headline = "error"

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Apply the softmax."""
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def choose_answers(self, predictions: np.ndarray) -> np.ndarray:
        """Pick each example's likeliest class."""
        return np.asarray(predictions.argmax(1))

    def compute_metrics(self, answers: np.ndarray, targets: np.ndarray) -> Metrics:
        """Compute the error rate. Every run needs it, so it does not wait for scikit-learn."""
        return {"error": float(np.mean(answers != targets))}

    def _guess_constant(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(targets).argmax())


@dataclass(frozen=True)
class MultiLabel(Task):
    """Any number of labels for each example. Targets are float32 [examples, names], 0 or 1."""

    kind = "multilabel"
    headline = "auc"

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Apply the sigmoid, in a form that cannot overflow."""
        return np.asarray(np.exp(-np.logaddexp(0, -outputs)))

    def compute_metrics(self, answers: np.ndarray, targets: np.ndarray) -> Metrics:
        """Compute the AUC of each label that is both present and absent, and their mean."""
        from sklearn.metrics import roc_auc_score  # Slow to import.

        by_label = {
            f"auc {name}": float(roc_auc_score(truth, scores))
            for name, truth, scores in zip(self.names, targets.T, answers.T, strict=True)
            if truth.min() != truth.max()
        }
        return {"auc": float(np.mean([*by_label.values()] or np.nan)), **by_label}


@dataclass(frozen=True)
class Regression(Task):
    """Amounts. Targets are float64 [examples, names], and the network learns them standardised."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    kind = "regression"
    headline = "rmse"

    def fit_to(self, targets: np.ndarray) -> Self:
        """Measure each target's mean and standard deviation. A constant target gets 1."""
        std = np.where(np.ptp(targets, axis=0) > 0, targets.std(0), 1)
        return replace(self, mean=tuple(targets.mean(0).tolist()), std=tuple(std.tolist()))

    def encode(self, targets: np.ndarray) -> np.ndarray:
        """Standardise the targets."""
        return np.asarray((targets - np.array(self.mean)) / self.std, np.float32)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return to the targets' own units."""
        return np.asarray(outputs * np.array(self.std) + self.mean)

    def compute_metrics(self, answers: np.ndarray, targets: np.ndarray) -> Metrics:
        """Compute the RMSE and MAE over all targets together."""
        # scikit-learn would slow the start of every run, and would raise on a diverged run's NaN.
        errors = answers - targets
        return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}


TASKS: dict[str, type[Task]] = {
    task.kind: task for task in (Classification, MultiLabel, Regression)
}
