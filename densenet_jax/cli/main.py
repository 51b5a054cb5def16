"""The `densenet-jax` command. JAX is imported only once a command runs, so `--help` is instant."""

import argparse
import re
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from densenet_jax.cli.streams import forgive_streams
from densenet_jax.cli.terminal import note
from densenet_jax.errors import UserError
from densenet_jax.runtime.signals import exit_at_once, exit_on_signals

# The modules of this folder. They are imported only once `main` has set the signals' handlers.
COMMANDS = ("train", "evaluate", "predict", "plot", "summary", "export", "reproduce")
LAST_NOTE_SECONDS = 2
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")  # XLA has no class for this error.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see {self.prog} --help)")


def build_parser() -> argparse.ArgumentParser:
    """Gather the flags of all commands.

    Returns:
        A parser whose result holds the chosen command's function as `run`.
    """
    parser = _Parser(prog="densenet-jax", description="DenseNets and Wide ResNets on JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"densenet_jax.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        arguments: The words after the program's name. None takes the process's own, and then a
            signal ends the process.

    Returns:
        The exit status: 0 for success, 1 if results could not be printed, 2 for a user's mistake,
        and 128 + its number for a signal.
    """
    if arguments is None:
        exit_on_signals()  # Training takes them over, to save first.
    with forgive_streams() as results:
        try:
            status = _run_command(arguments)
        except KeyboardInterrupt as interrupt:
            signal_number: int = getattr(interrupt, "signal_number", signal.SIGINT)
            if arguments is None:  # Writing the note would wait for ever on a full pipe.
                threading.Timer(LAST_NOTE_SECONDS, exit_at_once, [signal_number, None]).start()
            note(str(interrupt))
            if arguments is None:
                exit_at_once(signal_number, None)
            return 128 + signal_number
        results.flush()
        if results.error and not status:
            if not isinstance(results.error, BrokenPipeError):  # Or else `head` has seen enough.
                note(f"error: cannot print the results: {results.error.strerror}")
            return 1
    return status


def _run_command(arguments: Sequence[str] | None) -> int:
    """Run the command, and turn each error that the user can mend into one line."""
    try:
        parsed = build_parser().parse_args(arguments)
        parsed.run(parsed)
    except UserError as error:
        return _refuse(str(error))
    except ModuleNotFoundError as error:  # A checkout runs without its libraries being installed.
        return _refuse(
            f"{sys.executable} lacks {error.name}: activate the environment that "
            "densenet-jax is installed in, or run `pip install .` in its folder"
        )
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        return _refuse(
            f"out of memory ({cause:.200}): use a smaller batch, input or model, or fewer "
            "examples, or stop other programs"
        )
    return 0


def _refuse(message: str) -> int:
    note(f"error: {message}")
    return 2
