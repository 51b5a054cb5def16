"""When a run saves itself, and how it stops on a signal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from densenet_jax.errors import UserError
from densenet_jax.runtime import hosts
from densenet_jax.runtime.signals import Interrupted, Signals, caught_signals
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving.checkpoints import Checkpoint, Position
from densenet_jax.training.saving.outputs import Outputs
from densenet_jax.training.trainer import Trainer

CHECKPOINT_SECONDS = 180.0
WORK_PER_CHECKPOINT = 100  # Epochs that are quicker than so many writes share one.


class Keeper:
    """Keeps the checkpoint of `trainer` at `position`. All hosts call it alike.

    Each has its own clock and its own signals, so they agree on every decision first.
    """

    def __init__(
        self, plan: Plan, outputs: Outputs, trainer: Trainer, position: Position, restart: bool
    ) -> None:
        self._plan, self._outputs, self._restart = plan, outputs, restart
        self._trainer, self._position = trainer, position
        self._signals = Signals()
        self._saved_at, self._saving_took = time.monotonic(), 0.0
        self.saved_step, self._saved_epochs = position.step, len(position.history)
        self.sound = True  # Whether the trainer's state is finite, and is that of `position`.

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Hold back signals. A picture that has vanished, or a closed pipe, costs no steps."""
        with caught_signals() as self._signals:
            try:
                yield
            except Exception:
                if self.sound and hosts.alone():
                    with suppress(UserError):
                        self.save()
                raise

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """For work that changes nothing and can be done again, and that may compile for long."""
        try:
            self._signals.at_once = hosts.alone()
            self.stop_if_signalled()
            yield
        except Interrupted as interrupt:
            raise self._stopped(interrupt.signal_number) from None
        finally:
            self._signals.at_once = False

    def stop_if_signalled(self) -> None:
        if signal_number := int(hosts.gather([self._signals.pending]).max()):
            raise self._stopped(signal_number)

    def save_if_due(self) -> None:
        position, waited = self._position, time.monotonic() - self._saved_at
        affordable = not self._saved_epochs or waited > WORK_PER_CHECKPOINT * self._saving_took
        due = (affordable and not len(position.losses)) or waited > CHECKPOINT_SECONDS
        if hosts.gather([due]).any() or position.step == self._plan.steps:
            self.save()

    def save(self) -> None:
        position, trainer, began = self._position, self._trainer, time.monotonic()
        now = position.step, len(position.history)
        if self._outputs.checkpoint and now != (self.saved_step, self._saved_epochs):
            checkpoint = Checkpoint(trainer.weights(), trainer.slots(), position)
            self._outputs.write_checkpoint(checkpoint, self._plan)
            self.saved_step, self._saved_epochs = now
            self._saved_at = time.monotonic()
            self._saving_took = self._saved_at - began

    def _stopped(self, signal_number: int) -> Interrupted:
        self.save()
        path, step = self._outputs.checkpoint, self._position.step
        command = "the same command" + " without --restart" * self._restart
        saved = f"saved {path}; run {command} to resume" if path else "no output was named"
        return Interrupted(f"stopped after step {step}: {saved}", signal_number)
