"""One job on the machine: running programs there, and stopping them before time runs out."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from benchmarks.offline import ROOT

SAVING_SECONDS = 25  # A program has this long to save its work before it is killed.
RESERVED_SECONDS = SAVING_SECONDS + 10  # The rest is for sending the state.


class Outcome(IntEnum):
    """How some work ended. The value is the job's exit status."""

    DONE = 0
    FAILED = 1
    UNFINISHED = 3


def combine(outcomes: Sequence[Outcome]) -> Outcome:
    """Return the worst of `outcomes`. A failure is worse than a lack of time."""
    return Outcome.FAILED if Outcome.FAILED in outcomes else max(outcomes, default=Outcome.DONE)


@dataclass
class Job:
    """The time, the folder and the environment that a job's programs share."""

    seconds: float  # The job's time limit.
    state: Path
    environment: dict[str, str]
    began: float = field(default_factory=time.monotonic)
    stopped: bool = False  # Whether a signal has asked the job to end early.

    @property
    def seconds_left(self) -> float:
        """The time until the programs are asked to stop."""
        used = time.monotonic() - self.began
        return 0 if self.stopped else max(0, self.seconds - RESERVED_SECONDS - used)

    def run_python(self, commands: Mapping[str, Sequence[str]]) -> Outcome:
        """Run Python programs side by side until they end or the time is up.

        Args:
            commands: The interpreter's arguments for each program, by the name of its log.

        Returns:
            The worst outcome among the programs.
        """
        if not self.seconds_left:
            return Outcome.UNFINISHED
        with ExitStack() as stack:
            processes = {name: self._start(stack, name, commands[name]) for name in commands}
            while self.seconds_left and any(each.poll() is None for each in processes.values()):
                time.sleep(0.1)
            late = [name for name, process in processes.items() if process.poll() is None]
            for name in late:
                _signal_group(processes[name], signal.SIGTERM)
            patience = time.monotonic() + SAVING_SECONDS
            for name in late:
                with suppress(subprocess.TimeoutExpired):
                    processes[name].wait(max(0, patience - time.monotonic()))
        outcomes = []
        for name, process in processes.items():
            cut_short = Outcome.UNFINISHED if name in late else Outcome.FAILED
            outcomes.append(cut_short if process.returncode else Outcome.DONE)
            lines = self.read_log(name).splitlines()[
                -60 if outcomes[-1] == Outcome.FAILED else -8 :
            ]
            heading = (
                f"== {name}: {outcomes[-1].name.lower()}, at {time.monotonic() - self.began:.0f} s"
            )
            print(heading, *lines, sep="\n", flush=True)
        return combine(outcomes)

    def read_log(self, name: str) -> str:
        """Return what the latest program called `name` printed, or nothing if none has run."""
        path = self.state / "logs" / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def _start(
        self, stack: ExitStack, name: str, arguments: Sequence[str]
    ) -> subprocess.Popen[bytes]:
        (logs := self.state / "logs").mkdir(exist_ok=True)
        with (logs / f"{name}.log").open("wb") as log:
            # With a process group of its own, the program's children can be stopped with it.
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=ROOT,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        stack.callback(process.wait)
        stack.callback(_signal_group, process, signal.SIGKILL)
        return process


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)
