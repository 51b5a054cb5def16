"""Preparing the kit, on a machine with a network: wheels, and CIFAR-10 in parts."""

import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

from benchmarks.offline import MIB, ROOT, SetupError
from benchmarks.offline.cifar import pack_parts

# The dependencies of the three stages that images for deep learning tend to lack.
WHEELS = ("msgspec", "platformdirs")
# One finished DenseNet-40 and the checkpoint of another take 12 MiB, and the logs take little.
STATE_BYTES = 13 * MIB
SPARE_BYTES = 2 * MIB  # For the tree to grow in.


def download_wheels(names: Sequence[str], python: str, machine: str, folder: Path) -> None:
    """Download wheels for another Linux machine, without their own dependencies.

    Args:
        names: Requirements as pip takes them. A bare name gets the bounds in pyproject.toml.
        python: That machine's version of Python, such as "3.12".
        machine: Its processor, as `uname -m` prints it.
        folder: Where the wheels go. They replace any earlier ones.
    """
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    bounds = {requirement.partition(">")[0]: requirement for requirement in declared}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = [
        *(sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"),
        *(f"--python-version={python}", "--implementation=cp", f"--dest={folder}"),
        *(f"--platform=manylinux{glibc}_{machine}" for glibc in ("_2_28", "_2_17", "2014")),
        *(bounds.get(name, name) for name in names),
    ]
    if names and subprocess.run(command, check=False).returncode:
        raise SetupError(f"pip could not download {', '.join(names)} for Python {python}")


def pack_cifar(source: Path, kit: Path, carry_bytes: int) -> list[str]:
    """Cut CIFAR-10 into parts, each of which fits into one job beside the working tree.

    Args:
        source: A folder that holds CIFAR-10, or its sheets.
        kit: The kit's folder, which already holds the wheels.
        carry_bytes: The most that a job can carry, the working tree included.

    Returns:
        Lines that say what each job of the `run` stage must carry on a fresh machine.
    """
    tree, base = _measure_tree(), _measure_folder(kit / "base" / "wheels") + STATE_BYTES
    *first, last = pack_parts(source, kit, carry_bytes - tree - SPARE_BYTES)
    if tree + _measure_folder(last) + base <= carry_bytes:
        final = f"{kit / 'base'} and {last}", tree + base + _measure_folder(last)
    else:
        first, final = [*first, last], (f"{kit / 'base'}", tree + base)
    return [
        *(f"`receive`: carry {p} ({(tree + _measure_folder(p)) / MIB:.0f} MiB)" for p in first),
        f"`run`: carry {final[0]} (up to {final[1] / MIB:.0f} MiB, with a checkpoint)",
    ]


def _measure_folder(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def _measure_tree() -> int:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if listing.returncode:
        raise SetupError(f"{ROOT} is not a git clone, so its size is unknown: pack in a clone")
    paths = [ROOT / name for name in listing.stdout.split("\0")]
    return sum(path.stat().st_size for path in paths if path.is_file())
