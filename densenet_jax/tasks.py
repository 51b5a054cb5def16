"""Classification, multi-label classification and regression: each one's targets and metrics.

A network gives *outputs* (logits or standardised values). A task decodes them to *predictions*
(probabilities or values in the targets' units), and reduces those to the *answers* that are scored.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

Metrics = dict[str, float]

RARE_RATIO = 2  # A class is rare if another has at least so many times its examples.
DEFAULT_THRESHOLD = 0.5
# Names that say which of two classes is the positive one, whatever their counts.
_POSITIVE_NAMES = {"1", "1.0", "+1", "true", "yes", "positive", "pos"}
_NEGATIVE_NAMES = {"0", "0.0", "-1", "-1.0", "false", "no", "negative", "neg"}
_NEGATIVE_NAMES |= {"normal", "healthy", "benign", "control"}


def has_rare_class(targets: np.ndarray, classes: int) -> bool:
    """Tell whether some class is so rare that the error rate hardly shows its mistakes.

    Args:
        targets: Indices of classes [examples].
        classes: The number of classes. If there are over two, absent ones are not counted.

    Returns:
        True if the commonest class has at least twice the examples of the rarest.
    """
    counts = np.bincount(targets, minlength=classes)
    counts = counts if classes == 2 else counts[counts > 0]
    return bool(counts.max() >= RARE_RATIO * counts.min())


@dataclass(frozen=True)
class Task(ABC):
    """What a network's outputs mean. `names` has one entry per output, as the data spelled it."""

    names: tuple[str, ...]

    kind: ClassVar[str]
    headline: ClassVar[str]  # The metric that a history's last column holds.

    def fit_to(self, targets: np.ndarray) -> Self:
        """Measure whatever the task needs of the training data.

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

    def rank(self, predictions: np.ndarray, count: int) -> np.ndarray:
        """Rank classes or labels.

        Args:
            predictions: Probabilities [examples, names].
            count: How many to return.

        Returns:
            Indices [examples, count], the likeliest first. Of two classes, the answer comes first.
        """
        return np.argsort(-predictions, kind="stable")[:, :count]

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

    # The next two are for two classes only. `positive` is the class that sensitivity and the
    # threshold refer to. Training records it if a class is rare, or if either was asked for.
    positive: str | None = None
    threshold: float | None = None  # The answer is positive above this probability.

    kind = "classification"
    headline = "error"

    @property
    def positive_index(self) -> int:
        """Which of two classes is positive: as recorded, as their names say, or the second."""
        if self.positive is not None:
            return self.names.index(self.positive)
        return self._read_positive_from_names(default=1)

    def fit_to(self, targets: np.ndarray) -> Self:
        """Record the positive one of two classes if one is rare. Names outweigh rarity."""
        if len(self.names) != 2 or not has_rare_class(targets, 2):
            return replace(self, positive=None, threshold=None)
        index = self._read_positive_from_names(default=int(targets.mean() < 0.5))
        return replace(self, positive=self.names[index], threshold=None)

    def check_thresholds(self) -> None:
        """Raise a ValueError if the positive class or the threshold does not fit the classes."""
        if (self.positive, self.threshold) != (None, None) and len(self.names) != 2:
            raise ValueError("a threshold or a positive class needs two classes")
        if self.positive not in (None, *self.names):
            raise ValueError(f"the positive class {self.positive!r} is not one of the classes")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise ValueError("a threshold must be above 0 and below 1")

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Apply the softmax."""
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def choose_answers(self, predictions: np.ndarray) -> np.ndarray:
        """Pick each example's likeliest class, or go by the threshold if there is one."""
        if self.threshold is None:
            return np.asarray(predictions.argmax(1))
        positive = self.positive_index
        # NumPy would round a plain float to the predictions' float32.
        return np.where(
            predictions[:, positive] > np.float64(self.threshold), positive, 1 - positive
        )

    def rank(self, predictions: np.ndarray, count: int) -> np.ndarray:
        """Put the answer first, even if a threshold has chosen the less likely class."""
        if self.threshold is None:
            return super().rank(predictions, count)
        answers = self.choose_answers(predictions)
        return np.column_stack([answers, 1 - answers])[:, :count]

    def compute_metrics(self, answers: np.ndarray, targets: np.ndarray) -> Metrics:
        """Compute the error rate. Every run needs it, so it does not wait for scikit-learn."""
        return {"error": float(np.mean(answers != targets))}

    def _guess_constant(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(targets).argmax())

    def _read_positive_from_names(self, default: int) -> int:
        names = [name.casefold() for name in self.names]
        negative = [name in _NEGATIVE_NAMES for name in names]
        if sum(negative) == 1:
            return negative.index(False)
        positive = [name in _POSITIVE_NAMES for name in names]
        # Among numbers, 1 is positive only beside 0 or -1. Beside 2 it is just the first class.
        if sum(positive) == 1 and not all(name.replace(".", "").isdigit() for name in names):
            return positive.index(True)
        return default


@dataclass(frozen=True)
class MultiLabel(Task):
    """Any number of labels for each example. Targets are float32 [examples, names], 0 or 1."""

    thresholds: tuple[float, ...] = ()  # One for each label, if any was asked for.

    kind = "multilabel"
    headline = "auc"

    def fit_to(self, targets: np.ndarray) -> Self:
        """Drop an earlier model's thresholds, which would not suit the new one."""
        return replace(self, thresholds=())

    def check_thresholds(self) -> None:
        """Raise a ValueError if the thresholds do not fit the labels."""
        fit = len(self.thresholds) in (0, len(self.names))
        if not (fit and all(0 < threshold < 1 for threshold in self.thresholds)):
            raise ValueError("each label needs one threshold, above 0 and below 1")

    def mark_labels(self, predictions: np.ndarray) -> np.ndarray:
        """Decide which labels are present.

        Args:
            predictions: Probabilities [..., names].

        Returns:
            Whether each is above its label's threshold, or above 0.5 if there are none.
        """
        return np.asarray(predictions > np.array(self.thresholds or DEFAULT_THRESHOLD))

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
