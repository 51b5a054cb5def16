"""Every default that follows from the data and the model.

An option comes first, then loaded weights, then the recipe, then the data set.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from densenet_jax.architectures import (
    DROPOUT_FIELDS,
    WIDE_RESNET_PRESETS,
    Architecture,
    WideResNetArchitecture,
    architecture,
    change_architecture,
)
from densenet_jax.data.dataset import Augmentation, Dataset, Stream
from densenet_jax.errors import UserError
from densenet_jax.training.options import Options
from densenet_jax.training.recipes import ON_SVHN, QUICK, QUICK_WITH_MUON, RECIPES, Recipe
from densenet_jax.weights.weights import Weights

# The papers' data sets, by the names that they arrive under.
BENCHMARKS = {
    "cifar10": "cifar",
    "cifar100": "cifar",
    "svhn": "svhn",
    "tfds:cifar10": "cifar",
    "tfds:cifar100": "cifar",
    "tfds:svhn_cropped": "svhn",
}
PRESET_BENCHMARKS = {"wrn-cifar10": "cifar", "wrn-svhn": "svhn"}
CIFAR_SHAPE = (32, 32, 3)
CIFAR_AUGMENTATION = Augmentation(flip=True, shift=4)

QUICK_STEPS = 400
QUICK_EXAMPLES = 200_000  # A large data set gets fewer epochs, so as to see about so many.
QUICK_FEWEST_EPOCHS = 3
QUICK_SMALLEST_BATCH = 16
FINE_TUNING_STEPS = 100
FINE_TUNING_RATE = 2e-4
SIGNAL_KERNEL = 15
LONG_SIGNAL = 512
LARGE_PICTURE = 48 * 48
# The body bends each column's value alone, and the head combines them, in whatever order they are.
FOR_FEATURES = architecture(
    blocks=(2,),
    growth_rate=2,
    stem_channels=4,
    kernel_size=1,
    pooling="flatten",
    head_units=(128,),
    head_dropout=0.3,
)


@dataclass(frozen=True)
class ModelRequest:
    """A model's name, or None for one that suits the data, and changes to it."""

    name: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)

    def describe(self) -> Architecture:
        """The architecture as far as no data decides it."""
        return architecture(self.name or "densenet", **self.changes)


@dataclass(frozen=True)
class Choices:
    architecture: Architecture  # With its epsilon.
    recipe: Recipe
    augmentation: Augmentation | None


def choose(
    model: Architecture | ModelRequest, dataset: Dataset, weights: Weights | None, options: Options
) -> Choices:
    """`dataset` is already split and limited."""
    design = model if not isinstance(model, ModelRequest) else None
    if isinstance(model, ModelRequest) and model.name:
        design = model.describe()
    design = design or (weights.architecture if weights else None)
    benchmark = _benchmark(dataset, design)
    recipe = _recipe(design, dataset, benchmark, weights is not None, options)
    if isinstance(model, ModelRequest):
        model = _architecture(model, dataset, benchmark, weights, recipe)
    epsilon = model.epsilon or (weights.architecture.norm_epsilon if weights else recipe.epsilon)
    if options.augment and dataset.separate_columns and model.pooling == "flatten":
        raise UserError(
            f"the columns of {dataset.name} are separate features, which a shift would mix up: "
            "leave out --augment and --shift, or give --pooling avg if they are a signal"
        )
    augmentation = _augmentation(dataset, benchmark, recipe, options)
    return Choices(replace(model, epsilon=epsilon), recipe, augmentation)


def _benchmark(dataset: Dataset, design: Architecture | None) -> str | None:
    """Which papers' data this is: as its name says, or as the choice of a preset does."""
    if _like_cifar(dataset):
        presets = {architecture(name): PRESET_BENCHMARKS[name] for name in WIDE_RESNET_PRESETS}
        return presets.get(design) if design else None
    return BENCHMARKS.get(dataset.name)


def _like_cifar(dataset: Dataset) -> bool:
    """Whether these are users' own pictures of CIFAR's shape, and not photographs cut down."""
    own = dataset.name not in BENCHMARKS and not dataset.augment_by_default
    return own and dataset.format.shape == CIFAR_SHAPE


