"""The `densenet-jax` command. JAX is imported only once a command runs, so `--help` is instant."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from densenet_jax.cli import evaluate, export, plot, predict, reproduce, summary, train
from densenet_jax.errors import UserError
from densenet_jax.reports.text import printable

COMMANDS = (train, evaluate, predict, plot, summary, export, reproduce)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see {self.prog} --help)")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="densenet-jax", description="DenseNets and Wide ResNets on JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Python's own handler would wait for the compiler. Training sets one that saves first.
    usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        parsed = build_parser().parse_args(arguments)
        parsed.run(parsed)
        sys.stdout.flush()
    except UserError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:  # `./train_test.py` outside its virtual environment.
        print(
            f"error: {sys.executable} lacks {error.name}: activate the environment that "
            "densenet-jax is installed in, or run `pip install .` in its folder",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt as interrupt:
        with suppress(OSError):  # The terminal may be gone.
            print(printable(str(interrupt)), file=sys.stderr)
        status: int = 128 + getattr(interrupt, "signal_number", signal.SIGINT)
        if arguments is None:  # The process is ours. Python's exit would crash a running compiler.
            os._exit(status)
        return status
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        signal.signal(signal.SIGINT, usual)
    return 0
