"""Every default that follows from the data and the model.

An option comes first, then loaded weights, then the recipe, then the data set.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from densenet_jax.architectures import (
    WIDE_RESNET_PRESETS,
    Architecture,
    WideResNetArchitecture,
    architecture,
    modified,
)
from densenet_jax.data.dataset import Augmentation, Dataset, Stream
from densenet_jax.training.options import Options
from densenet_jax.training.recipes import ON_SVHN, QUICK, RECIPES, Recipe
from densenet_jax.weights.adapting import DROPOUT_FIELDS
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
QUICK_SMALLEST_BATCH = 16
FINE_TUNING_STEPS = 100
FINE_TUNING_RATE = 2e-4
SIGNAL_KERNEL = 15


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
    augmentation = _augmentation(dataset, benchmark, recipe, options)
    return Choices(replace(model, epsilon=epsilon), recipe, augmentation)


def _benchmark(dataset: Dataset, design: Architecture | None) -> str | None:
    """Which papers' data this is: as its name says, or as the choice of a preset does."""
    if dataset.name == "arrays" and dataset.format.shape == CIFAR_SHAPE:
        presets = {architecture(name): PRESET_BENCHMARKS[name] for name in WIDE_RESNET_PRESETS}
        return presets.get(design) if design else None
    return BENCHMARKS.get(dataset.name)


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
    name = options.recipe or ("quick" if options.freeze_body else name)
    recipe = ON_SVHN.get(name, RECIPES[name]) if benchmark == "svhn" else RECIPES[name]

    examples, steps = len(dataset.train), 0
    if recipe is QUICK:
        fine_tuning = loaded and not options.freeze_body
        steps = FINE_TUNING_STEPS if fine_tuning else QUICK_STEPS
        batch_size = max(QUICK_SMALLEST_BATCH, 2 ** int(math.log2(examples / 16)))
        recipe = replace(
            recipe,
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
        return modified(weights.architecture, **changes)
    if recipe.dropout:
        changes.setdefault("dropout", recipe.dropout)
    if name is None and recipe.name == "wrn":
        name = "wrn-svhn" if benchmark == "svhn" else "wrn-cifar10"
    if name or benchmark:
        return architecture(name or "densenet", **changes)
    return modified(_fitting_densenet(dataset.format.shape[:-1]), **changes)


def _fitting_densenet(sides: tuple[int, ...]) -> Architecture:
    """A small DenseNet, with as many blocks as the input has room for."""
    blocks = min(3, min(sides).bit_length())
    if len(sides) == 1:
        return architecture(blocks=(3,) * blocks, kernel_size=SIGNAL_KERNEL)
    if min(sides) >= 64:
        return architecture("densenet-bc", stem="imagenet", blocks=(4,) * 3, growth_rate=24)
    return architecture(blocks=(4,) * blocks)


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
    augmentation = CIFAR_AUGMENTATION if benchmark == "cifar" else dataset.augmentation
    return replace(augmentation, fill=recipe.fill)