def _recipe(
    design: Architecture | None,
    dataset: Dataset,
    benchmark: str | None,
    loaded: bool,
    options: Options,
) -> Recipe:
    name = {"cifar": "lasagne", "svhn": "paper", None: "quick"}[benchmark]
    if isinstance(design, WideResNetArchitecture) and (benchmark or not loaded):
        name = "wrn"
    name = options.recipe or ("quick" if options.freeze_body or options.optimizer else name)
    recipe = ON_SVHN.get(name, RECIPES[name]) if benchmark == "svhn" else RECIPES[name]

    examples, steps = len(dataset.train), 0
    if recipe is QUICK:
        recipe = QUICK_WITH_MUON if options.optimizer == "muon" else recipe
        fine_tuning = loaded and not options.freeze_body
        steps = FINE_TUNING_STEPS if fine_tuning else QUICK_STEPS
        batch_size = max(QUICK_SMALLEST_BATCH, 2 ** int(math.log2(examples / 16)))
        recipe = replace(
            recipe,
            epochs=min(recipe.epochs, max(QUICK_FEWEST_EPOCHS, round(QUICK_EXAMPLES / examples))),
            batch_size=min(recipe.batch_size, batch_size),
            learning_rate=FINE_TUNING_RATE if fine_tuning else recipe.learning_rate,
            recompute_statistics=not options.freeze_body,
        )
    batch_size = min(options.batch_size or recipe.batch_size, examples)
    epochs = max(recipe.epochs, math.ceil(steps / (examples // batch_size)))
    given = {
        name: value
        for name in ("learning_rate", "weight_decay", "init")
        if (value := getattr(options, name)) is not None
    }
    return replace(recipe, epochs=options.epochs or epochs, batch_size=batch_size, **given)


def _architecture(
    request: ModelRequest,
    dataset: Dataset,
    benchmark: str | None,
    weights: Weights | None,
    recipe: Recipe,
) -> Architecture:
    name, changes = request.name, dict(request.changes)
    if weights and name:
        # What a name does not decide stays as the weights have it.
        kept = (*DROPOUT_FIELDS, "pooling", "head_units")
        return architecture(name, **{k: getattr(weights.architecture, k) for k in kept} | changes)
    if weights:
        return change_architecture(weights.architecture, **changes)
    if recipe.dropout:
        changes.setdefault("dropout", recipe.dropout)
    if name is None and recipe.name == "wrn":
        name = "wrn-svhn" if benchmark == "svhn" else "wrn-cifar10"
    if name or benchmark:
        return architecture(name or "densenet", **changes)
    *sides, channels = dataset.format.shape
    # Global pooling after a kernel of 1 could not tell one column from another.
    if dataset.separate_columns and changes.get("pooling", "flatten") == "flatten":
        return change_architecture(FOR_FEATURES, **changes)
    fitting = _for_signals(sides[0], channels) if len(sides) == 1 else _for_pictures(sides)
    return change_architecture(fitting, **changes)


def _for_signals(length: int, channels: int) -> Architecture:
    design = architecture(
        blocks=(3,) * min(3, length.bit_length()),
        kernel_size=min(SIGNAL_KERNEL, length | 1),
        stem_channels=min(64, max(16, channels)),
    )
    if length < LONG_SIGNAL:
        return design
    # The stem quarters the work, and each further block doubles how far the last one sees.
    blocks = min(5, 2 + (length // LONG_SIGNAL).bit_length())
    return change_architecture(design, stem="imagenet", blocks=(3,) * blocks, compression=0.5)


def _for_pictures(sides: list[int]) -> Architecture:
    """For volumes too."""
    if math.prod(sides) <= LARGE_PICTURE or min(sides) < 16:
        return architecture(blocks=(4,) * min(3, min(sides).bit_length()))
    blocks = 3 if min(sides) < 128 else 4
    return architecture("densenet-bc", stem="imagenet", blocks=(4,) * blocks, growth_rate=24)


def _augmentation(
    dataset: Dataset, benchmark: str | None, recipe: Recipe, options: Options
) -> Augmentation | None:
    inputs = dataset.train.inputs
    has_its_own = isinstance(inputs, Stream) and inputs.varies
    usual = benchmark == "cifar" or dataset.augment_by_default
    if options.augment is False or (
        options.augment is None and (not usual or has_its_own or options.freeze_body)
    ):
        return None
    as_in_paper = benchmark is None and recipe.name != QUICK.name and _like_cifar(dataset)
    cifars = benchmark == "cifar" or as_in_paper
    augmentation = CIFAR_AUGMENTATION if cifars else dataset.augmentation
    if options.shift is None:
        return replace(augmentation, fill=recipe.fill)
    sides = dataset.format.shape[:-1]
    # One random uint32 decides an example's flip and all its offsets.
    largest = min(min(sides) - 1, int((2**31) ** (1 / len(sides)) - 1) // 2)
    if options.shift > largest:
        raise UserError(f"{dataset.name} can be shifted by at most {largest}, not {options.shift}")
    return replace(augmentation, shift=options.shift, fill=recipe.fill)
