"""The training loop: dispatches, epochs, validation and the test."""

import hashlib
import json
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from densenet_jax.data.dataset import Split, Stream
from densenet_jax.data.description import Normalization
from densenet_jax.errors import UserError
from densenet_jax.model import Model
from densenet_jax.runtime import hosts, inference
from densenet_jax.runtime.batching import FEWEST_BATCHES, prefetch
from densenet_jax.runtime.inference import Runner
from densenet_jax.runtime.scoring import score
from densenet_jax.tasks import Metrics
from densenet_jax.training import statistics
from densenet_jax.training.history import History
from densenet_jax.training.observer import Observer
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving.checkpointer import Keeper
from densenet_jax.training.saving.checkpoints import Checkpoint, beginning
from densenet_jax.training.saving.outputs import Outputs
from densenet_jax.training.trainer import Trainer
from densenet_jax.weights.weights import Weights

DISPATCH_SECONDS = 2.0  # Long enough to hide the host's work, short enough to stop on a signal.
LONGEST_DISPATCH_SECONDS = 8.0  # To fit in FEWEST_BATCHES.
UNSCALED = Normalization((0.0,), (1.0,))


@dataclass(frozen=True, eq=False)
class Run:
    model: Model
    history: History
    test: Metrics  # Empty without test data.
    baseline: Metrics  # Of always predicting the majority or the mean, on the test data.


def train(plan: Plan, outputs: Outputs, observer: Observer, restart: bool = False) -> Run:
    """Carry out `plan`, from the checkpoint of `outputs` if there is one."""
    if outputs.checkpoint or not hosts.alone():
        _require_hosts_agree(plan)  # This also reads all the data once, before any signal waits.
    hosts.connect(plan.mesh)
    checkpoint = None if restart else outputs.read_checkpoint(plan)
    observer.planned(plan)
    if checkpoint:
        # Statistics from a source with random transforms would differ if measured again.
        start = plan.start.with_data(normalization=checkpoint.weights.data.normalization)
        plan, position = replace(plan, start=start), checkpoint.position
        epoch = min(len(position.history) + 1, plan.recipe.epochs)
        observer.note(f"resuming from {outputs.checkpoint} in epoch {epoch}, step {position.step}")
    return _Loop(plan, outputs, observer, checkpoint or beginning(plan), restart).run()


