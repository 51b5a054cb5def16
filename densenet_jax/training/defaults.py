"""Every default that follows from the data and the model.

Where they disagree, an option wins over loaded weights, those over the recipe, and the recipe over
the data set.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from densenet_jax.architectures import (
    DROPOUT_FIELDS,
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

# The papers train alike on CIFAR-10 and CIFAR-100, so a recipe only tells these two apart.
Benchmark = Literal["cifar", "svhn"]
BENCHMARK_OF_SET: dict[str, Benchmark] = {"cifar10": "cifar", "cifar100": "cifar", "svhn": "svhn"}
BENCHMARK_OF_PRESET: dict[str, Benchmark] = {"wrn-cifar10": "cifar", "wrn-svhn": "svhn"}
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
# For a table of separate features. A kernel of 1 transforms each column by itself, and only the
# head combines them, so the order of the columns does not matter.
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
        """Describe the model as far as that is possible without the data.

        Returns:
            The named architecture, or the default DenseNet, with the changes.
        """
        return architecture(self.name or "densenet", **self.changes)


@dataclass(frozen=True)
class Choices:
    """What a run trains, and how."""

    architecture: Architecture  # Its epsilon is set.
    recipe: Recipe
    augmentation: Augmentation | None
    dataset: Dataset  # Its training pictures do their own part of the augmentation.


def choose(
    model: Architecture | ModelRequest, dataset: Dataset, weights: Weights | None, options: Options
) -> Choices:
    """Fill in all that the user left open.

    Args:
        model: A whole architecture, or what the user said of one.
        dataset: The data, already split and limited.
        weights: Those to train further, if any.
        options: The user's settings.

    Returns:
        The architecture, the recipe, the augmentation, and the data that is ready for it.
    """
    named = None if isinstance(model, ModelRequest) else model
    if isinstance(model, ModelRequest) and model.name:
        named = model.describe()
    benchmark = _find_benchmark(dataset, getattr(named, "preset", None))
    design = named or (weights.architecture if weights else None)
    recipe = _choose_recipe(design, dataset, benchmark, weights is not None, options)
    if isinstance(model, ModelRequest):
        model = _choose_architecture(model, dataset, benchmark, weights, recipe)
    epsilon = model.epsilon or (weights.architecture.norm_epsilon if weights else recipe.epsilon)
    if options.augment and dataset.separate_columns and model.pooling == "flatten":
        raise UserError(
            f"the columns of {dataset.name} are separate features, which a shift would mix up: "
            "leave out --augment and --shift, or give --pooling avg if they are a signal"
        )
    augmentation = _choose_augmentation(dataset, benchmark, recipe, options)
    inputs = dataset.train.inputs
    if augmentation and isinstance(inputs, Stream):
        inputs = inputs.with_augmentation(options.augment or dataset.augment_by_default)
        dataset = replace(dataset, train=replace(dataset.train, inputs=inputs))
    return Choices(replace(model, epsilon=epsilon), recipe, augmentation, dataset)


def _only_crops(dataset: Dataset, benchmark: Benchmark | None, options: Options) -> bool:
    """Whether `--crop random` is the only augmentation that was asked for."""
    asked = getattr(dataset.train.inputs, "may_crop", False) and not dataset.augment_by_default
    return asked and options.augment is None and benchmark is None


def _find_benchmark(dataset: Dataset, preset: str | None) -> Benchmark | None:
    """Whose recipe applies: that of the data set or, on pictures like it, that of a preset."""
    if dataset.paper_set:
        return BENCHMARK_OF_SET[dataset.paper_set]
    return BENCHMARK_OF_PRESET[preset] if preset and _is_like_cifar(dataset) else None


def _is_like_cifar(dataset: Dataset) -> bool:
    """Whether these are users' own pictures of CIFAR's shape, and not photographs cut down."""
    own = not dataset.paper_set and not getattr(dataset.train.inputs, "photographs", False)
    return own and dataset.format.shape == CIFAR_SHAPE


def _choose_recipe(
    design: Architecture | None,
    dataset: Dataset,
    benchmark: Benchmark | None,
    loaded: bool,
    options: Options,
) -> Recipe:
    name = {"cifar": "lasagne", "svhn": "paper", None: "quick"}[benchmark]
    if isinstance(design, WideResNetArchitecture) and (benchmark or not loaded):
        name = "wrn"
    name = options.recipe or ("quick" if options.freeze_body or options.optimizer else name)
    recipe = ON_SVHN.get(name, RECIPES[name]) if benchmark == "svhn" else RECIPES[name]
    examples = len(dataset.train)
    if recipe is QUICK:
        recipe = _fit_quick_recipe(examples, loaded, options)
    asked = {
        setting.name: value
        for setting in fields(Recipe)
        if (value := getattr(options, setting.name, None)) is not None
    }
    recipe = replace(recipe, **asked)
    return replace(recipe, batch_size=min(recipe.batch_size, examples))


def _fit_quick_recipe(examples: int, loaded: bool, options: Options) -> Recipe:
    """Fit the batch and the length to the number of training `examples`."""
    recipe = QUICK_WITH_MUON if options.optimizer == "muon" else QUICK
    fine_tuning = loaded and not options.freeze_body
    sixteenth = 2 ** int(math.log2(examples / 16))  # Rounded down to a power of two.
    batch_size = options.batch_size or min(recipe.batch_size, max(QUICK_SMALLEST_BATCH, sixteenth))
    steps_per_epoch = max(1, examples // batch_size)
    fewest_steps = FINE_TUNING_STEPS if fine_tuning else QUICK_STEPS
    epochs = min(recipe.epochs, max(QUICK_FEWEST_EPOCHS, round(QUICK_EXAMPLES / examples)))
    return replace(
        recipe,
        epochs=max(epochs, math.ceil(fewest_steps / steps_per_epoch)),
        batch_size=batch_size,
        learning_rate=FINE_TUNING_RATE if fine_tuning else recipe.learning_rate,
        recompute_statistics=not options.freeze_body,
    )


def _choose_architecture(
    request: ModelRequest,
    dataset: Dataset,
    benchmark: Benchmark | None,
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
    # The ImageNet stem shortens the signal to a quarter. Each further block halves it again, and so
    # doubles the stretch of the signal that the last layers see.
    blocks = min(5, 2 + (length // LONG_SIGNAL).bit_length())
    return change_architecture(design, stem="imagenet", blocks=(3,) * blocks, compression=0.5)


def _for_pictures(sides: list[int]) -> Architecture:
    """Choose a model for pictures or volumes with these `sides`."""
    if math.prod(sides) <= LARGE_PICTURE or min(sides) < 16:
        return architecture(blocks=(4,) * min(3, min(sides).bit_length()))
    blocks = 3 if min(sides) < 128 else 4
    return architecture("densenet-bc", stem="imagenet", blocks=(4,) * blocks, growth_rate=24)


def _choose_augmentation(
    dataset: Dataset, benchmark: Benchmark | None, recipe: Recipe, options: Options
) -> Augmentation | None:
    if _only_crops(dataset, benchmark, options):
        return Augmentation()  # The pictures are cropped as they are read, not on the device.
    inputs = dataset.train.inputs
    has_its_own = isinstance(inputs, Stream) and inputs.varies
    usual = benchmark == "cifar" or dataset.augment_by_default
    if options.augment is False or (
        options.augment is None and (not usual or has_its_own or options.freeze_body)
    ):
        return None
    as_in_paper = benchmark is None and recipe.name != QUICK.name and _is_like_cifar(dataset)
    as_on_cifar = benchmark == "cifar" or as_in_paper
    augmentation = CIFAR_AUGMENTATION if as_on_cifar else dataset.augmentation
    if options.shift is None:
        return replace(augmentation, fill=recipe.fill)
    sides = dataset.format.shape[:-1]
    # An example's flip and all its offsets are drawn from one uint32, which limits the shift.
    largest = min(min(sides) - 1, int((2**31) ** (1 / len(sides)) - 1) // 2)
    if options.shift > largest:
        raise UserError(f"{dataset.name} can be shifted by at most {largest}, not {options.shift}")
    return replace(augmentation, shift=options.shift, fill=recipe.fill)
