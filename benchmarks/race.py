"""Race densenet-jax against PyTorch on Linux: python -m benchmarks.race [CASE ...]

Each contender is a process of its own. They take turns, and only one works at a time.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.cases import ACCELERATOR_CASES, CASES, CLASSES, Case
from benchmarks.turns import Turn

OURS = ("fast", "standard")
PEERS = ("eager", "channels-last", "compiled")
COLUMNS = (
    *("Case", "Contender", "Examples/s", "Ours is faster by", "Range of that", "Of `a @ a`"),
    *("Working MB", "Process MB", "First result, s"),
)


@dataclass
class Contender:
    name: str
    connection: Connection
    first_result: float  # Seconds from starting the process.
    speeds: list[float] = field(default_factory=list)

    def take_turn(self, order: str = "go") -> Turn:
        self.connection.send(order)
        turn: Turn = self.connection.recv()
        return turn


def start(name: str, case: Case, folder: Path) -> Contender:
    extra: list[Any] = []
    if name in OURS:
        arguments = case.train_arguments(folder) if case.work == "train" else []
        extra = [arguments, tempfile.mkdtemp(dir=folder)]
    ours, theirs = multiprocessing.Pipe()
    module, began = "ours" if name in OURS else "peer", time.monotonic()
    context = multiprocessing.get_context("spawn")
    context.Process(target=_enter, args=(module, theirs, case, name, *extra)).start()
    theirs.close()
    ours.recv()
    return Contender(name, ours, time.monotonic() - began)


def race(label: str, names: list[str], rounds: int, peak: float) -> list[list[str]]:
    from densenet_jax.nn.outline import outline

    case = CASES[label]
    flops = sum(stage.flops for stage in outline(case.architecture, case.shape, CLASSES))
    flops *= 3 if case.work == "train" else 1
    with tempfile.TemporaryDirectory() as folder:
        contenders = [start(name, case, Path(folder)) for name in names]
        weighed = [contender.take_turn("weigh") for contender in contenders]  # It warms up, too.
        for contender in contenders:
            if contender.name in PEERS:
                contender.take_turn("hoard")
        for number in range(rounds):
            for contender in contenders[:: -1 if number % 2 else 1]:
                turn = contender.take_turn()
                contender.speeds.append(turn.examples / turn.seconds)
        for contender in contenders:
            contender.connection.send("stop")
        for process in multiprocessing.active_children():
            process.join()
    rows = []
    for contender, turn in zip(contenders, weighed, strict=True):
        speed = statistics.median(contender.speeds)
        ratios = [a / b for a, b in zip(contenders[0].speeds, contender.speeds, strict=True)]
        versus = [f"{statistics.median(ratios):.2f}x", f"{min(ratios):.2f}-{max(ratios):.2f}"]
        rows.append(
            [
                *(label, f"{'ours' if contender.name in OURS else 'PyTorch'} {contender.name}"),
                f"{speed:,.1f}",
                *(["", ""] if contender is contenders[0] else versus),
                f"{speed * flops / peak:.0%}",
                *(f"{turn.working_bytes / 1e6:,.0f}", f"{turn.peak_bytes / 1e6:,.0f}"),
                f"{contender.first_result:.0f}",
            ]
        )
    return rows


def main() -> None:
    import torch

    from benchmarks.peer import matrix_peak

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--against", nargs="+", choices=(*PEERS, "standard"))
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    # Both sides get the same one device. JAX would take every GPU, or fall back to the CPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    gpu, peak = torch.cuda.is_available(), matrix_peak()
    os.environ["JAX_PLATFORMS"] = "cuda,cpu" if gpu else "cpu"
    hardware = torch.cuda.get_device_name() if gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, PyTorch {torch.__version__}, `a @ a` at {peak / 1e9:,.0f} GFLOP/s\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    try:
        for label in arguments.cases or (ACCELERATOR_CASES if gpu else CASES):
            against = arguments.against or CASES[label].against
            for row in race(label, ["fast", *against], arguments.rounds, peak):
                print(f"| {' | '.join(row)} |", flush=True)
    finally:  # After one contender has failed, the others would wait for their turn for ever.
        for process in multiprocessing.active_children():
            process.kill()


def _enter(module: str, *arguments: Any) -> None:
    """A process imports only its own side's libraries."""
    import_module(f"benchmarks.{module}").race(*arguments)


if __name__ == "__main__":
    main()
