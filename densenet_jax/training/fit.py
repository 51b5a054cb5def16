"""`fit`: open the data, plan the run, find what is done already, train, test and save."""

from dataclasses import dataclass, replace
from typing import Any

from densenet_jax.architectures import Architecture
from densenet_jax.data.opening import open_data
from densenet_jax.data.reading import READING_NAMES
from densenet_jax.errors import UserError, require_choice
from densenet_jax.files.paths import PathLike
from densenet_jax.model import Model
from densenet_jax.options import list_options
from densenet_jax.runtime import devices, hosts
from densenet_jax.runtime.placement import agree_on_mesh
from densenet_jax.runtime.signals import catch_signals
from densenet_jax.tasks import Metrics
from densenet_jax.training.defaults import ModelRequest
from densenet_jax.training.folds import cross_validate
from densenet_jax.training.history import History
from densenet_jax.training.loop import train_to_end
from densenet_jax.training.observer import Observer
from densenet_jax.training.options import Options
from densenet_jax.training.passes import Passes
from densenet_jax.training.plan import Plan, make_plan
from densenet_jax.training.saving.checkpointer import Checkpointer, write_outputs
from densenet_jax.training.saving.earlier_work import Finished, Unfinished, find_start
from densenet_jax.training.saving.identity import digest_json
from densenet_jax.training.saving.outputs import Outputs
from densenet_jax.weights.loading import load_weights
from densenet_jax.weights.weights import Weights


@dataclass(frozen=True, eq=False)
class Run:
    """A trained model with its record."""

    _model: Model | None
    history: History
    baseline: Metrics  # Of always predicting the majority or the mean, on the test data.

    @property
    def model(self) -> Model:
        """The trained model."""
        if self._model is None:
            raise UserError("only this run's history was saved: leave out needs_model=False")
        return self._model

    @property
    def test(self) -> Metrics:
        """The scores on the test data. Empty if there was none."""
        return dict(self.history.test)

    @property
    def folds(self) -> list[Metrics]:
        """The scores of each fold. Empty unless the run cross-validated."""
        return [dict(scores) for scores in self.history.folds]

    @property
    def cross_validation(self) -> Metrics:
        """The scores of all folds' examples, pooled. Empty unless the run cross-validated."""
        return dict(self.history.cross_validation)


def fit(
    model: Architecture | ModelRequest | str | None,
    data: Any,
    val: Any = None,
    *,
    test: Any = None,
    weights: Model | PathLike | None = None,
    save_weights: PathLike | None = None,
    save_errors: PathLike | None = None,
    checkpoint: PathLike | None = None,
    restart: bool = False,
    needs_model: bool = True,
    observer: Observer | None = None,
    **options: Any,
) -> Run:
    """Train a model and test it.

    If the outputs hold part or all of this very run, it resumes or is returned as it was stored.
    If they hold any other run, it is refused.

    Args:
        model: An architecture, a model's name, or None for one that suits the data.
        data: A Dataset, arrays (x, y), any source of such pairs, or a name or a path.
        val: Data to score after each epoch.
        test: Data to score at the end, in place of the test split of `data`.
        weights: A model, or any file of weights, to train further.
        save_weights: The file for the trained model.
        save_errors: The file for the history.
        checkpoint: The file for the run in progress. By default it lies beside those.
        restart: Whether to train from the start, and replace the run that the files hold.
        needs_model: Whether to train a finished run again if only its history was saved, and
            whether to train a model after `folds` that would be neither saved nor tested.
        observer: Hears of the progress.
        **options: The fields of `Options`, such as `epochs`, and of `Reading`, such as `target`.

    Returns:
        The trained model, its history and its scores.
    """
    reading = {name: options.pop(name) for name in READING_NAMES if name in options}
    settings, observer = _read_options(options, val is not None), observer or Observer()
    model = _read_model(model, weights is not None)
    devices.prepare(settings.devices)
    weights_file = None if isinstance(weights, Model) else weights
    outputs = Outputs.locate(save_weights, save_errors, checkpoint, weights_file)

    with catch_signals() as signals, outputs.lock():
        with signals.allow_interruption():
            with hosts.fail_together():
                loaded = weights.weights if isinstance(weights, Model) else None
                if weights_file is not None:
                    loaded = load_weights(weights_file, reading.get("task"))
                trained_on = loaded.data if loaded else None
                dataset = open_data(data, val, test, trained_on=trained_on, **reading)
            outputs.check(dataset.files)

            def plan_from(weights: Weights | None) -> tuple[Plan, Unfinished | Finished]:
                with hosts.fail_together():
                    plan = make_plan(model, dataset, weights, settings)
                plan = _connect_hosts(plan, outputs)
                return plan, find_start(plan, outputs, restart, needs_model)

            try:
                plan, start = plan_from(loaded)
            except UserError as refusal:
                if restart or not (outputs.in_place and loaded and loaded.seen):
                    raise
                # After tuning in place, the weights may be this very run's result. That run chose
                # its splits before the weights had seen its training data.
                try:
                    plan, start = plan_from(replace(loaded, seen=loaded.seen[:-1]))
                except UserError:
                    raise refusal from None
            observer.planned(plan)
        passes = Passes(plan, observer, signals)
        if isinstance(start, Finished):
            write_outputs(start.weights, start.history, *start.missing)
            passes.note(f"this run is done, and {start.source} holds it; --restart repeats it")
            return _make_run(plan, start.weights, start.history)
        checkpointer = Checkpointer(plan, outputs, start, restart, passes.note)
        wants_model = needs_model or bool(outputs.checkpoint or plan.dataset.test)
        return _train_and_test(plan, start, checkpointer, passes, wants_model)


