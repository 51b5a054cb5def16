"""Race densenet-jax against PyTorch on Linux: python -m benchmarks.race [CASE ...]

Each contender is a process of its own. They take turns, and only one works at a time.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from benchmarks.cases import ACCELERATOR_CASES, CASES, CLASSES, Case
from benchmarks.turns import Order, Turn

OURS = ("fast", "standard")
PEERS = ("eager", "channels-last", "compiled")
COLUMNS = (
    *("Case", "Contender", "Examples/s", "Ours is faster by", "Range of that", "Of `a @ a`"),
    *("Working MB", "Process MB", "First result, s"),
)
# The referee reads a contender's size this often, while it starts and while it is weighed. Linux
# records the peak itself, but sandboxes such as gVisor neither show nor reset that record.
STARTING_SAMPLE_SECONDS, WEIGHING_SAMPLE_SECONDS = 0.02, 0.001


class Contender:
    """The referee's handle on one contender. Making it starts the process and awaits a result.

    Args:
        label: Its name in the table.
        function: Its entry point in this package, as "module.function".
        *arguments: What that takes after the connection to the referee.
    """

    def __init__(self, label: str, function: str, *arguments: object) -> None:
        self.label, began = label, time.monotonic()
        self._connection, process = start_process(function, *arguments)
        self._process = psutil.Process(process.pid)
        self.peak_bytes = self._watch_memory(STARTING_SAMPLE_SECONDS)
        self.device = self._receive_turn().device
        self.first_result_seconds = time.monotonic() - began
        self.working_bytes = 0
        self.speeds: list[float] = []

    def take_turn(self) -> float:
        """Let it work for one turn, and return its examples a second."""
        self._connection.send("go")
        turn = self._receive_turn()
        return turn.examples / turn.seconds

    def weigh(self) -> None:
        """Let it work for a turn that is not timed, and note how much memory that takes."""
        self.give("release memory")
        resting = self._process.memory_info().rss
        self._connection.send("go")
        peak = self._watch_memory(WEIGHING_SAMPLE_SECONDS)
        self.peak_bytes = max(self.peak_bytes, peak)
        self.working_bytes = self._receive_turn().device.peak_bytes or max(0, peak - resting)

    def give(self, order: Order) -> None:
        """Send an `order` other than "go", and wait until it has been carried out."""
        self._connection.send(order)
        if order != "stop":
            self._connection.recv()

    def _watch_memory(self, interval: float) -> int:
        """Wait for the next report, and return the process's largest size meanwhile."""
        peak = 0
        while not self._connection.poll(interval):
            peak = max(peak, self._process.memory_info().rss)
        return peak

    def _receive_turn(self) -> Turn:
        try:
            turn: Turn = self._connection.recv()
        except EOFError:
            raise SystemExit(f"{self.label} has failed") from None
        return turn


def start_process(function: str, *arguments: object) -> tuple[Connection, BaseProcess]:
    """Call "module.function" with a connection and `arguments`, in a new process.

    Returns:
        The other end of that connection, and the process.
    """
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_enter, args=(function, theirs, *arguments))
    process.start()
    theirs.close()
    return ours, process


def choose_batches(case: Case, setups: list[str]) -> dict[str, int]:
    """Return the batch size for each of the peer's `setups`. To predict, it is the fastest one.

    Each search has a process of its own, so that it counts in no contender's time or memory.
    """
    if case.work == "train" or case.examples == 1 or not setups:
        return dict.fromkeys(setups, case.batch if case.work == "train" else 1)

    def search(setup: str, start: int | None = None) -> int:
        connection, process = start_process("peer.find_best_batch", case, setup, start)
        batch: int = connection.recv()
        process.join()
        return batch

    batches = {setup: search(setup) for setup in setups if setup != "compiled"}
    if "compiled" in setups:
        start = batches.get("channels-last") or search("channels-last")
        batches["compiled"] = search("compiled", start)
    return batches


