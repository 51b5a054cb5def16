"""`child.py SIGNAL MOMENT ARGUMENTS...` is the command line, with a signal sent at one moment.

MOMENT is an activity such as "validating", "write N" for the Nth file that is about to be renamed,
"compiling" for the middle of a long compilation in the first validation, "collecting" for a
garbage collection just before the first step is compiled, or "starting" for before `fit`.
`child.py hosts PORT INDEX DATA` takes one of two hosts through several runs, printing their ends.
"""

import gc
import itertools
import os
import signal
import sys
import threading
import time
from functools import partial
from pathlib import Path

import jax
from jax._src.lib import _jax

import densenet_jax as dn
from densenet_jax.cli import train
from densenet_jax.cli.main import main
from densenet_jax.cli.narrator import Narrator
from densenet_jax.runtime import compile_cache, inference
from densenet_jax.training import batches
from tests.training.runs import Listener, fit


def command_line(name, moment, *arguments):
    send = partial(os.kill, os.getpid(), signal.Signals[name])
    writes, fsync = itertools.count(1), os.fsync

    def progress(_, activity, *counts):
        if activity == moment:
            send()

    def cut_short(descriptor):
        if moment == f"write {next(writes)}":
            os.ftruncate(descriptor, 1000)
            send()
        fsync(descriptor)

    def slow(x):
        for step in range(60):
            x = jax.numpy.sin(x @ x + step).T[::-1] + x.sum(0)
        return x

    def compile_slowly(*_):
        compile_cache.disable()
        lowered = jax.jit(slow).lower(jax.ShapeDtypeStruct((8, 8), "float32"))
        threading.Timer(0.05, send).start()
        lowered.compile()
        print("the compilation was waited for", flush=True)

    def note(_, text):
        gc.callbacks.append(lambda *_: (gc.callbacks.pop(), send(), time.sleep(0.01)))
        gc.collect()
        threading.Event().wait()  # Only a signal that is delivered again can end this.

    if moment == "collecting":
        Narrator.note = note
    if moment == "starting":
        train.run = lambda _: (send(), time.sleep(1))
    Narrator.progress, os.fsync = progress, cut_short
    if moment == "compiling":
        inference.Runner.__call__ = compile_slowly
    sys.argv[1:] = arguments
    sys.exit(main())


def one_host(port, index, data):
    second = index == "1"
    dn.join_hosts(f"127.0.0.1:{port}", 2, int(index), devices=1)
    terminate = Listener("validating", partial(signal.raise_signal, signal.SIGTERM))
    for changes in (
        {"data": "absent.npz"} if second else {},
        {"seed": int(index)},
        {"epochs": 4},
        {"observer": terminate} if second else {},
        {},
    ):
        try:
            run = fit(Path(), **{"data": data, "devices": 1, **changes})
            print("ended: test loss", run.test["loss"])
        except (dn.UserError, KeyboardInterrupt) as error:
            print("ended:", error)


if __name__ == "__main__":
    if not os.environ["STARTED_BY_SHELL"]:  # Tests that run in the background inherit it ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    batches.DISPATCH_SECONDS = batches.LONGEST_DISPATCH_SECONDS = 0
    # Gloo would listen at whatever address the machine's name has.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    one_host(*sys.argv[2:]) if sys.argv[1] == "hosts" else command_line(*sys.argv[1:])
