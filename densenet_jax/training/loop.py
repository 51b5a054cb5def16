"""The training loop: dispatches, epochs, validation and checkpoints."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from densenet_jax import hosts, inference
from densenet_jax.data.batching import prefetched
from densenet_jax.data.dataset import Split, Stream
from densenet_jax.data.preprocessing import Normalization
from densenet_jax.errors import UserError
from densenet_jax.inference import Runner
from densenet_jax.model import Model
from densenet_jax.tasks import Metrics
from densenet_jax.training import statistics
from densenet_jax.training.checkpoints import Checkpoint, Position
from densenet_jax.training.context import describe_context
from densenet_jax.training.history import TRAINING_COLUMNS, History, validation_columns
from densenet_jax.training.interrupts import Interrupted, Pending, deferred_signals
from densenet_jax.training.observer import Observer
from densenet_jax.training.outputs import Outputs
from densenet_jax.training.plan import Plan
from densenet_jax.training.trainer import Trainer
from densenet_jax.weights.weights import Weights

DISPATCH_SECONDS = 2.0  # Long enough to hide the host's work, short enough to stop on a signal.
CHECKPOINT_SECONDS = 120.0
WORK_PER_CHECKPOINT = 100  # At least so many times as long as writing one took.
UNSCALED = Normalization((0.0,), (1.0,))


@dataclass(frozen=True, eq=False)
class Run:
    model: Model
    history: History
    test: Metrics  # Empty without test data.
    baseline: Metrics  # Of always predicting the majority or the mean, on the test data.


def train(plan: Plan, outputs: Outputs, observer: Observer, restart: bool = False) -> Run:
    """Carry out `plan`, from the checkpoint of `outputs` if there is one."""
    _require_hosts_agree(plan)
    checkpoint = None if restart else outputs.read_checkpoint(plan)
    observer.planned(plan)
    if checkpoint:
        # Statistics from a source with random transforms would differ if measured again.
        start = replace(plan.start, normalization=checkpoint.weights.normalization)
        plan, position = replace(plan, start=start), checkpoint.position
        epoch = min(len(position.history) + 1, plan.recipe.epochs)
        observer.note(f"resuming from {outputs.checkpoint} in epoch {epoch}, step {position.step}")
    return _Loop(plan, outputs, observer, checkpoint or _beginning(plan)).run()


class _Loop:
    def __init__(self, plan: Plan, outputs: Outputs, observer: Observer, start: Checkpoint) -> None:
        self.plan, self.outputs, self.observer = plan, outputs, observer
        self.position, self.pending = start.position, Pending()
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
        self.saved_at, self.saving_took = time.monotonic(), 0.0
        self.sound = False  # Whether the state is finite, and is that of `position`.

    def run(self) -> Run:
        self.observer.note("compiling the training step; later runs of this model reuse it")
        squares = self.trainer.run(self.trainer.load(range(0)), 0).squares
        with deferred_signals() as self.pending:
            try:
                if len(self.position.losses) == self.plan.steps_per_epoch:  # It was validating.
                    self._end_epoch(float(squares))
                self._take_steps()
                return self._finish()
            except Exception:
                # A picture that has vanished, or a closed pipe, need cost no steps.
                if self.sound and hosts.alone():
                    with suppress(UserError):
                        self._save()
                raise

    def _take_steps(self) -> None:
        trainer, began = self.trainer, time.monotonic()
        for steps, batches in prefetched(lambda s: (s, trainer.load(s)), self._dispatches()):
            self.sound = False
            outcome = trainer.run(batches, len(steps))
            if not (outcome.finite and np.isfinite(outcome.losses).all()):
                raise self._diverged()
            self._advance(np.asarray(outcome.losses), time.monotonic() - began)
            if len(self.position.losses) == self.plan.steps_per_epoch:
                self._end_epoch(float(outcome.squares))
            self._save_or_stop()
            began = time.monotonic()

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
        self.sound = True
        fitting = DISPATCH_SECONDS * len(losses) / float(hosts.gather([seconds]).max())
        turns = min(round(fitting / trainer.stride), trainer.capacity // trainer.stride)
        self.steps_per_dispatch = trainer.stride * max(1, turns)
        self.observer.progress(
            f"epoch {len(position.history) + 1}/{recipe.epochs}",
            len(position.losses) * recipe.batch_size,
            self.plan.steps_per_epoch * recipe.batch_size,
        )

    def _end_epoch(self, squares: float) -> None:
        plan, position, trainer = self.plan, self.position, self.trainer
        if position.step == plan.steps and plan.recipe.recompute_statistics:
            progress = partial(self._passing, "measuring statistics")
            weights = statistics.recomputed(plan, trainer.weights(), progress)
            trainer.restore(weights, trainer.slots())
        row = [float(position.losses.mean(dtype=float)), plan.recipe.weight_decay / 2 * squares]
        if self.validation:
            metrics = self._score("validating", trainer.weights(), self.validation, self.scaling)
            row += [metrics["loss"], metrics[plan.start.task.headline]]
        rate = float(plan.rates(np.array(position.step - plan.steps_per_epoch)))
        position.history = position.history.with_epoch(row, rate, position.seconds)
        position.losses, position.seconds = position.losses[:0], 0.0
        self.observer.epoch_ended(position.history)

    def _finish(self) -> Run:
        dataset, weights = self.plan.dataset, self.trainer.weights()
        test: Metrics = {}
        baseline: Metrics = {}
        if dataset.test:
            test = self._score("testing", weights, dataset.test, self.model.normalization)
            baseline = weights.task.baseline(dataset.train.targets, dataset.test.targets)
        model, history = self.plan.model(weights), replace(self.position.history, test=test)
        self.outputs.complete(model, history)
        return Run(model, history, test, baseline)

    def _save_or_stop(self) -> None:
        waited = time.monotonic() - self.saved_at
        at_boundary = not len(self.position.losses) or waited > CHECKPOINT_SECONDS
        due = at_boundary and waited > WORK_PER_CHECKPOINT * self.saving_took
        # Each host has its own clock and its own signals, and all must act alike.
        signal_number, due = hosts.gather([self.pending.signal_number, due]).max(0)
        if signal_number:
            raise self._stopped(int(signal_number))
        if due or self.position.step == self.plan.steps:
            self._save()

    def _save(self) -> None:
        if self.outputs.checkpoint:
            began = time.monotonic()
            checkpoint = Checkpoint(self.trainer.weights(), self.trainer.slots(), self.position)
            self.outputs.write_checkpoint(checkpoint, self.plan)
            self.saved_at = time.monotonic()
            self.saving_took = self.saved_at - began

    def _stopped(self, signal_number: int) -> Interrupted:
        self._save()
        path, step = self.outputs.checkpoint, self.position.step
        saved = f"saved {path}; run the same command to resume" if path else "no output was named"
        return Interrupted(f"stopped after step {step}: {saved}", signal_number)

    def _diverged(self) -> UserError:
        path, epoch = self.outputs.checkpoint, len(self.position.history) + 1
        kept = (
            f", with --restart; {path} holds the last good state" if path and path.exists() else ""
        )
        return UserError(
            f"the loss stopped being finite in epoch {epoch}: try a learning rate (--eta) "
            f"below {self.plan.recipe.learning_rate:g}{kept}"
        )

    def _passing(self, activity: str, done: int, total: int) -> None:
        """Report on a pass over the data, which a signal may cut short: it can be done again."""
        self.observer.progress(activity, done, total)
        if self.pending.signal_number and hosts.alone():
            raise self._stopped(self.pending.signal_number)

    def _score(
        self, activity: str, weights: Weights, split: Split, scaling: Normalization
    ) -> Metrics:
        # The same module as `Model` builds, so that `evaluate` reuses the compiled program.
        network = self.model.network.clone(frozen_body=scaling is UNSCALED)
        runner = Runner(network, weights.variables, scaling, self.plan.options.devices)
        outputs = self._shared_out(activity, runner, inference.outputs, split)
        return weights.task.score(outputs, split.targets)

    def _features(self, split: Split) -> Split:
        found = self._shared_out("computing features", self.model.runner, inference.features, split)
        return Split(found, split.targets)

    def _shared_out(
        self, activity: str, runner: Runner, function: inference.Function, split: Split
    ) -> np.ndarray:
        progress = partial(self._passing, activity)
        return hosts.shared_out(len(split), partial(runner, function, split.inputs, progress))


def _beginning(plan: Plan) -> Checkpoint:
    columns: tuple[str, ...] = TRAINING_COLUMNS
    if plan.dataset.validation:
        columns += validation_columns(plan.start.task.headline)
    none = np.zeros(0)
    errors = np.zeros((0, len(columns)))
    history = History(errors, columns, none, none, plan.settings, describe_context(plan))
    return Checkpoint(plan.start, [], Position(history, 0, np.zeros(0, np.float32), 0.0))


def _require_hosts_agree(plan: Plan) -> None:
    if hosts.alone():
        return
    description = [plan.settings, plan.fingerprints, len(plan.mesh.local_devices)]
    digests = hosts.gather(list(hashlib.sha256(json.dumps(description).encode()).digest()))
    if (digests != digests[0]).any():
        raise UserError("the hosts' settings or data differ: run one command, on copies of one set")
