"""Training recipes, as data. docs/reproducing.md gives each one's source."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from densenet_jax.nn.computing import Scheme

QuickOptimizer = Literal["adamw", "muon"]
Optimizer = Literal["nesterov", "nesterov-lasagne", QuickOptimizer]


@dataclass(frozen=True)
class Drops:
    """Multiplies the rate by `factor` after each of `percents` of the epochs, rounded down."""

    percents: tuple[int, ...] = (50, 75)
    factor: float = 0.1

    def __call__(self, steps: Iterable[int], steps_per_epoch: int, epochs: int) -> list[float]:
        """The share of the full rate at each of `steps`, which count from 0."""
        # Drops that coincide count once, and none comes before the first step.
        drops = {epochs * percent // 100 * steps_per_epoch for percent in self.percents} - {0}
        return [self.factor ** sum(drop <= step for drop in drops) for step in map(int, steps)]


@dataclass(frozen=True)
class WarmCosine:
    """Rises to the full rate over the first `warm_up` of the steps, then falls along a cosine."""

    warm_up: float = 0.15

    def __call__(self, steps: Iterable[int], steps_per_epoch: int, epochs: int) -> list[float]:
        """The share of the full rate at each of `steps`, which count from 0."""
        total = steps_per_epoch * epochs
        peak = math.ceil(self.warm_up * total)

        def share(step: int) -> float:
            if step < peak:
                return (step + 1) / peak
            return (1 + math.cos(math.pi * (step + 1 - peak) / (total + 1 - peak))) / 2

        return [share(step) for step in steps]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of one way to train. A run's options replace any of them."""

    name: str
    optimizer: Optimizer
    schedule: Drops | WarmCosine
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float  # The coefficient of w in the gradient; decoupled under `quick`.
    init: Scheme
    epsilon: float = 1e-5  # Of batch normalisation, unless the architecture has its own.
    unbiased_variance: bool = True
    recompute_statistics: bool = False  # Over the training set, after the last step.
    fill: Literal["zero", "reflect"] = "zero"  # What a shift brings into view.
    standardize: bool = True  # False: inputs are only divided by 255.
    dropout: float = 0.0  # For a model that is given by name.

    def describe_optimizer(self) -> str:
        """Put the optimiser's settings in words.

        Returns:
            Such as "nesterov at 0.1, weight decay 0.0001".
        """
        return f"{self.optimizer} at {self.learning_rate:g}, weight decay {self.weight_decay:g}"

    def l2_loss(self, squares: float) -> float:
        """Give the term of the loss whose gradient is the weight decay.

        Args:
            squares: The sum of the trained weights' squares.

        Returns:
            The term, which a history records in each epoch.
        """
        return self.weight_decay / 2 * squares


LASAGNE = Recipe(
    name="lasagne",
    optimizer="nesterov-lasagne",
    schedule=Drops(),
    epochs=300,
    batch_size=64,
    learning_rate=0.1,
    weight_decay=2e-4,
    init="fan-in",
    epsilon=1e-4,
    unbiased_variance=False,
)
PAPER = Recipe(
    name="paper",
    optimizer="nesterov",
    schedule=Drops(),
    epochs=300,
    batch_size=64,
    learning_rate=0.1,
    weight_decay=1e-4,
    init="fan-out",
)
WRN = Recipe(
    name="wrn",
    optimizer="nesterov",
    schedule=Drops((30, 60, 80), 0.2),
    epochs=200,
    batch_size=128,
    learning_rate=0.1,
    weight_decay=5e-4,
    init="wrn",
    fill="reflect",
)
QUICK = Recipe(
    name="quick",
    optimizer="adamw",
    schedule=WarmCosine(),
    epochs=10,  # The fewest. `defaults` fits the epochs and the batch to the data's size.
    batch_size=64,
    learning_rate=3e-3,
    weight_decay=0.05,
    init="fan-in",
    recompute_statistics=True,
)
QUICK_WITH_MUON = replace(QUICK, optimizer="muon", learning_rate=0.015)
RECIPES = {recipe.name: recipe for recipe in (LASAGNE, PAPER, WRN, QUICK)}
ON_SVHN = {
    "paper": replace(PAPER, epochs=40, standardize=False, dropout=0.2),
    "wrn": replace(
        WRN, schedule=Drops(), epochs=160, learning_rate=0.01, standardize=False, dropout=0.4
    ),
}
