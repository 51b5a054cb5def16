"""Ctrl-C, SIGTERM and a closed terminal, held back until the run can save itself."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
# `timeout` and launchers deliver one Ctrl-C twice, and so do fingers. It outlasts a dispatch.
PATIENCE_SECONDS = 15.0


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. The message says whether it saved a checkpoint."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@dataclass
class Signals:
    at_once: bool = False  # Whether to raise Interrupted, which cuts short even a compilation.
    pending: int = 0  # The number of the first signal.
    _since: float = 0.0

    def receive(self, number: int, _: FrameType | None) -> None:
        if not self.pending:
            self.pending, self._since = number, time.monotonic()
        insists = number == signal.SIGINT and time.monotonic() - self._since > PATIENCE_SECONDS
        if self.at_once or insists:
            self.at_once = False
            raise Interrupted("stopped", number)


@contextmanager
def caught_signals(at_once: bool = False) -> Iterator[Signals]:
    """Take over the signals, but for any that are ignored, as SIGHUP is under `nohup`."""
    signals = Signals(at_once)
    in_main = threading.current_thread() is threading.main_thread()
    usual = {
        number: handler or signal.SIG_DFL
        for number in SIGNALS
        if in_main and (handler := signal.getsignal(number)) != signal.SIG_IGN
    }
    try:
        for number in usual:
            signal.signal(number, signals.receive)
        yield signals
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
