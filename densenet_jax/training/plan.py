"""A run with everything decided and checked, and nothing compiled yet."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from densenet_jax.architectures import Architecture
from densenet_jax.data.dataset import Augmentation, Dataset, Split
from densenet_jax.data.description import DataDescription, Normalization
from densenet_jax.data.leaks.seen import record_training
from densenet_jax.data.scales import compare_scales, measure_inputs, recall_reference
from densenet_jax.data.screening import measure_targets
from densenet_jax.data.splitting import Folds, Splitting, divide
from densenet_jax.data.statistics import measure_normalization
from densenet_jax.errors import UserError
from densenet_jax.model import Model
from densenet_jax.nn.variables import initial_variables
from densenet_jax.options import list_options
from densenet_jax.runtime.placement import place_training
from densenet_jax.tasks import Task
from densenet_jax.training.defaults import ModelRequest, choose
from densenet_jax.training.options import UNRECORDED_DEFAULTS, Options
from densenet_jax.training.recipes import Recipe
from densenet_jax.training.saving.identity import (
    COLUMN_NAMES,
    digest_arrays,
    digest_json,
    digest_split,
)
from densenet_jax.training.thresholds import plan_task
from densenet_jax.weights.adapting import adapt_normalization, adapt_variables
from densenet_jax.weights.weights import Weights


@dataclass(frozen=True, eq=False)
class Plan:
    """All that was decided about a run. It never changes, and holds nothing on a device."""

    dataset: Dataset  # Split and limited. It has validation data only if the run validates.
    start: Weights  # Before the first step.
    recipe: Recipe
    augmentation: Augmentation | None
    options: Options
    mesh: Mesh
    memory: int  # The estimate for each device, in bytes.
    loaded: Weights | None  # The trained weights that `start` was made from, if any.
    notes: tuple[str, ...]
    folds: Folds | None = None  # How the training examples are dealt, if the run cross-validates.
    # If this plan is for one fold: its number from 0, and the plan of the run that it is part of.
    fold: int | None = None
    parent: "Plan | None" = None

    @property
    def steps_per_epoch(self) -> int:
        """The last partial batch is dropped, as in the original."""
        return len(self.dataset.train) // self.recipe.batch_size

    @property
    def steps(self) -> int:
        """The number of steps in the whole run."""
        return self.steps_per_epoch * self.recipe.epochs

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Everything that decides the result, except the examples themselves, as JSON holds it."""
        if self.parent:  # A fold's checkpoint is known by its whole run.
            return self.parent.settings
        dataset, design = self.dataset, self.start.architecture
        recipe = dataclasses.asdict(self.recipe)
        direct = [name for name, option in list_options(Options) if option.effect == "direct"]
        direct += [x for x, y in UNRECORDED_DEFAULTS.items() if getattr(self.options, x) != y]
        variables = jax.tree.leaves(self.start.variables)
        settings = {
            "model": str(design),
            "recipe": recipe.pop("name"),
            **recipe,
            **dataclasses.asdict(design),
            "augmentation": self.augmentation and dataclasses.asdict(self.augmentation),
            **{name: getattr(self.options, name) for name in direct},
            "task": dataset.task.kind,
            "input_shape": dataset.format.shape,
            "training_examples": len(dataset.train),
            "validation_examples": len(dataset.validation or ()),
            "loaded_weights": digest_arrays(variables) if self.loaded else None,
        }
        return dict(json.loads(json.dumps(settings)))  # Tuples become lists, as in a file.

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Digests of the data that training reads. They take a pass over it, so they wait."""
        if self.parent:
            return self.parent.fingerprints
        dataset = self.dataset
        splits = {"training data": dataset.train, "validation data": dataset.validation}
        return {
            "classes or targets": digest_arrays([np.array(dataset.task.names)]),
            COLUMN_NAMES: digest_json([dataset.format.columns, dataset.format.target_columns]),
            **{name: digest_split(split) for name, split in splits.items() if split},
            **({"folds": digest_arrays([self.folds.numbers])} if self.folds else {}),
        }

    def select_fold(self, fold: int) -> "Plan":
        """Plan one fold. It has this run's model and recipe, and so reuses its compiled step.

        Args:
            fold: Its number, from 0.

        Returns:
            A plan that trains on the other folds and tests on this one.
        """
        assert self.folds is not None
        whole, (*earlier, seen) = self.dataset.train, self.start.seen
        train, test = whole[self.folds.list_others(fold)], self.folds.select(whole, fold)
        dataset = replace(self.dataset, train=train, test=test)
        recipe = replace(self.recipe, batch_size=min(self.recipe.batch_size, len(train)))
        # The scaling of inputs and targets is measured again, without the fold's test examples.
        task = plan_task(dataset, self.options, [])
        design = self.start.architecture
        start = _make_start(design, task, dataset, train, self.loaded, recipe, self.options, [])
        seen = record_training(dataset.task, train, whole, by_chance=len(seen.tables) > 0)
        start = replace(start, seen=(*earlier, seen))
        return replace(
            self, dataset=dataset, start=start, recipe=recipe, folds=None, fold=fold, parent=self
        )

    def make_model(self, weights: Weights) -> Model:
        """Wrap weights so that they compute as this run does.

        Args:
            weights: From any point of the run.

        Returns:
            The model, with the run's formulation, precision and devices.
        """
        options = self.options
        return Model(weights, options.formulation, options.precision, options.devices)

    def rates(self, steps: Iterable[int]) -> np.ndarray:
        """Look up the schedule.

        Args:
            steps: Numbers of steps, which count from 0 through the whole run.

        Returns:
            The learning rate [steps] of each.
        """
        recipe = self.recipe
        shares = recipe.schedule(steps, self.steps_per_epoch, recipe.epochs)
        return np.array([recipe.learning_rate * share for share in shares])


def make_plan(
    model: Architecture | ModelRequest, whole: Dataset, loaded: Weights | None, options: Options
) -> Plan:
    """Decide and check everything about a run. Nothing is compiled.

    Args:
        model: A whole architecture, or what the user said of one.
        whole: The data as it was opened, before anything is held out.
        loaded: Weights to train further, if any.
        options: The user's settings.

    Returns:
        The plan.
    """
    if options.freeze_body and loaded is None:
        raise UserError("only a trained body can be frozen: give weights to load")
    asked = Splitting(**{x.name: getattr(options, x.name) for x in dataclasses.fields(Splitting)})
    earlier = loaded.seen if loaded else ()
    division = divide(whole, asked, earlier)
    dataset = division.dataset
    choices = choose(model, dataset, loaded, options)
    dataset = choices.dataset
    design, recipe, shape = choices.architecture, choices.recipe, dataset.format.shape
    notes = list(dataset.notes)
    task = plan_task(dataset, options, notes)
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

    start = _make_start(design, task, dataset, whole.train, loaded, recipe, options, notes)
    return Plan(
        dataset,
        replace(start, seen=(*earlier, division.seen)),
        recipe,
        choices.augmentation,
        options,
        mesh,
        memory,
        loaded,
        tuple(notes),
        division.folds,
    )


def _make_start(
    design: Architecture,
    task: Task,
    dataset: Dataset,
    unsplit: Split,
    loaded: Weights | None,
    recipe: Recipe,
    options: Options,
    notes: list[str],
) -> Weights:
    """Draw or adapt the first weights. Those without statistics get the statistics of `unsplit`."""
    shape = dataset.format.shape
    if loaded is None:
        variables = initial_variables(design, shape, len(task.names), recipe.init, options.seed)
    else:
        variables, changes = adapt_variables(
            loaded, design, task, dataset.format, recipe.init, options.seed
        )
        notes += changes
    if loaded and loaded.data.normalization is None:
        normalization = measure_normalization(unsplit.inputs)
        notes.append(f"the weights hold no input statistics; using those of {dataset.name}")
    else:
        normalization = _choose_normalization(dataset, loaded, recipe, notes)
    if normalization.by_column:
        notes.append("the columns are taken as separate features, and each is standardised")
    description = DataDescription(
        dataset.format,
        task,
        normalization,
        input_extent=measure_inputs(dataset.train.inputs, dataset.separate_columns),
        target_extent=measure_targets(task, dataset.train.targets),
    )
    return Weights(design, variables, description)


def _check_units(
    dataset: Dataset, trained_on: DataDescription, theirs: Normalization, notes: list[str]
) -> Normalization:
    """Return the weights' statistics if the data is on their scale, and else refuse or measure."""
    reference = recall_reference(trained_on)
    if reference.extent.by_column and dataset.format.shape != trained_on.format.shape:
        return measure_normalization(dataset.train.inputs, dataset.separate_columns)
    if not (difference := compare_scales(dataset.train.inputs, reference)):
        return theirs
    if not dataset.any_scale:
        raise UserError(
            f"{dataset.name} {difference}; bring it to the weights' scale, or give --any-scale to "
            "standardise it by its own statistics"
        )
    notes.append(f"{dataset.name} {difference}, so it is standardised by its own statistics")
    return measure_normalization(dataset.train.inputs, theirs.by_column)


def _choose_normalization(
    dataset: Dataset, loaded: Weights | None, recipe: Recipe, notes: list[str]
) -> Normalization:
    """The loaded weights' statistics if the data is in their units, or else the data's own."""
    format, channels = dataset.format, dataset.format.shape[-1]
    if loaded and (theirs := loaded.data.normalization):
        their_format = loaded.data.format
        if theirs.by_column:
            if (their_format.shape, their_format.columns) == (format.shape, format.columns):
                return _check_units(dataset, loaded.data, theirs, notes)
        elif their_format.pixels == format.pixels:
            if their_format.shape[-1] == channels:
                return _check_units(dataset, loaded.data, theirs, notes)
            if format.pixels:
                return adapt_normalization(theirs, channels)
    if not recipe.standardize and format.pixels:
        return Normalization((0.0,) * channels, (255.0,) * channels)
    return measure_normalization(dataset.train.inputs, dataset.separate_columns)
