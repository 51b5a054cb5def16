"""What the command line says of a training run."""

import math
import sys
import time
from collections.abc import Iterator

import jax
import numpy as np
from typing_extensions import override

from densenet_jax.cli.terminal import Meter, note, print_metrics, print_scores
from densenet_jax.data.dataset import Dataset
from densenet_jax.runtime import hosts
from densenet_jax.tasks import Metrics
from densenet_jax.text import metric_text, printable, range_text, shape_text
from densenet_jax.training.fit import Run
from densenet_jax.training.history import History
from densenet_jax.training.observer import Observer
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving.records import describe_hardware, find_products

MOST_CLASSES_LISTED = 20
SECONDS_BETWEEN_EPOCHS_SHOWN = 1


class Narrator(Observer):
    """Prints the plan and each epoch's results, and passes progress on to a meter."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._shown_at = -math.inf

    @override
    def planned(self, plan: Plan) -> None:
        self._plan = plan
        for line in (*_describe_data(plan.dataset), *_describe_choices(plan)):
            print(printable(line), flush=True)
        for text in plan.notes:
            self.note(text)

    @override
    def note(self, text: str) -> None:
        note(f"note: {text}")

    @override
    def progress(self, activity: str, done: int, total: int, afterwards: int = 0) -> None:
        self._meter(activity, done, total, afterwards)

    @override
    def epoch_ended(self, history: History) -> None:
        recipe, seconds = self._plan.recipe, history.seconds[-1]
        if len(history) < recipe.epochs and self._would_flood():
            return
        self._shown_at = time.monotonic()
        speed = self._plan.steps_per_epoch * recipe.batch_size / seconds
        note(
            f"Epoch {len(history)}/{recipe.epochs}: learning rate {history.rates[-1]:.3g}, "
            f"{seconds:.1f} s, {speed:,.1f} examples/s"
        )
        print_metrics(dict(zip(history.columns, history.errors[-1], strict=True)))

    @override
    def fold_began(self, plan: Plan) -> None:
        self._plan = plan
        part = "Final model" if plan.fold is None else f"Fold {plan.fold + 1}/{plan.options.folds}"
        print(f"{part}: {len(plan.dataset.train):,} training examples", flush=True)

    @override
    def fold_ended(self, fold: int, scores: Metrics) -> None:
        print(self._describe_fold(fold, scores), flush=True)

    def print_results(self, run: Run) -> None:
        """Print the final scores, beside those of always guessing.

        Args:
            run: As `fit` returned it.
        """
        plan = self._plan.parent or self._plan
        task, targets = plan.start.data.task, plan.dataset.train.targets

        def describe_guess(baseline: Metrics) -> str:
            guess = "majority class" if task.kind == "classification" else "mean"
            return f"{metric_text(task.headline, baseline[task.headline])} (always the {guess})"

        if plan.folds:
            print("Cross-validation:")
            for fold, scores in enumerate(run.folds):
                print(self._describe_fold(fold, scores))
            print(f"Pooled over {plan.folds.count} folds:")
            guessed = task.baseline(targets, targets[plan.folds.numbers >= 0])
            # A script that reads the `test` lines must find them once.
            prefix = "pooled " if run.test else "test "
            print_scores(run.cross_validation, task, describe_guess(guessed), prefix)
        if run.test:
            print("Final results:")
            print_scores(run.test, task, describe_guess(run.baseline))
        elif not plan.folds:
            self.note("there is no test data, so there are no final results")

    def _describe_fold(self, fold: int, scores: Metrics) -> str:
        name = self._plan.dataset.task.headline
        score = metric_text(name, scores[name])
        return f"  fold {fold + 1} {name}:\t{score} ({scores['examples']:,} examples)"

    def _would_flood(self) -> bool:
        """Whether to skip this epoch, since hundreds of short ones would fill a terminal."""
        if self._plan.dataset.paper_set or not sys.stdout.isatty():
            return False
        return time.monotonic() - self._shown_at < SECONDS_BETWEEN_EPOCHS_SHOWN


def _describe_data(dataset: Dataset) -> Iterator[str]:
    splits = {"training": dataset.train, "validation": dataset.validation, "test": dataset.test}
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items() if split)
    yield f"Data: {dataset.name}: {sizes} examples of shape {shape_text(dataset.format.shape)}"
    task, targets = dataset.task, dataset.train.targets
    if task.kind == "regression":
        ranges = zip(targets.min(0), targets.max(0), strict=True)
        facts = [range_text(low, high) for low, high in ranges]
    else:
        counts = (
            np.bincount(targets, minlength=len(task.names)) if targets.ndim == 1 else targets.sum(0)
        )
        facts = [f"{count:,.0f}" for count in counts]
    listed = [f"{name} ({fact})" for name, fact in zip(task.names, facts, strict=True)]
    if len(listed) > MOST_CLASSES_LISTED:
        listed[MOST_CLASSES_LISTED:] = [f"and {len(listed) - MOST_CLASSES_LISTED:,} more"]
    yield f"Task: {task.kind}: {', '.join(listed)}"


def _describe_choices(plan: Plan) -> Iterator[str]:
    design, recipe, options = plan.start.architecture, plan.recipe, plan.options
    count = sum(each.size for each in jax.tree.leaves(plan.start.variables["params"]))
    remarks = {
        "ImageNet stem": getattr(design, "stem", None) == "imagenet",
        f"pooling {design.pooling}": design.pooling != "avg",
        f"head units {','.join(map(str, design.head_units))}": design.head_units,
        f"head dropout {design.head_dropout:g}": design.head_dropout,
        f"input dropout {design.input_dropout:g}": design.input_dropout,
        "body frozen": options.freeze_body,
    }
    unusual = "".join(f", {text}" for text, applies in remarks.items() if applies)
    yield f"Model: {design}, {count:,} parameters, dropout {design.dropout:g}{unusual}"
    yield (
        f"Recipe: {recipe.name}: {recipe.epochs} epochs of {plan.steps_per_epoch:,} steps, batch "
        f"{recipe.batch_size}, {recipe.describe_optimizer()}, seed {options.seed}, "
        f"{_describe_augmentation(plan)}"
    )
    where = describe_hardware(plan.mesh) + f" on {jax.process_count()} hosts" * (not hosts.alone())
    products = find_products(plan)
    precision = options.precision + f" with {products} products" * (products != options.precision)
    yield f"Devices: {where}, {options.formulation} formulation, {precision}"


def _describe_augmentation(plan: Plan) -> str:
    parts = []
    if augmentation := plan.augmentation:
        inputs = plan.dataset.train.inputs
        parts += ["random crops"] * getattr(inputs, "crops", False)
        parts += ["flips and colour jitter"] * getattr(inputs, "jitters", False)
        parts += ["flips"] * augmentation.flip
        parts += [f"shifts of {augmentation.shift}"] * bool(augmentation.shift)
    return f"augmented by {' and '.join(parts)}" if parts else "no augmentation"