def race(case: Case, names: list[str], rounds: int, gpu: bool) -> list[Contender]:
    """Race one case.

    Args:
        case: The work.
        names: The contenders, from `OURS` and `PEERS`.
        rounds: How many timed turns each one gets.
        gpu: Whether they must all compute on a GPU, or else all on the CPU.

    Returns:
        The contenders, with their speeds and memory, in the order of `names`.
    """
    batches = choose_batches(case, [name for name in names if name in PEERS])
    with tempfile.TemporaryDirectory() as folder:
        flags = case.write_training_data(Path(folder)) if case.work == "train" else []
        contenders = []
        for name in names:
            if name in OURS:
                cache = tempfile.mkdtemp(dir=folder)
                contender = Contender(f"ours {name}", "ours.race", case, name, flags, cache)
            else:
                label = f"PyTorch {name}" + f", batch {batches[name]}" * (case.work == "predict")
                contender = Contender(label, "peer.race", case, name, batches[name])
            if contender.device.is_gpu != gpu:
                raise SystemExit(f"{contender.label} is not on the {'GPU' if gpu else 'CPU'}")
            contenders.append(contender)
        for name, contender in zip(names, contenders, strict=True):
            contender.weigh()  # This also warms it up.
            if name in PEERS:
                contender.give("keep memory")
                contender.take_turn()
        for number in range(rounds):
            for contender in contenders[:: -1 if number % 2 else 1]:
                contender.speeds.append(contender.take_turn())
        for contender in contenders:
            contender.give("stop")
        for process in multiprocessing.active_children():
            process.join()
    return contenders


def format_row(contender: Contender, ours: Contender, peak_speed: float) -> list[str]:
    """Return the cells of `contender`'s row, all but the case's name.

    Args:
        contender: Whose row it is.
        ours: The contender that the others are compared with.
        peak_speed: The examples a second that the speed of a matrix product would allow.
    """
    speed = statistics.median(contender.speeds)
    ratios = [a / b for a, b in zip(ours.speeds, contender.speeds, strict=True)]
    versus = [f"{statistics.median(ratios):.2f}x", f"{min(ratios):.2f}-{max(ratios):.2f}"]
    return [
        *(contender.label, f"{speed:,.1f}"),
        *(["", ""] if contender is ours else versus),
        f"{speed / peak_speed:.0%}",
        *(f"{contender.working_bytes / 1e6:,.0f}", f"{contender.peak_bytes / 1e6:,.0f}"),
        f"{contender.first_result_seconds:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--against", nargs="+", choices=(*PEERS, "standard"))
    parser.add_argument("--require-gpu", action="store_true", help="fail on a machine without one")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    # Both sides get the same one device. Left alone, JAX would take every GPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    import torch

    from benchmarks.peer import measure_matrix_speed

    gpu = torch.cuda.is_available()
    if arguments.require_gpu and not gpu:
        raise SystemExit("PyTorch finds no GPU")
    os.environ["JAX_PLATFORMS"] = "cuda,cpu" if gpu else "cpu"
    # On a CPU, tf32 is the same as float32.
    on_cpu = [label for label, case in CASES.items() if case.precision != "tf32"]
    labels = arguments.cases or (ACCELERATOR_CASES if gpu else on_cpu)
    precisions = dict.fromkeys(CASES[label].precision for label in labels)
    peaks = {precision: measure_matrix_speed(precision) for precision in precisions}
    hardware = torch.cuda.get_device_name() if gpu else f"{torch.get_num_threads()} CPU threads"
    yardsticks = ", ".join(f"{peak / 1e9:,.0f} for {name}" for name, peak in peaks.items())
    print(f"{hardware}, PyTorch {torch.__version__}, GFLOP/s of `a @ a`: {yardsticks}\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    try:
        for label in labels:
            case = CASES[label]
            names = ["fast", *(arguments.against or case.against)]
            contenders = race(case, names, arguments.rounds, gpu)
            for contender in contenders:
                cells = format_row(
                    contender, contenders[0], peaks[case.precision] / _count_flops(case)
                )
                print(f"| {' | '.join([label, *cells])} |", flush=True)
    finally:  # After one contender has failed, the others would wait for their turn for ever.
        for process in multiprocessing.active_children():
            process.kill()


def _count_flops(case: Case) -> int:
    """Count the work for one example. The backward pass takes twice that of the forward pass."""
    from densenet_jax.nn.outline import outline

    forward = sum(stage.flops for stage in outline(case.architecture, case.shape, CLASSES))
    return 3 * forward if case.work == "train" else forward


def _enter(function: str, *arguments: object) -> None:
    """Import `function` only in its own process, which so loads only its own side's libraries."""
    module, name = function.split(".")
    getattr(import_module(f"benchmarks.{module}"), name)(*arguments)


if __name__ == "__main__":
    main()
