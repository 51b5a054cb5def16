"""The papers' tables: each result, with the run that reproduces it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from densenet_jax.architectures import Architecture, architecture
from densenet_jax.data.named.papers import PAPER_SETS, PaperSet, find_paper_set
from densenet_jax.errors import UserError
from densenet_jax.training.history import History
from densenet_jax.training.recipes import ON_SVHN, RECIPES

# For each column of the tables: its data set, and whether that is augmented.
COLUMNS: dict[str, tuple[PaperSet, bool]] = {
    "C10": ("cifar10", False),
    "C10+": ("cifar10", True),
    "C100": ("cifar100", False),
    "C100+": ("cifar100", True),
    "SVHN": ("svhn", False),
}
# A run fills a row only if its products were of one of these types. The most exact comes first.
ROW_PRODUCTS = ("float32", "tf32")

# Test errors in percent, in the order of COLUMNS.
_DENSENETS = {
    ("densenet", 40, 12): (7.00, 5.24, 27.55, 24.42, 1.79),
    ("densenet", 100, 12): (5.77, 4.10, 23.79, 20.20, 1.67),
    ("densenet", 100, 24): (5.83, 3.74, 23.42, 19.25, 1.59),
    ("densenet-bc", 100, 12): (5.92, 4.51, 24.15, 22.27, 1.76),
    ("densenet-bc", 250, 24): (5.19, 3.62, 19.64, 17.60, 1.74),
    ("densenet-bc", 190, 40): (None, 3.46, None, 17.18, None),
}
_LASAGNE_ORIGINAL = {"L40-k12-C10": 6.5, "L40-k12-C10+": 5.4}
# Model, column, dropout, error, and whether that figure is second-hand.
_WIDE_RESNETS = (
    ("wrn-16-4", "C10+", 0.0, 5.02, True),
    ("wrn-16-4", "C100+", 0.0, 24.03, True),
    ("wrn-16-4", "SVHN", 0.4, 1.64, True),
    ("wrn-40-4", "C10+", 0.0, 4.53, True),
    ("wrn-40-4", "C100+", 0.0, 21.18, True),
    ("wrn-16-8", "C10+", 0.0, 4.27, True),
    ("wrn-16-8", "C100+", 0.0, 20.43, True),
    ("wrn-16-8", "SVHN", 0.4, 1.54, False),
    ("wrn-28-10", "C10+", 0.0, 4.00, False),
    ("wrn-28-10", "C100+", 0.0, 19.25, False),
    ("wrn-28-10", "C10+", 0.3, 3.89, False),
    ("wrn-28-10", "C100+", 0.3, 18.85, False),
)
# Top-1 errors. No recipe has ImageNet's schedule, so these cannot be run.
IMAGENET = {
    "densenet121": 25.0,
    "densenet161": 22.2,
    "densenet169": 23.6,
    "densenet201": 22.5,
    "densenet264": 22.1,
}


@dataclass(frozen=True, eq=False)
class Row:
    """One published result, and the run that reproduces it."""

    name: str
    model: str
    changes: Mapping[str, float]  # Options that differ from the named model's.
    column: str
    recipe: str
    paper: float  # The test error in percent.
    second_hand: bool  # Whether we have that figure from elsewhere than the paper.
    original: float | None = None  # The Lasagne recipe's test error, if it ran this row.

    @property
    def architecture(self) -> Architecture:
        """The network."""
        return architecture(self.model, **self.changes)

    @property
    def dataset(self) -> PaperSet:
        """The data set's name."""
        return COLUMNS[self.column][0]

    @property
    def options(self) -> dict[str, Any]:
        """The options for `fit`. Validating on the test set gives a curve and changes no weight."""
        holds_out = (self.dataset, self.recipe) == ("svhn", "paper")
        augment = COLUMNS[self.column][1]
        return {"recipe": self.recipe, "augment": augment, "validate": holds_out or "test"}

    @property
    def command(self) -> str:
        """The command line that trains this row."""
        options = self.options
        changes = [f"--{name.replace('_', '-')} {value:g}" for name, value in self.changes.items()]
        return " ".join(
            [
                f"densenet-jax train --model {self.model}",
                *changes,
                f"--dataset {self.dataset} --recipe {self.recipe}",
                "--augment" if options["augment"] else "--no-augment",
                "--validate-test" if options["validate"] == "test" else "--validate",
            ]
        )

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What `collect_facts` finds in a complete float32 run of this row, with any seed."""
        recipe = (ON_SVHN if self.dataset == "svhn" else RECIPES)[self.recipe]
        design = replace(self.architecture, epsilon=recipe.epsilon)
        data = PAPER_SETS[self.dataset]
        held_out = data.held_out if self.options["validate"] is True else 0
        augmentation = {"flip": True, "shift": 4, "fill": recipe.fill}
        facts = {
            "model": str(design),
            "dataset": self.dataset,
            "recipe": recipe.name,
            "training_examples": data.training_examples - held_out,
            "test_examples": data.test_examples,
            **asdict(recipe),
            **asdict(design),
            "augmentation": augmentation if self.options["augment"] else None,
            "precision": "float32",
            "input_shape": (32, 32, 3),
            "loaded_weights": None,
            "balance": False,
        }
        del facts["name"]
        return _round_trip_json(facts)


def collect_facts(history: History) -> dict[str, Any]:
    """Gather all that decides which row a run belongs to.

    Args:
        history: The run.

    Returns:
        Its settings, its `products`, and as `dataset` the papers' data set that it used, or None. A
        complete run also has `test_examples`.
    """
    context = history.context
    # Version 0.2.0 recorded only the data set's name.
    paper_set = context.get("paper_set", find_paper_set(str(context.get("dataset"))))
    facts = {"model": None, **history.settings, "dataset": paper_set}
    facts["products"] = _find_products(history)
    if facts["products"] not in ROW_PRODUCTS:  # The run may have asked for more than it got.
        facts["precision"] = facts["products"]
    if history.test:
        facts["test_examples"] = history.test.get("examples")
    return _round_trip_json(facts)


def find_differences(facts: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Compare a run with what is wanted of it.

    Args:
        facts: The run's facts. One that is missing, as in an older file, is no difference.
        wanted: The facts of a row or a job.

    Returns:
        The names of the facts that differ.
    """
    return [name for name, value in wanted.items() if facts.get(name, value) != value]


