"""The passes of a run that take no step: validation, the test, statistics and stored features."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import numpy as np

from densenet_jax.data.dataset import Split
from densenet_jax.data.description import Normalization
from densenet_jax.runtime import hosts, inference
from densenet_jax.runtime.final_scores import Results, compute_plain_scores, score_results
from densenet_jax.runtime.inference import Runner
from densenet_jax.runtime.scoring import ComputeOutputs, collect_results, require_finite
from densenet_jax.runtime.signals import Interrupted, Signals
from densenet_jax.tasks import Metrics
from densenet_jax.training import statistics, thresholds
from densenet_jax.training.observer import Observer
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving.identity import is_random
from densenet_jax.weights.weights import Weights

# Stands in for the inputs' scaling when the examples are a frozen body's features.
UNSCALED = Normalization((0.0,), (1.0,))


@dataclass(frozen=True)
class Passes:
    """Runs such passes on all hosts. They can be repeated, so a signal may cut them short."""

    plan: Plan
    observer: Observer
    signals: Signals

    def allow_interruption(self) -> AbstractContextManager[None]:
        """Let a signal end the work at once, unless other hosts would be left waiting for it.

        Returns:
            The context in which it may.
        """
        return self.signals.allow_interruption(hosts.alone())

    def note(self, text: str) -> None:
        """Tell the observer something. It may wait on a full pipe, so a signal can cut it short.

        Args:
            text: One sentence. If a signal comes, it becomes part of that message instead.
        """
        try:
            with self.allow_interruption():
                self.observer.note(text)
        except Interrupted as interrupt:
            raise Interrupted(f"stopped ({text})", interrupt.signal_number) from None

    def stop_if_signalled(self) -> None:
        """Raise `Interrupted` on every host if any of them has had a signal."""
        if signal_number := int(hosts.gather([self.signals.pending]).max()):
            raise Interrupted("stopped", signal_number)

    def prepare_examples(self, weights: Weights) -> tuple[Split, Split | None, Normalization]:
        """Choose what the steps read. A frozen body's features are computed once, if they can be.

        Args:
            weights: Those that the run starts or resumes from.

        Returns:
            The training examples, the validation examples, and what standardises both.
        """
        plan, model = self.plan, self.plan.make_model(weights)
        train, validation = plan.dataset.train, plan.dataset.validation
        if not plan.options.freeze_body or plan.augmentation or is_random(train):
            return train, validation, model.normalization

        def compute_features(split: Split) -> Split:
            progress = partial(self._report, "computing features")
            compute = partial(model.runner, inference.features, split.inputs, progress)
            return Split(hosts.share_out(len(split), compute), split.targets)

        return compute_features(train), validation and compute_features(validation), UNSCALED

    def measure_statistics(self, weights: Weights) -> Weights:
        """Measure the running statistics afresh.

        Args:
            weights: After the last step.

        Returns:
            Those weights with the statistics of the training set.
        """
        progress = partial(self._report, "measuring statistics")
        with self.allow_interruption():
            return statistics.measure_statistics(self.plan, weights, progress)

    def validate(self, weights: Weights, split: Split, scaling: Normalization) -> list[float]:
        """Score the validation data.

        Args:
            weights: At the end of an epoch.
            split: As `prepare_examples` gave it.
            scaling: As `prepare_examples` gave it.

        Returns:
            The loss and the task's main metric, for the history.
        """
        task = weights.data.task
        metrics = compute_plain_scores(task, self._run("validation", weights, split, scaling))
        return [metrics["loss"], metrics[task.headline]]

    def choose_thresholds(self, weights: Weights) -> Weights:
        """Choose the thresholds on the validation data.

        Args:
            weights: The trained model.

        Returns:
            The model with its thresholds.
        """
        task, split = weights.data.task, thresholds.select_threshold_data(self.plan.dataset)
        scaling = self.plan.make_model(weights).normalization
        compute_outputs = self._prepare_network("choosing the threshold", weights, split, scaling)
        with self.allow_interruption():
            outputs = compute_outputs(np.arange(len(split)))
        predictions = task.decode(
            require_finite(outputs, lambda row: f"validation example {row + 1:,}")
        )
        return weights.with_data(
            task=thresholds.choose_thresholds(task, predictions, split.targets)
        )

    def test(self, weights: Weights, split: Split) -> Metrics:
        """Score the test data.

        Args:
            weights: The trained model.
            split: The raw examples.

        Returns:
            The counts, the scores and their intervals.
        """
        return score_results(weights.data.task, self.collect_test_results(weights, split))

    def collect_test_results(self, weights: Weights, split: Split) -> Results:
        """Run the model on the test data.

        Args:
            weights: The trained model.
            split: The raw examples.

        Returns:
            Each example's results, for `score_results`.
        """
        return self._run("test", weights, split, self.plan.make_model(weights).normalization)

    def _run(self, role: str, weights: Weights, split: Split, scaling: Normalization) -> Results:
        activity = "testing" if role == "test" else "validating"
        compute_outputs = self._prepare_network(activity, weights, split, scaling)
        with self.allow_interruption():
            return collect_results(weights.data.task, split, compute_outputs, role)[0]

    def _prepare_network(
        self, activity: str, weights: Weights, split: Split, scaling: Normalization
    ) -> ComputeOutputs:
        # This is the module that `Model` builds, so a later `evaluate` reuses the compiled program.
        network = self.plan.make_model(weights).network.clone(frozen_body=scaling is UNSCALED)
        runner = Runner(network, weights.variables, scaling, self.plan.options.devices)

        def compute_outputs(rows: np.ndarray) -> np.ndarray:
            def report(done: int, own_total: int) -> None:
                self._report(activity, int(rows[0]) + done * len(rows) // own_total, len(split))

            def compute_share(own: np.ndarray) -> np.ndarray:
                return runner(inference.outputs, split.inputs, report, rows[own])

            return hosts.share_out(len(rows), compute_share)

        return compute_outputs

    def _report(self, activity: str, done: int, total: int) -> None:
        self.observer.progress(activity, done, total)
        self.stop_if_signalled()
