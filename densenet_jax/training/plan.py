"""A run with everything decided and checked, and nothing compiled yet."""

import dataclasses
import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from densenet_jax.architectures import Architecture
from densenet_jax.data.dataset import Augmentation, Dataset, Split, Stream
from densenet_jax.data.description import DataDescription, Normalization
from densenet_jax.data.splitting import limit_examples, with_test_split, with_validation_split
from densenet_jax.data.statistics import measure_normalization
from densenet_jax.errors import UserError
from densenet_jax.model import Model
from densenet_jax.nn.variables import initial_variables
from densenet_jax.runtime.placement import place_training
from densenet_jax.training.defaults import ModelRequest, choose
from densenet_jax.training.options import Options
from densenet_jax.training.recipes import Recipe
from densenet_jax.weights.adapting import adapt_normalization, adapt_variables
from densenet_jax.weights.weights import Weights


@dataclass(frozen=True, eq=False)
class Plan:
    dataset: Dataset  # Split and limited. It has validation data only if the run validates.
    start: Weights  # Before the first step.
    recipe: Recipe
    augmentation: Augmentation | None
    options: Options
    mesh: Mesh
    memory: int  # The estimate for each device, in bytes.
    loaded: bool  # Whether `start` came from trained weights.
    notes: tuple[str, ...]

    @property
    def steps_per_epoch(self) -> int:
        """The last partial batch is dropped, as in the original."""
        return len(self.dataset.train) // self.recipe.batch_size

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.recipe.epochs

    def rates(self, steps: np.ndarray) -> np.ndarray:
        recipe = self.recipe
        shares = recipe.schedule(steps, self.steps_per_epoch, recipe.epochs)
        return np.asarray(recipe.learning_rate * shares)

    def model(self, weights: Weights) -> Model:
        options = self.options
        return Model(weights, options.formulation, options.precision, options.devices)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Everything that decides the result but the examples themselves, ready for JSON."""
        dataset, options, design = self.dataset, self.options, self.start.architecture
        recipe = dataclasses.asdict(self.recipe)
        return {
            "model": str(design),
            "recipe": recipe.pop("name"),
            **recipe,
            **dataclasses.asdict(design),
            "augmentation": self.augmentation and dataclasses.asdict(self.augmentation),
            **{name: getattr(options, name) for name in _DECIDING_OPTIONS},
            "task": dataset.task.kind,
            "input_shape": dataset.format.shape,
            "training_examples": len(dataset.train),
            "validation_examples": len(dataset.validation or ()),
            "loaded_weights": _digest(*jax.tree.leaves(self.start.variables)) * self.loaded or None,
        }

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        dataset = self.dataset
        splits = {"training data": dataset.train, "validation data": dataset.validation}
        return {
            "classes or targets": _digest(np.array(dataset.task.names)),
            **{name: _fingerprint(split) for name, split in splits.items() if split},
        }


_DECIDING_OPTIONS = ("seed", "formulation", "precision", "freeze_body")


def make_plan(
    model: Architecture | ModelRequest, whole: Dataset, loaded: Weights | None, options: Options
) -> Plan:
    if options.freeze_body and loaded is None:
        raise UserError("only a trained body can be frozen: give weights to load")
    dataset = _split(whole, options)
    choices = choose(model, dataset, loaded, options)
    design, recipe, shape = choices.architecture, choices.recipe, dataset.format.shape
    task = dataset.task.fit_to(dataset.train.targets)
    mesh, memory = place_training(
        design,
        shape,
        len(task.names),
        recipe.batch_size,
        devices=options.devices,
        formulation=options.formulation,
        precision=options.precision,
        freeze_body=options.freeze_body,
    )

    notes = list(dataset.notes)
    if loaded is None:
        variables = initial_variables(design, shape, len(task.names), recipe.init, options.seed)
    else:
        variables, changes = adapt_variables(
            loaded, design, task, dataset.format, recipe.init, options.seed
        )
        notes += changes
    if loaded and loaded.data.normalization is None:
        normalization = measure_normalization(whole.train.inputs)
        notes.append(f"the weights hold no input statistics; using those of {dataset.name}")
    else:
        normalization = _normalization(dataset, loaded, recipe)
    if normalization.by_column:
        notes.append("the columns are taken as separate features, and each is standardised")
    return Plan(
        dataset,
        Weights(design, variables, DataDescription(dataset.format, task, normalization)),
        recipe,
        choices.augmentation,
        options,
        mesh,
        memory,
        loaded is not None,
        tuple(notes),
    )


def _split(dataset: Dataset, options: Options) -> Dataset:
    seed = options.seed
    dataset = with_test_split(dataset, options.test_fraction, seed)
    if options.validate is True:
        dataset = with_validation_split(dataset, seed)
    dataset = limit_examples(dataset, options.train_limit, options.test_limit, seed)
    if options.validate == "test":
        if dataset.test is None:
            raise UserError(f"{dataset.name} has no test data to validate on: use --validate")
        return replace(dataset, validation=dataset.test)
    return dataset if options.validate else replace(dataset, validation=None)


def _normalization(dataset: Dataset, loaded: Weights | None, recipe: Recipe) -> Normalization:
    """The loaded weights' statistics if the data is in their units, or else the data's own."""
    format, channels = dataset.format, dataset.format.shape[-1]
    if loaded and loaded.data.normalization and loaded.data.normalization.by_column:
        if (loaded.data.format.shape, loaded.data.format.columns) == (format.shape, format.columns):
            return loaded.data.normalization
    elif loaded and loaded.data.normalization and loaded.data.format.pixels == format.pixels:
        if loaded.data.format.shape[-1] == channels:
            return loaded.data.normalization
        if format.pixels:
            return adapt_normalization(loaded.data.normalization, channels)
    if not recipe.standardize and format.pixels:
        return Normalization((0.0,) * channels, (255.0,) * channels)
    return measure_normalization(dataset.train.inputs, dataset.separate_columns)


def _fingerprint(split: Split) -> str:
    inputs = split.inputs
    content = (
        np.frombuffer(inputs.fingerprint(), np.uint8) if isinstance(inputs, Stream) else inputs
    )
    return _digest(content, split.targets)


def _digest(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
