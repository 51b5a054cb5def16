"""Checks, races and long runs on a GPU machine that is offline and allows only short jobs.

`pack` and `collect` run at home, and the other commands on that machine. The exit status is 0
when all is done, 3 when another job is needed, 1 after a failure, and 2 when something is missing.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.offline import MIB, ROOT, SetupError, cifar, packing, stages, state
from benchmarks.offline.job import RESERVED_SECONDS, Outcome

STAGES = {
    "check": "run the tests that compare the networks with their oracles",
    "race": "race against PyTorch, case by case",
    "run": "train the papers' rows",
}
ENDINGS = {
    Outcome.DONE: "All done.",
    Outcome.FAILED: "A step failed. The next job will try it again.",
    Outcome.UNFINISHED: "More is left to do. Collect this job's files, and repeat the command.",
}


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of `benchmarks/gpu.sh`."""
    parser = argparse.ArgumentParser(prog="benchmarks/gpu.sh", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, purpose: str, on_machine: bool) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose)
        add = command.add_argument
        add("--kit", type=_resolve, default=ROOT / "gpu-kit", help="default: gpu-kit in the clone")
        if on_machine:
            store = "~/.cache/densenet-jax-offline"
            add("--store", type=_resolve, default=store, help=f"outlasts a job (default: {store})")
        return command

    add = add_command("pack", "prepare the wheels and the data", False).add_argument
    add("--cifar", type=_resolve, metavar="DIR", help="holds CIFAR-10, which only `run` needs")
    add("--wheels", nargs="*", default=packing.WHEELS, metavar="NAME", help="default: %(default)s")
    add("--python", default="3.12", help="the machine's version (default: %(default)s)")
    add("--machine", default="x86_64", help="the machine's processor (default: %(default)s)")
    add("--carry-mib", type=int, default=64, help="a job's limit (default: %(default)s)")

    add = add_command("collect", "take in the files that a job sent back", False).add_argument
    add("returned", type=_resolve, metavar="DIR", help="holds those files")

    add_command("receive", "keep the parts of CIFAR-10 that this job carries", True)

    for name, purpose in (STAGES | {"all": "check, race and run, in that order"}).items():
        add = add_command(name, purpose, True).add_argument
        add("--out", type=_resolve, required=True, metavar="DIR", help="whose files come back")
        add("--seconds", type=float, default=600, help="the job's time limit (default: 600)")
        add("--rehearse", action="store_true", help="run on the CPU")
        add("--again", action="store_true", help="repeat the checks or races that are done")
        add("--tests", default="tests/oracles", help="pytest's arguments (default: %(default)s)")
        add("--cases", nargs="+", metavar="CASE", help="to race (default: those for a GPU)")
        add("--race-options", default="", help="further arguments of benchmarks.race")
        rows = "L40-k12-C10+ L40-k12-C10"
        add("--reproduce", default=rows, help=f"that command's arguments (default: {rows})")
    return parser


def run_command(options: argparse.Namespace) -> Outcome:
    """Carry out the parsed command line `options`, and return how it ended."""
    if options.command == "pack":
        wheels = options.kit / "base" / "wheels"
        packing.download_wheels(options.wheels, options.python, options.machine, wheels)
        print(f"`check` and `race`: carry {options.kit / 'base'}")
        if options.cifar:
            jobs = packing.pack_cifar(options.cifar, options.kit, options.carry_mib * MIB)
            print("On a fresh machine, `run` takes these jobs. The sizes include the tree.")
            print(*jobs, sep="\n")
    elif options.command == "collect":
        state.collect_state(options.returned, options.kit / "base" / "state")
        print((options.kit / "base" / "state" / state.REPORT).read_text())
    elif options.command == "receive":
        missing = cifar.receive_parts(options.kit, options.store / "sheets")
        print(f"Still to come: {' and '.join(missing)}." if missing else "CIFAR-10 is complete.")
    else:
        if options.seconds <= RESERVED_SECONDS:
            raise SetupError(f"a job keeps {RESERVED_SECONDS} s for saving: give more --seconds")
        outcome = stages.work(options, [*STAGES] if options.command == "all" else [options.command])
        print(ENDINGS[outcome])
        return outcome
    return Outcome.DONE


def _resolve(path: str) -> Path:
    return Path(path).expanduser().resolve()


if __name__ == "__main__":
    try:
        sys.exit(run_command(build_parser().parse_args()))
    except SetupError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
