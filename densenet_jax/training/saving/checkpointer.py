"""When and where a run saves itself."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from densenet_jax.errors import UserError
from densenet_jax.files.npz import write_npz_files
from densenet_jax.files.paths import Location, PathLike
from densenet_jax.runtime import hosts
from densenet_jax.runtime.signals import Interrupted
from densenet_jax.training.history import History
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving import checkpoints, state_folder
from densenet_jax.training.saving.checkpoints import Checkpoint, Position
from densenet_jax.training.saving.earlier_work import Unfinished
from densenet_jax.training.saving.identity import has_random_data
from densenet_jax.training.saving.outputs import Outputs
from densenet_jax.training.saving.records import digest_test_data
from densenet_jax.weights import native
from densenet_jax.weights.weights import Weights

CHECKPOINT_SECONDS = 180.0
# Between two checkpoints at the ends of epochs, a run works for at least so many times as long as
# it takes to write one. That keeps their cost to about 1%.
WORK_PER_CHECKPOINT = 100

Arrays = dict[str, np.ndarray]


class Checkpointer:
    """Writes a run's files. It knows what it has written, and is handed everything else.

    All hosts call it alike. Each has its own clock, so they agree on every decision first.
    """

    def __init__(
        self,
        plan: Plan,
        outputs: Outputs,
        start: Unfinished,
        restart: bool,
        note: Callable[[str], None],
    ) -> None:
        self._plan, self._outputs, self._restart, self._note = plan, outputs, restart, note
        position = start.checkpoint.position
        self._path = outputs.checkpoint  # None until a run without outputs has become a long one.
        self._latest = start.source  # The file that holds the latest checkpoint.
        self._saved_step, self._saved_epochs = position.step, len(position.history)
        self._saved_at, self._saving_took = time.monotonic(), 0.0
        # The time of the earlier parts of a resumed run counts too.
        self._began = self._saved_at - position.history.seconds.sum() - position.seconds
        self._keeps_run = bool(start.source and not outputs.checkpoint)
        self._cannot_keep = False

    @property
    def has_saved(self) -> bool:
        """Whether any step of the run is in a checkpoint."""
        return self._saved_step > 0

    def begin(self, plan: Plan, position: Position) -> None:
        """Move on to a fold, or to the training after the folds. They share one checkpoint file.

        Args:
            plan: That part of the run.
            position: Where it stands.
        """
        self._plan = plan
        self._saved_step, self._saved_epochs = position.step, len(position.history)

    def discard(self) -> None:
        """Remove the checkpoint of a run that has ended with nothing to save."""
        _remove_on_leader(self._latest)

    def is_due(self, position: Position) -> bool:
        """Decide whether to save now.

        Args:
            position: Where the run is.

        Returns:
            True at the end of most epochs, every few minutes within one, and after the last step.
        """
        waited = time.monotonic() - self._saved_at
        affordable = not self._saved_epochs or waited > WORK_PER_CHECKPOINT * self._saving_took
        due = (affordable and not len(position.losses)) or waited > CHECKPOINT_SECONDS
        return bool(hosts.gather([due]).any()) or position.step == self._plan.steps

    def save(self, take_snapshot: Callable[[], Checkpoint | None]) -> None:
        """Write a checkpoint, if the run has a place for one and has moved since the last.

        Args:
            take_snapshot: Copies the run's state from the devices, or gives None if it is lost.
        """
        began = time.monotonic()
        if not self._path and self._is_long():
            self._path = state_folder.name_checkpoint(self._plan)
        if not self._path or self._cannot_keep or (checkpoint := take_snapshot()) is None:
            return
        progress = checkpoint.position.step, len(checkpoint.position.history)
        if progress == (self._saved_step, self._saved_epochs):
            return
        arrays = checkpoints.to_arrays(checkpoint, self._plan)
        if self._outputs.checkpoint:
            _write_on_leader({self._path: arrays})
        elif not self._write_to_state_folder(self._path, arrays):
            return
        if self._latest and self._latest.path != self._path.path:
            _remove_on_leader(self._latest)
        if not self._outputs.checkpoint and hosts.is_leader():
            state_folder.remove_oldest(self._path)
        is_first = self._latest is None
        self._latest, (self._saved_step, self._saved_epochs) = self._path, progress
        self._saved_at = time.monotonic()
        self._saving_took = self._saved_at - began
        if is_first and not self._outputs.checkpoint:
            self._note(f"no output was named, so this long run saves itself in {self._path}")

    @contextmanager
    def save_on_failure(self, take_snapshot: Callable[[], Checkpoint | None]) -> Iterator[None]:
        """Save if a signal or an error, such as a vanished picture, ends the work in the context.

        Args:
            take_snapshot: As for `save`.
        """
        try:
            yield
        except Interrupted as interrupt:
            with suppress(Interrupted):  # From a note. The message below says more.
                self.save(take_snapshot)
            raise Interrupted(self._explain_stop(), interrupt.signal_number) from None
        except Exception:
            if hosts.alone():  # Other hosts have not seen the error, and would not join the save.
                with suppress(UserError):
                    self.save(take_snapshot)
            raise

    def describe_last_checkpoint(self) -> str:
        """Say what is left of a run that has diverged.

        Returns:
            The end of a message, or nothing if no step was saved.
        """
        if not self.has_saved:
            return ""
        restart = ", with --restart" if self._outputs.checkpoint else ""
        return f"{restart}; {self._latest} holds the last good state, of step {self._saved_step}"

    def save_untested_model(self, weights: Weights, history: History) -> None:
        """Write the trained model, so that nothing that happens in its test can lose it.

        Args:
            weights: After the last step.
            history: Of all epochs.
        """
        if self._outputs.weights:
            write_outputs(weights, self._add_fingerprints(history), self._outputs.weights, None)

    def complete(self, weights: Weights, history: History) -> History:
        """Write the finished run, and only then remove its checkpoint.

        Args:
            weights: After the last step.
            history: Of all epochs and the test.

        Returns:
            The history as it was saved.
        """
        plan, outputs = self._plan, self._outputs
        keeps = not outputs.weights and self._is_long()
        if keeps or outputs.weights or outputs.errors:
            history = self._add_fingerprints(history)
            write_outputs(weights, history, outputs.weights, outputs.errors)
        if keeps:
            path = state_folder.name_model(plan)
            if not self._write_to_state_folder(path, _lay_out_model(weights, history)):
                return history  # The checkpoint, if there is one, is now the model's only copy.
        abandoned = outputs.former_checkpoint if self._restart else None
        for checkpoint in self._latest, outputs.checkpoint, abandoned:
            _remove_on_leader(checkpoint)
        if keeps:
            if hosts.is_leader():
                state_folder.remove_oldest(path)
            self._note(
                f"no --save-weights was given, so the model is in {path}; copy it from there, "
                f"since only the latest {state_folder.MOST_FILES} files stay"
            )
        return history

    def _add_fingerprints(self, history: History) -> History:
        return replace(history, fingerprints=self._plan.fingerprints | digest_test_data(self._plan))

    def _is_long(self) -> bool:
        """Whether the run is worth keeping in the state folder. Once it is, it stays so."""
        is_long = time.monotonic() - self._began > state_folder.LONG_RUN_SECONDS
        self._keeps_run = self._keeps_run or bool(hosts.gather([is_long]).any())
        return self._keeps_run and not self._cannot_keep

    def _write_to_state_folder(self, path: Location, arrays: Arrays) -> bool:
        """Say whether it worked. The user did not ask for this file, so failing stops nothing."""

        def write() -> None:
            state_folder.make_folder()
            write_npz_files({path: arrays})

        try:
            hosts.on_leader(write)
        except UserError as error:
            self._cannot_keep = True
            self._note(f"this run will not be kept: {error}")
        return not self._cannot_keep

    def _explain_stop(self) -> str:
        if not self._latest:
            return "stopped" if self._outputs.checkpoint else "stopped: no output was named"
        advice = "run the same command" + " without --restart" * self._restart
        if not self._outputs.checkpoint and has_random_data(self._plan.dataset):
            advice = "pass that file as `checkpoint`"  # It is not found by its data.
        fold = "" if self._plan.fold is None else f" of fold {self._plan.fold + 1}"
        return (
            f"stopped after step {self._saved_step}{fold}: saved {self._latest}; {advice} to resume"
        )


def write_outputs(
    weights: Weights | None,
    history: History,
    weights_path: Location | None,
    errors_path: Location | None,
) -> None:
    """Write a finished run's files. Neither is replaced until both are whole.

    Args:
        weights: The trained model, if there is one.
        history: Its record, which the weights file holds as well.
        weights_path: Where the model goes, if anywhere.
        errors_path: Where the history goes, if anywhere.
    """
    files: dict[PathLike, Arrays] = {errors_path: history.to_arrays()} if errors_path else {}
    if weights and weights_path:
        files[weights_path] = _lay_out_model(weights, history)
    _write_on_leader(files)


def _lay_out_model(weights: Weights, history: History) -> Arrays:
    return native.to_arrays(weights) | history.to_arrays()


def _write_on_leader(files: dict[PathLike, Arrays]) -> None:
    hosts.on_leader(lambda: write_npz_files(files))


def _remove_on_leader(file: Location | None) -> None:
    if file and hosts.is_leader():
        file.path.unlink(missing_ok=True)
