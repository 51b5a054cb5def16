"""Ctrl-C and SIGTERM, held back until the run can save itself."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it had saved its checkpoint if it keeps one."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@dataclass
class Pending:
    signal_number: int = 0


@contextmanager
def deferred_signals() -> Iterator[Pending]:
    """Note a signal instead of acting on it. A second Ctrl-C acts as usual."""
    pending = Pending()
    in_main = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) or signal.SIG_DFL for number in SIGNALS if in_main}

    def note(number: int, _: FrameType | None) -> None:
        pending.signal_number = number
        if number == signal.SIGINT:
            signal.signal(number, usual[signal.SIGINT])

    try:
        for number in usual:
            signal.signal(number, note)
        yield pending
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