def find_nearest_row(history: History) -> tuple[Row | None, list[str]]:
    """Find the most similar row that has a run's model and data set.

    Args:
        history: The run.

    Returns:
        That row or None, and the names of the facts in which the run differs from it.
    """
    facts = collect_facts(history)
    if facts.get("precision") in ROW_PRODUCTS:  # Either fills a row, whose cell then names it.
        del facts["precision"]
    alike = [(row, find_differences(facts, row.facts)) for row in ROWS]
    alike = [(row, names) for row, names in alike if not {"model", "dataset"} & {*names}]
    return min(alike, key=lambda pair: len(pair[1])) if alike else (None, [])


def find_row(name: str) -> Row:
    """Look up a row, or refuse its name and suggest similar ones.

    Args:
        name: Such as `L40-k12-C10+`, in any letter case.

    Returns:
        The row.
    """
    rows = {row.name.lower(): row for row in ROWS}
    if name.lower() in IMAGENET:
        raise UserError(f"{name} cannot be run as its row: no recipe has ImageNet's schedule")
    if name.lower() not in rows:
        close = [rows[each].name for each in get_close_matches(name.lower(), rows)]
        mend = f"try {' or '.join(close)}" if close else "`densenet-jax reproduce` lists them"
        raise UserError(f"there is no row {name!r}: {mend}")
    return rows[name.lower()]


def _find_products(history: History) -> str:
    """Tell in which type a run really multiplied.

    Version 0.2.0 did not record that. It left its "float32" products to JAX's default, which is
    TF32 on a GPU and bfloat16 on a TPU.
    """
    if "products" in history.context:
        return str(history.context["products"])
    hardware = str(history.context.get("hardware", ""))
    if history.settings.get("precision") == "bfloat16" or "TPU" in hardware:
        return "bfloat16"
    return "float32" if "CPU device" in hardware else "tf32"


def _round_trip_json(facts: dict[str, Any]) -> dict[str, Any]:
    """Give facts the types that they have when read from a file, where tuples are lists."""
    return dict(json.loads(json.dumps(facts)))


def _list_rows() -> Iterator[Row]:
    for (model, depth, growth_rate), errors in _DENSENETS.items():
        for (column, (_, augmented)), error in zip(COLUMNS.items(), errors, strict=True):
            if error is None:
                continue
            name = f"{'BC-' * (model == 'densenet-bc')}L{depth}-k{growth_rate}-{column}"
            dropout = 0.0 if augmented else 0.2
            changes = {"depth": depth, "growth_rate": growth_rate, "dropout": dropout}
            row = Row(name, model, changes, column, "paper", error, column == "SVHN")
            if name in _LASAGNE_ORIGINAL:
                yield replace(row, recipe="lasagne", original=_LASAGNE_ORIGINAL[name])
                row = replace(row, name=f"{name}-paper")
            yield row
    for model, column, dropout, error, second_hand in _WIDE_RESNETS:
        name = f"{model.upper()}{'-dropout' * bool(dropout)}-{column}"
        yield Row(name, model, {"dropout": dropout}, column, "wrn", error, second_hand)


ROWS = tuple(_list_rows())
