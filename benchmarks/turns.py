"""A contender's side of a race: it works only when the referee says so, and times itself."""

import ctypes
import gc
import re
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

TURN_SECONDS = 1.0  # At least; a turn ends at the first report after that.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


class Turn(NamedTuple):
    examples: int
    seconds: float
    working_bytes: int  # The most that memory rose above its level at rest, if it was weighed.
    peak_bytes: int  # Of the whole process so far, compiling included.


class Turnstile:
    """Call it after each piece of work. `device_peak` gives an accelerator's peak memory."""

    def __init__(self, referee: Connection, device_peak: Callable[[], int | None]) -> None:
        self._referee, self._device_peak = referee, device_peak
        self._examples, self._began, self._resting, self._peak = 0, -TURN_SECONDS, 0, 0

    def __call__(self, examples: int) -> None:
        self._examples += examples
        if (seconds := time.monotonic() - self._began) < TURN_SECONDS:
            return
        self._peak = max(self._peak, _status("VmHWM"))
        working = self._device_peak() or _status("VmHWM") - self._resting
        self._referee.send(Turn(self._examples, seconds, working, self._peak))
        order = self._referee.recv()
        if order == "stop":
            sys.exit()
        if order == "weigh":  # Hand back all free memory, so that what the work takes shows.
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
            self._resting = _status("VmRSS")
        if order == "hoard":  # Keep freed memory, which spares PyTorch many page faults.
            ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
            ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
        self._examples, self._began = 0, time.monotonic()


def _status(field: str) -> int:
    kilobytes = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes[0])
