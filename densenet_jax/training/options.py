"""What a user may ask of a run. Each field is an argument of `fit` and a flag of `train`.

An option that has the name of a field of `Recipe` replaces the recipe's value.
"""

from dataclasses import dataclass
from typing import Literal, get_args

from densenet_jax.errors import UserError
from densenet_jax.nn.computing import Formulation, Precision, Scheme
from densenet_jax.options import (
    NOT_NEGATIVE,
    SHARE,
    SWITCH,
    Values,
    check_options,
    declare,
    list_options,
    one_of,
    text,
    to_python,
    whole_number,
)
from densenet_jax.training.recipes import QUICK, RECIPES, QuickOptimizer

MAX_EPOCHS = 1_000_000
MAX_SEED = 2**32 - 1


def _check_validate(name: str, value: object) -> None:
    if value != "test" and not isinstance(value, bool):
        raise UserError(f'{name} must be True, False or "test", not {value!r}')


def _parse_threshold(word: str) -> float | str:
    try:
        return float(word)
    except ValueError:  # The check accepts "auto", and explains any other word.
        return word


def _check_threshold(name: str, value: object) -> None:
    if value != "auto" and not (isinstance(value, float) and 0 < value < 1):
        raise UserError(f"{name} must be a probability above 0 and below 1, or auto, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a setting to the recipe, and the recipe to the data and the model."""

    recipe: str | None = declare(None, one_of(RECIPES), "default: as suits the data")
    optimizer: QuickOptimizer | None = declare(
        None, one_of(get_args(QuickOptimizer)), "implies --recipe quick"
    )
    epochs: int | None = declare(None, whole_number(most=MAX_EPOCHS), "default on CIFAR: 300")
    batch_size: int | None = declare(
        None, whole_number(), "over all devices (default on CIFAR: 64)"
    )
    learning_rate: float | None = declare(
        None, NOT_NEGATIVE, "the learning rate (default on CIFAR: 0.1)", flags=("--eta",)
    )
    weight_decay: float | None = declare(None, NOT_NEGATIVE, "the coefficient of w in the gradient")
    init: Scheme | None = declare(None, one_of(get_args(Scheme)), "how new weights are drawn")
    seed: int = declare(0, whole_number(0, MAX_SEED), "default: 0", effect="direct")
    freeze_body: bool = declare(
        False, SWITCH, "train only the head of the loaded weights", effect="direct", negatable=False
    )
    balance: bool = declare(
        False,
        SWITCH,
        "show rare classes as often as others",
        effect="direct if given",
        negatable=False,
    )
    threshold: float | Literal["auto"] | None = declare(
        None,
        Values(_parse_threshold, _check_threshold, "P|auto"),
        "answer positive above this probability; auto chooses it on validation data",
        effect="direct if given",
    )
    positive: str | None = declare(
        None,
        text("CLASS"),
        "of two classes (default: by name, or the rare one)",
        effect="direct if given",
    )

    augment: bool | None = declare(
        None, SWITCH, "default: on CIFAR, not on your own data", group="data"
    )
    shift: int | None = declare(
        None, whole_number(0), "augment by shifts of up to N (on CIFAR: 4)", group="data"
    )
    # In Python, None means: if validation data was passed.
    validate: bool | Literal["test"] | None = declare(
        None, Values(None, _check_validate), "on held-out training data", group="data"
    )
    # The default is Python's. The command line has its own, since it always ends in a test.
    test_fraction: float = declare(
        0.0, SHARE, "held out if there is no test data (default: 0.2)", group="data"
    )
    train_limit: int | None = declare(
        None, whole_number(), "use at most N training examples", group="data"
    )
    test_limit: int | None = declare(
        None, whole_number(), "use at most N test examples", group="data"
    )

    folds: int | None = declare(
        None,
        whole_number(2, metavar="K"),
        "cross-validate in K folds, then train on all the data",
        effect="direct if given",
        group="data",
    )
    score_all: bool = declare(
        False,
        SWITCH,
        "also score examples that the model has trained on",
        group="data",
        negatable=False,
    )

    formulation: Formulation = declare(
        "fast",
        one_of(get_args(Formulation)),
        "two ways to compute the same function (default: fast)",
        effect="direct",
        group="computing",
    )
    precision: Precision = declare(
        "float32",
        one_of(get_args(Precision)),
        "of feature maps and products (default: float32, exact on every device)",
        effect="direct",
        group="computing",
    )
    devices: int | None = declare(
        None,
        whole_number(),
        "on each host (default: all; a CPU core is one)",
        effect="none",
        group="computing",
    )

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, to_python(value))
        check_options(self)
        self._check_combinations()
        if self.shift is not None:
            object.__setattr__(self, "augment", True)
        if self.threshold == "auto":
            object.__setattr__(self, "validate", True)

    def _check_combinations(self) -> None:
        if self.shift is not None and self.augment is False:
            raise UserError("a shift is augmentation, which is turned off: leave one out")
        if self.threshold == "auto" and self.validate in (False, "test"):
            flag = "--validate-test" if self.validate else "--no-validate"
            raise UserError(
                "--threshold auto chooses on held-out training data, and never on test data: "
                f"leave out {flag}, or give --threshold a number"
            )
        if self.optimizer and self.recipe not in (None, QUICK.name):
            raise UserError(
                f"the {self.recipe} recipe has its own optimiser: {self.optimizer} needs quick"
            )
        if self.optimizer == "muon" and self.freeze_body:
            raise UserError("Muon is for convolutions, and a frozen body has them all: use adamw")


# What the settings of a run mean by leaving an option out.
UNRECORDED_DEFAULTS = {
    name: getattr(Options, name)
    for name, option in list_options(Options)
    if option.effect == "direct if given"
}
