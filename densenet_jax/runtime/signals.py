"""Holding back Ctrl-C, SIGTERM and their like until a run can save itself, and never losing one."""

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

# Requests to stop. A run takes these over even from a handler that the program has set.
SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
# Job schedulers warn of a time limit with these. Unless the program has a use for them, they would
# end the process, so a run saves and stops then too.
WARNINGS = [each for each in signal.Signals if each.name in ("SIGUSR1", "SIGUSR2", "SIGXCPU")]
# A second Ctrl-C gives up the save only after this long. `timeout` and some launchers deliver every
# Ctrl-C twice, people press it twice, and the steps in flight can take several seconds.
PATIENCE_SECONDS = 15.0
RETRY_SECONDS = 0.05


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. The message says whether it saved a checkpoint."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class Signals:
    """Remembers the first signal. The run looks at it whenever it is in a state to save."""

    def __init__(self) -> None:
        self.pending = 0  # The number of that signal.
        self._received_at = 0.0
        self._raises = False
        self._timer: threading.Timer | None = None

    @contextmanager
    def allow_interruption(self, allow: bool = True) -> Iterator[None]:
        """Let a signal cut short the work in the context, even a compilation.

        Args:
            allow: False holds signals back, as they are outside the context.
        """
        self._raises = allow
        try:
            if allow:
                self.raise_pending()
            yield
        except Exception:
            # A library may have caught our exception, and raised one of its own in its place.
            if not (allow and self.pending):
                raise
        finally:
            self._raises = False
        if allow:
            self.raise_pending()

    def raise_pending(self) -> None:
        """Raise `Interrupted` if a signal has come."""
        if self.pending:
            raise Interrupted("stopped", self.pending)

    def _receive(self, number: int, _: FrameType | None) -> None:
        now = time.monotonic()
        if not self.pending:
            self.pending, self._received_at = number, now
        if self._raises:
            self._raises = False  # A repeated signal must not cut the clean-up short.
            self.raise_pending()
        if number == signal.SIGINT and now - self._received_at > PATIENCE_SECONDS:
            raise KeyboardInterrupt("stopped without saving")

    def _retry(self) -> None:
        """Deliver the signal again, since the exception that it raised was thrown away."""
        self._raises = True
        # Only a real signal wakes the main thread from a wait. Windows can merely simulate one.
        send = _thread.interrupt_main if sys.platform == "win32" else partial(os.kill, os.getpid())
        self._timer = threading.Timer(RETRY_SECONDS, send, [self.pending])
        self._timer.start()

    def _cancel_retry(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()


@contextmanager
def catch_signals() -> Iterator[Signals]:
    """Take the signals over, except for any that are ignored, as SIGHUP is under `nohup`.

    Yields:
        Their record. A signal that nobody has acted on is raised when the context ends.
    """
    signals = Signals()
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        yield signals
        return
    usual = {number: signal.getsignal(number) or signal.SIG_DFL for number in SIGNALS + WARNINGS}
    taken = [number for number in SIGNALS if usual[number] != signal.SIG_IGN]
    taken += [number for number in WARNINGS if usual[number] in (signal.SIG_DFL, exit_at_once)]
    usual_hook = sys.unraisablehook

    def on_lost_exception(lost: "sys.UnraisableHookArgs") -> None:
        # A handler can run inside a finaliser, or inside the callback that JAX gives the garbage
        # collector. Python drops any exception that is raised there.
        if isinstance(lost.exc_value, Interrupted):
            signals._retry()
        else:
            usual_hook(lost)

    try:
        sys.unraisablehook = on_lost_exception
        for number in taken:
            signal.signal(number, signals._receive)
        yield signals
    finally:
        signals._cancel_retry()
        for number in taken:
            signal.signal(number, usual[number])
        sys.unraisablehook = usual_hook
    signals.raise_pending()


def exit_on_signals() -> None:
    """Make each of the signals end this process with 128 + its number, unless it is ignored."""
    for number in SIGNALS + WARNINGS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, exit_at_once)


def exit_at_once(number: int, _: FrameType | None) -> None:
    """End the process as a signal's handler, while it has nothing to save.

    Args:
        number: The signal. The exit status is 128 more.
    """
    os._exit(128 + number)  # Python's usual exit would crash a compiler that is still running.
