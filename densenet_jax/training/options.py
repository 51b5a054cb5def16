"""What a user may ask of a run."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from densenet_jax.errors import UserError, plain, require_choice, require_counts, require_types
from densenet_jax.nn.computing import Formulation, Precision, Scheme, require_computable
from densenet_jax.training.recipes import QUICK, RECIPES, QuickOptimizer

MAX_EPOCHS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a setting to the recipe, and the recipe to the data and the model."""

    recipe: str | None = None
    optimizer: QuickOptimizer | None = None  # Of the `quick` recipe, which it implies.
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    init: Scheme | None = None
    augment: bool | None = None
    shift: int | None = None  # The largest, in pixels or samples. It implies `augment`.
    seed: int = 0
    formulation: Formulation = "fast"
    precision: Precision = "float32"
    devices: int | None = None  # On each host. None: all.
    freeze_body: bool = False
    validate: bool | Literal["test"] | None = None  # None: if validation data was passed.
    test_fraction: float = 0.0  # Held out of data that has no test split.
    train_limit: int | None = None
    test_limit: int | None = None

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            object.__setattr__(self, name, plain(given))
        require_types(bool, augment=self.augment, freeze_body=self.freeze_body)
        require_types(
            float,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            test_fraction=self.test_fraction,
        )
        for name in ("epochs", "batch_size", "devices", "train_limit", "test_limit"):
            if (count := getattr(self, name)) is not None:
                require_counts(**{name: [count]})
        if (self.epochs or 0) > MAX_EPOCHS:
            raise UserError(f"{self.epochs:,} epochs are past the limit of {MAX_EPOCHS:,}")
        for label, value in ("learning rate", self.learning_rate), ("decay", self.weight_decay):
            if not 0 <= (value or 0) < math.inf:
                raise UserError(f"the {label} must be a finite number of at least 0, not {value}")
        if not isinstance(self.seed, int) or not 0 <= self.seed < 2**32:
            raise UserError(f"the seed must be a whole number, 0 to {2**32 - 1}, not {self.seed}")
        if self.shift is not None:
            if type(self.shift) is not int or self.shift < 0:
                raise UserError(f"the shift must be a whole number of at least 0, not {self.shift}")
            if self.augment is False:
                raise UserError("a shift is augmentation, which is turned off: leave one out")
            object.__setattr__(self, "augment", True)
        if self.validate != "test" and not isinstance(self.validate, bool | None):
            raise UserError(f'validate must be True, False or "test", not {self.validate!r}')
        require_computable(self.formulation, self.precision)
        if self.recipe is not None:
            require_choice("recipe", self.recipe, RECIPES)
        if self.optimizer is not None:
            require_choice("optimizer", self.optimizer, get_args(QuickOptimizer))
            if self.recipe not in (None, QUICK.name):
                raise UserError(
                    f"the {self.recipe} recipe has its own optimiser: {self.optimizer} needs quick"
                )
            if self.optimizer == "muon" and self.freeze_body:
                raise UserError(
                    "Muon is for convolutions, and a frozen body has them all: use adamw"
                )
        if self.init is not None:
            require_choice("init", self.init, get_args(Scheme))
