"""`slow_host.py PORT INDEX` trains as one of two hosts, each of which has two devices.

Host 1 takes longer to compile the training step than Gloo waits for a connection. Both hosts print
how many connections they have at each stage, and then the loss.
"""

import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax._src.lib import _jax

import densenet_jax as dn
from densenet_jax.runtime import hosts

GLOO_WAITS_SECONDS = 30


def report_connections(stage):
    # The system's table of connections would miss some while other processes change it.
    print(f"{stage}:", sum(path.is_socket() for path in Path("/dev/fd").iterdir()))


def main(port, index):
    def after_compiling(event, _seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration") and "run_steps" in fun_name:
            report_connections("compiled")
            time.sleep(index * (GLOO_WAITS_SECONDS + 5))

    dn.join_hosts(f"127.0.0.1:{port}", 2, index, devices=2)
    report_connections("joined")
    hosts.gather([index])
    print("received:", *hosts.on_leader(lambda: {"sent": np.arange(3)}))
    report_connections("exchanged")

    jax.monitoring.register_event_duration_secs_listener(after_compiling)
    x = np.random.default_rng(0).standard_normal((16, 8, 1), np.float32)
    y = np.arange(16) % 2
    design = dn.architecture(blocks=(1,), growth_rate=2, stem_channels=2)
    # This recipe ends by measuring the running statistics, in a second program on all devices.
    run = dn.fit(design, (x, y), recipe="quick", epochs=1, batch_size=8)
    report_connections("trained")
    print("loss:", run.history.errors[-1, 0])


if __name__ == "__main__":
    # Gloo would listen at whatever address the machine's name has.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    main(*map(int, sys.argv[1:]))
