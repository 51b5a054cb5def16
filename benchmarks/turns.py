"""A contender's side of a race: it works only when the referee says so, and times itself."""

import ctypes
import gc
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Literal, NamedTuple

TURN_SECONDS = 1.0  # A turn ends at the first piece of work that finishes after this long.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From glibc's malloc.h.

Order = Literal["go", "release memory", "keep memory", "stop"]


class Device(NamedTuple):
    """Where a contender computes."""

    is_gpu: bool
    peak_bytes: int | None  # The most that it has allocated on a GPU, if its library says.


class Turn(NamedTuple):
    """What a contender reports after each of its turns."""

    examples: int
    seconds: float
    device: Device


class Turnstile:
    """Holds a contender back between its turns. Call it after each piece of work.

    Args:
        referee: The connection on which orders arrive and turns are reported.
        describe_device: Says where the contender computes. It is called once a turn.
    """

    def __init__(self, referee: Connection, describe_device: Callable[[], Device]) -> None:
        self._referee, self._describe_device = referee, describe_device
        self._examples, self._began = 0, -TURN_SECONDS  # The first piece is reported at once.

    def __call__(self, examples: int) -> None:
        """Count `examples` as done. If the turn is over, report it and wait for the next."""
        self._examples += examples
        if (seconds := time.monotonic() - self._began) < TURN_SECONDS:
            return
        self._referee.send(Turn(self._examples, seconds, self._describe_device()))
        while (order := self._referee.recv()) != "go":
            if order == "stop":
                sys.exit()
            {"release memory": release_memory, "keep memory": keep_freed_memory}[order]()
            self._referee.send(None)
        self._examples, self._began = 0, time.monotonic()


def release_memory() -> None:
    """Hand all free memory back to the system, so that the next turn shows what the work takes."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Have `malloc` keep what is freed from now on, which spares PyTorch many page faults."""
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
