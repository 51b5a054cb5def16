"""Classification, multi-label classification and regression: each one's targets and metrics."""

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
        """This task with whatever it has to learn from the training targets."""
        return self

    def encode(self, targets: np.ndarray) -> np.ndarray:
        """Targets as the loss takes them."""
        return targets

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Predictions [examples, names]: probabilities, or values in the targets' units."""

    @abstractmethod
    def metrics(self, predictions: np.ndarray, targets: np.ndarray) -> Metrics: ...

    def baseline(self, train_targets: np.ndarray, test_targets: np.ndarray) -> Metrics:
        """The metrics of always predicting the majority or the mean."""
        constant = self.constant_prediction(train_targets)
        return self.metrics(np.tile(constant, (len(test_targets), 1)), test_targets)

    def constant_prediction(self, targets: np.ndarray) -> np.ndarray:
        """The best prediction [names] that ignores the input."""
        return np.asarray(targets.mean(0, dtype=np.float64))


@dataclass(frozen=True)
class Classification(Task):
    """Targets are int32 [examples], indices into `names`."""

    kind = "classification"
    headline = "error"

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def metrics(self, predictions: np.ndarray, targets: np.ndarray) -> Metrics:
        return {"error": float(np.mean(predictions.argmax(1) != targets))}

    def constant_prediction(self, targets: np.ndarray) -> np.ndarray:
        return np.bincount(targets, minlength=len(self.names)) / len(targets)


@dataclass(frozen=True)
class MultiLabel(Task):
    """Targets are float32 [examples, names], each 0 or 1."""

    kind = "multilabel"
    headline = "auc"

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(-np.logaddexp(0, -outputs)))

    def metrics(self, predictions: np.ndarray, targets: np.ndarray) -> Metrics:
        """The AUC of each label that is both present and absent in `targets`, and their mean."""
        from sklearn.metrics import roc_auc_score  # Slow to import.

        by_label = {
            f"auc {name}": float(roc_auc_score(truth, scores))
            for name, truth, scores in zip(self.names, targets.T, predictions.T, strict=True)
            if truth.min() != truth.max()
        }
        return {"auc": float(np.mean([*by_label.values()] or np.nan)), **by_label}


@dataclass(frozen=True)
class Regression(Task):
    """Targets are float64 [examples, names] in their own units, standardised for the network."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    kind = "regression"
    headline = "rmse"

    def fit_to(self, targets: np.ndarray) -> Self:
        std = np.where(np.ptp(targets, axis=0) > 0, targets.std(0), 1)
        return replace(self, mean=tuple(targets.mean(0).tolist()), std=tuple(std.tolist()))

    def encode(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray((targets - np.array(self.mean)) / self.std, np.float32)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs * np.array(self.std) + self.mean)

    def metrics(self, predictions: np.ndarray, targets: np.ndarray) -> Metrics:
        errors = predictions - targets
        return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}


TASKS: dict[str, type[Task]] = {
    task.kind: task for task in (Classification, MultiLabel, Regression)
}