class _Loop:
    def __init__(
        self, plan: Plan, outputs: Outputs, observer: Observer, start: Checkpoint, restart: bool
    ) -> None:
        self.plan, self.outputs, self.observer = plan, outputs, observer
        self.position = start.position
        self.model = plan.model(plan.start)
        self.examples, self.validation = plan.dataset.train, plan.dataset.validation
        self.scaling = self.model.normalization
        varies = isinstance(inputs := self.examples.inputs, Stream) and inputs.varies
        if plan.options.freeze_body and not plan.augmentation and not varies:
            self.examples, self.scaling = self._features(self.examples), UNSCALED
            self.validation = self.validation and self._features(self.validation)
        self.trainer = Trainer(plan, self.examples, self.scaling)
        self.trainer.restore(start.weights, start.slots)
        self.steps_per_dispatch = self.trainer.stride
        self.keeper = Keeper(plan, outputs, self.trainer, self.position, restart)

    def run(self) -> Run:
        self.observer.note("compiling the training step; later runs of this model reuse it")
        squares = self.trainer.run(self.trainer.load(range(0)), 0).squares
        with self.keeper.guarding():
            self._after_steps(float(squares))  # It may have stopped while it was validating.
            self._take_steps()
            return self._finish()

    def _take_steps(self) -> None:
        trainer, began = self.trainer, time.monotonic()
        for steps, batches in prefetch(lambda s: (s, trainer.load(s)), self._dispatches()):
            self.keeper.sound = False
            losses, squares, finite = trainer.run(batches, len(steps))
            if not (finite and math.isfinite(squares) and np.isfinite(losses).all()):
                raise self._diverged()
            self._advance(np.asarray(losses), time.monotonic() - began)
            self._after_steps(float(squares))
            began = time.monotonic()

    def _after_steps(self, squares: float) -> None:
        ended = len(self.position.losses) == self.plan.steps_per_epoch
        if ended:
            self._end_epoch(squares)
        self.keeper.save_if_due()
        if ended:
            self.observer.epoch_ended(self.position.history)
        self.keeper.stop_if_signalled()

    def _dispatches(self) -> Iterator[range]:
        step, per_epoch = self.position.step, self.plan.steps_per_epoch
        while step < self.plan.steps:
            stop = min(step + self.steps_per_dispatch, (step // per_epoch + 1) * per_epoch)
            yield range(step, stop)
            step = stop

    def _advance(self, losses: np.ndarray, seconds: float) -> None:
        position, recipe, trainer = self.position, self.plan.recipe, self.trainer
        position.step += len(losses)
        position.losses = np.concatenate([position.losses, losses])
        position.seconds += seconds
        self.keeper.sound = True
        pace = len(losses) / float(hosts.gather([seconds]).max())
        few = min(FEWEST_BATCHES, int(LONGEST_DISPATCH_SECONDS * pace))
        fitting = max(DISPATCH_SECONDS * pace, few)
        turns = min(round(fitting / trainer.stride), trainer.capacity // trainer.stride)
        self.steps_per_dispatch = trainer.stride * max(1, turns)
        epoch, examples = len(position.history) + 1, self.plan.steps_per_epoch * recipe.batch_size
        done, later = len(position.losses) * recipe.batch_size, recipe.epochs - epoch
        activity = f"epoch {epoch}/{recipe.epochs}"
        self.observer.progress(activity, done, examples, later * examples)

    def _end_epoch(self, squares: float) -> None:
        plan, position, trainer = self.plan, self.position, self.trainer
        recomputes = position.step == plan.steps and plan.recipe.recompute_statistics
        if recomputes or (self.validation and not self.keeper.saved_step):
            self.keeper.save()  # What follows has yet to be compiled, and may run out of memory.
        if recomputes:
            progress = partial(self._passing, "measuring statistics")
            with self.keeper.stoppable():
                weights = statistics.recomputed(plan, trainer.weights(), progress)
            trainer.restore(weights, trainer.slots())
        row = [float(position.losses.mean(dtype=float)), plan.recipe.weight_decay / 2 * squares]
        if self.validation:
            metrics = self._score("validating", trainer.weights(), self.validation, self.scaling)
            row += [metrics["loss"], metrics[plan.start.data.task.headline]]
        rate = float(plan.rates(np.array(position.step - plan.steps_per_epoch)))
        position.history = position.history.with_epoch(row, rate, position.seconds)
        position.losses, position.seconds = position.losses[:0], 0.0

    def _finish(self) -> Run:
        dataset, weights = self.plan.dataset, self.trainer.weights()
        test: Metrics = {}
        baseline: Metrics = {}
        if dataset.test:
            test = self._score("testing", weights, dataset.test, self.model.normalization)
            baseline = weights.data.task.baseline(dataset.train.targets, dataset.test.targets)
        model, history = self.plan.model(weights), replace(self.position.history, test=test)
        self.outputs.complete(model, history)
        return Run(model, history, test, baseline)

    def _diverged(self) -> UserError:
        path, step = self.outputs.checkpoint, self.keeper.saved_step
        kept = f", with --restart; {path} holds the last good state, of step {step}" * bool(step)
        return UserError(
            f"the loss stopped being finite in epoch {len(self.position.history) + 1}: try a "
            f"learning rate (--eta) below {self.plan.recipe.learning_rate:g}{kept}"
        )

    def _passing(self, activity: str, done: int, total: int) -> None:
        self.observer.progress(activity, done, total)
        self.keeper.stop_if_signalled()

    def _score(
        self, activity: str, weights: Weights, split: Split, scaling: Normalization
    ) -> Metrics:
        # The same module as `Model` builds, so that `evaluate` reuses the compiled program.
        network = self.model.network.clone(frozen_body=scaling is UNSCALED)
        runner = Runner(network, weights.variables, scaling, self.plan.options.devices)
        run = partial(runner, inference.outputs, split.inputs, partial(self._passing, activity))
        with self.keeper.stoppable():
            return score(weights.data.task, hosts.share_out(len(split), run), split.targets)

    def _features(self, split: Split) -> Split:
        progress = partial(self.observer.progress, "computing features")
        run = partial(self.model.runner, inference.features, split.inputs, progress)
        return Split(hosts.share_out(len(split), run), split.targets)


def _require_hosts_agree(plan: Plan) -> None:
    description = [plan.settings, plan.fingerprints, len(plan.mesh.local_devices)]
    digests = hosts.gather(list(hashlib.sha256(json.dumps(description).encode()).digest()))
    if (digests != digests[0]).any():
        raise UserError("the hosts' settings or data differ: run one command, on copies of one set")