def _train_and_test(
    plan: Plan, start: Unfinished, checkpointer: Checkpointer, passes: Passes, wants_model: bool
) -> Run:
    reached, earlier_folds = start.checkpoint, start.checkpoint.earlier_folds
    if start.source:
        fold = "" if earlier_folds is None else f"fold {len(earlier_folds) + 1}, "
        epoch = min(len(reached.position.history) + 1, plan.recipe.epochs)
        passes.note(
            f"resuming from {start.source} in {fold}epoch {epoch}, step {reached.position.step}"
        )
    if earlier_folds is not None:
        reached = cross_validate(plan, reached, checkpointer, passes)
        if not wants_model:
            checkpointer.discard()
            return _make_run(plan, None, reached.position.history)
        checkpointer.begin(plan, reached.position)
    if plan.folds:
        with checkpointer.save_on_failure(lambda: None), passes.allow_interruption():
            passes.observer.fold_began(plan)

    reached = train_to_end(plan, reached, checkpointer, passes)
    weights, history = reached.weights, reached.position.history
    if plan.dataset.test:
        with checkpointer.save_on_failure(lambda: reached):
            checkpointer.save_untested_model(weights, history)
            history = replace(history, test=passes.test(weights, plan.dataset.test))
    return _make_run(plan, weights, checkpointer.complete(weights, history))


def _make_run(plan: Plan, weights: Weights | None, history: History) -> Run:
    task, train, test = plan.start.data.task, plan.dataset.train, plan.dataset.test
    baseline = task.baseline(train.targets, test.targets) if test else {}
    return Run(plan.make_model(weights) if weights else None, history, baseline)


def _read_options(options: dict[str, Any], has_validation_data: bool) -> Options:
    for name in options:
        require_choice("option", name, [*dict(list_options(Options)), *READING_NAMES])
    settings = Options(**options)
    if settings.validate == "test" and has_validation_data:
        raise UserError('validate="test" would leave val unused: leave one of them out')
    return (
        replace(settings, validate=has_validation_data) if settings.validate is None else settings
    )


def _read_model(model: object, has_weights: bool) -> Architecture | ModelRequest:
    if model is None or isinstance(model, str):
        model = ModelRequest(model)
    if not isinstance(model, Architecture | ModelRequest):
        raise UserError(
            f"a {type(model).__name__} is no architecture or model's name; "
            "to train a model further, pass None and weights=model"
        )
    if isinstance(model, ModelRequest) and (model.name or (model.changes and not has_weights)):
        model.describe()  # This names a mistake before any time goes into reading the data.
    return model


def _connect_hosts(plan: Plan, outputs: Outputs) -> Plan:
    """Return the plan with the devices of all hosts, once these are known to agree on it."""
    plan = replace(plan, mesh=agree_on_mesh(plan.mesh))
    if outputs.checkpoint or not hosts.alone():
        _require_hosts_agree(plan)  # It digests the data now, while a signal need not wait.
    hosts.connect(plan.mesh)
    return plan


def _require_hosts_agree(plan: Plan) -> None:
    description = [plan.settings, plan.fingerprints, len(plan.mesh.local_devices)]
    digests = hosts.gather(list(digest_json(description).encode()))
    if (digests != digests[0]).any():
        raise UserError("the hosts' settings or data differ: run one command, on copies of one set")
