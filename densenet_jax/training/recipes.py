"""Training recipes, as data. docs/reproducing.md gives each one's source."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from densenet_jax.nn.computing import Scheme

QuickOptimizer = Literal["adamw", "muon"]
Optimizer = Literal["nesterov", "nesterov-lasagne", QuickOptimizer]


@dataclass(frozen=True)
class Drops:
    """Multiplies the rate by `factor` after each of `percents` of the epochs, rounded down."""

    percents: tuple[int, ...] = (50, 75)
    factor: float = 0.1

    def __call__(self, steps: np.ndarray, steps_per_epoch: int, epochs: int) -> np.ndarray:
        # Drops that coincide count once, and none comes before the first step.
        starts = sorted({epochs * percent // 100 for percent in self.percents} - {0})
        return np.asarray(self.factor ** np.searchsorted(starts, steps // steps_per_epoch, "right"))


@dataclass(frozen=True)
class WarmCosine:
    """Rises to the full rate over the first `warm_up` of the steps, then falls along a cosine."""

    warm_up: float = 0.15

    def __call__(self, steps: np.ndarray, steps_per_epoch: int, epochs: int) -> np.ndarray:
        total = steps_per_epoch * epochs
        peak = math.ceil(self.warm_up * total)
        falling = (1 + np.cos(np.pi * (steps + 1 - peak) / (total + 1 - peak))) / 2
        return np.asarray(np.where(steps < peak, (steps + 1) / peak, falling))


@dataclass(frozen=True, kw_only=True)
class Recipe:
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
    epochs=10,  # At least; `defaults` fits this and the batch to the size of the data.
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
