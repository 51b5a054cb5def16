"""Compare the estimate of memory with measured peaks: python -m benchmarks.memory [CASE ...]

Each case trains for one epoch on random data through the command line, tests, and saves its model.
It runs twice on two CPU devices: first with nothing compiled, and then with the compile cache that
the first run left. A peak is the largest resident size of the whole process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import densenet_jax as dn
from densenet_jax.nn.computing import Formulation
from densenet_jax.nn.outline import outline
from densenet_jax.runtime.memory import host_memory, training_memory
from densenet_jax.text import shape_text

DEVICES = 2
CLASSES = 2


class MemoryCase(NamedTuple):
    """A run whose training and test splits each hold two batches."""

    shape: tuple[int, ...]  # Of one example. One axis alone means the columns of a table.
    batch: int
    flags: str = ""  # Without any, `train` chooses the model from the data.
    formulation: Formulation = "fast"
    features: bool = False  # Whether each column has its own scale, as separate features have.


class Peaks(NamedTuple):
    """The bytes that a case was estimated to need, and those that it took."""

    estimate: int
    first: int  # With nothing compiled.
    again: int


# Nearly all of this run's memory is Python, the libraries and JAX's runtime.
SMALLEST = MemoryCase((8, 8, 1), 2, "--blocks 1")
CASES = {
    "volumes": MemoryCase((96, 96, 96, 1), 2),
    "table": MemoryCase((60_000,), 16, features=True),
    "table-of-signals": MemoryCase((60_000,), 16),
    "signals": MemoryCase((500_000, 1), 8),
    "signals-small-stem": MemoryCase((500_000, 1), 2, "--stem small --blocks 3,3"),
    "pictures": MemoryCase((1024, 1024, 3), 4),
    "pictures-l40": MemoryCase((32, 32, 3), 256, "--model densenet"),
    "pictures-wrn": MemoryCase((32, 32, 3), 128, "--model wrn-16-8"),
    "volumes-small-stem": MemoryCase((64, 64, 64, 1), 2, "--model densenet --blocks 4,4"),
    "volumes-wrn": MemoryCase((64, 64, 64, 1), 2, "--model wrn-10-2"),
    "pictures-standard": MemoryCase((256, 256, 3), 8, formulation="standard"),
}


def measure(case: MemoryCase) -> Peaks:
    """Run a case twice, in a temporary folder.

    Args:
        case: The run.

    Returns:
        The estimate for all devices and the host together, and the two measured peaks.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        first, again = (measure_peak(case, folder) for _ in range(2))
        model = dn.load(folder / "model.npz")
    stages = outline(model.architecture, model.weights.data.format.shape, CLASSES)
    on_each = training_memory(model.architecture, stages, case.batch // DEVICES, case.formulation)
    on_host = host_memory(model.architecture, stages, case.batch)
    return Peaks(DEVICES * on_each + on_host, first, again)


def measure_peak(case: MemoryCase, folder: Path) -> int:
    """Run a case once, in a process of its own.

    Args:
        case: The run.
        folder: Where to keep its data, its compile cache and its model.

    Returns:
        The process's largest resident size, in bytes.
    """
    command = [sys.executable, "-m", "densenet_jax", "train", *_write_data(case, folder)]
    command += [f"--batch-size={case.batch}", f"--formulation={case.formulation}", "--epochs=1"]
    command += [f"--save-weights={folder / 'model.npz'}", "--restart", *case.flags.split()]
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(DEVICES),
        "JAX_COMPILATION_CACHE_DIR": str(folder / "compiled"),
    }
    # Linux starts a child's peak at its parent's. So a small process of our own starts the command.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    ended = subprocess.run(
        [sys.executable, "-c", launcher, *command], env=environment, capture_output=True, text=True
    )
    if ended.returncode:
        raise RuntimeError(f"the run failed:\n{ended.stderr}")
    return int(ended.stdout) * (1 if sys.platform == "darwin" else 1024)


def _write_data(case: MemoryCase, folder: Path) -> list[str]:
    """Write the case's random examples, and return the flags that name them."""
    rng, count = np.random.default_rng(0), 2 * case.batch
    labels = np.arange(count) % CLASSES
    train, test = rng.standard_normal((2, count, *case.shape), np.float32)
    if case.features:
        scales = 10 ** rng.uniform(-2, 2, case.shape)
        train, test = train * scales, test * scales
    if len(case.shape) > 1:
        np.savez(folder / "data.npz", x_train=train, y_train=labels, x_test=test, y_test=labels)
        return [f"--dataset={folder / 'data.npz'}"]
    header = ",".join([*(f"x{number}" for number in range(case.shape[0])), "label"])
    for name, rows in ("train.csv", train), ("test.csv", test):
        cells = np.column_stack([rows, labels])
        np.savetxt(folder / name, cells, "%.3g", ",", header=header, comments="")
    return [f"--dataset={folder / 'train.csv'}", f"--test-dataset={folder / 'test.csv'}"]


def main() -> None:
    """Print a Markdown table of the chosen cases, in MB."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    smallest = measure(SMALLEST)
    print(
        f"The smallest run: {smallest.first / 1e6:,.0f} MB, and {smallest.again / 1e6:,.0f} again\n"
    )
    print("| Case | Example | Batch | First peak | Peak again | Growth | Estimate |")
    print("|---|---|---|---|---|---|---|")
    for name in names:
        case = CASES[name]
        estimate, first, again = measure(case)
        sizes = (f"{size / 1e6:,.0f}" for size in (first, again, again - smallest.again, estimate))
        cells = (f"`{name}`", shape_text(case.shape), str(case.batch), *sizes)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
