"""Two real processes on loopback. JAX's detection of clusters is only ever mocked."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
from jax.experimental import multihost_utils

import densenet_jax as dn
from densenet_jax.cli.main import main
from densenet_jax.runtime import compile_cache, hosts
from tests.training.runs import CHECKPOINT, FLAGS, assert_same_results, finish, names, start


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_hosts_survive_a_kill_and_match_one_process(tmp_path, data, unbroken, monkeypatch):
    monkeypatch.delenv(hosts.BIND_VARIABLE, raising=False)
    folders = [tmp_path / "first", tmp_path / "second"]  # The hosts share no disk.
    for folder in folders:
        folder.mkdir()
    flags = [*FLAGS, f"--dataset={data}", "--devices=1", "--hosts=2"]
    flags.append(f"--coordinator=127.0.0.1:{free_port()}")
    leader = start(folders[0], "SIGKILL", "epoch 2/3", *flags, "--host-index=0")
    other = start(folders[1], "SIGKILL", "never", *flags, "--host-index=1")
    (status, printed, noted), (other_status, other_printed, _) = finish(leader), finish(other)
    assert status == -signal.SIGKILL, noted
    assert other_status != 0
    assert "on 2 hosts" in printed
    assert "training loss" in printed
    assert "training loss" not in other_printed
    assert CHECKPOINT in names(folders[0])

    port = free_port()
    processes = [start(folder, "hosts", port, i, data) for i, folder in enumerate(folders)]
    ends = []
    for status, printed, noted in [finish(process) for process in processes]:
        assert status == 0, noted
        ends.append([line for line in printed.splitlines() if line.startswith("ended:")])
    (waited, *rest), (missed, *other_rest) = ends
    assert "host 1 cannot start" in waited
    assert "absent.npz" in missed
    assert rest == other_rest
    expected = ["settings or data differ", "epochs 3, not 4", "after step 6: saved", "test loss"]
    for line, words in zip(rest, expected, strict=True):
        assert words in line
    assert_same_results(folders[0], unbroken, 1e-4)
    assert names(folders[1]) == []


def test_hosts_wait_for_one_that_compiles_slowly(tmp_path, monkeypatch):
    monkeypatch.delenv(hosts.BIND_VARIABLE, raising=False)
    command = [sys.executable, Path(__file__).with_name("slow_host.py"), str(free_port())]
    settings = {
        "env": os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(Path(__file__).parents[2])},
        "cwd": tmp_path,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    processes, losses = [subprocess.Popen([*command, i], **settings) for i in "01"], set()
    for status, printed, noted in [finish(process) for process in processes]:
        assert status == 0, noted
        report = dict(re.findall(r"^(\w+): (.*)", printed, re.MULTILINE))
        assert report["received"] == "sent"
        # Only a new connection can time out, and no program has to open one.
        assert report["joined"] == report["exchanged"] != report["compiled"] == report["trained"]
        losses.add(report["loss"])
    assert len(losses) == 1


@pytest.fixture
def joined(monkeypatch):
    """The arguments of each call of `jax.distributed.initialize`, which does nothing."""
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))
    monkeypatch.delenv(hosts.BIND_VARIABLE, raising=False)
    return calls


def test_a_cluster_is_detected_only_when_asked_for(joined, tmp_path, data, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = [*FLAGS, f"--dataset={data}", "--devices=2"]
    assert (main(flags), joined) == (0, [])
    assert (main([*flags, "--distributed"]), joined) == (0, [((), {})])


@pytest.mark.usefixtures("joined")
def test_gpu_hosts_give_up_the_cache_before_their_first_exchange(monkeypatch):
    events = []
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(compile_cache, "disable", lambda: events.append("disable"))
    monkeypatch.setattr(multihost_utils, "process_allgather", lambda _: events.append("exchange"))
    dn.join_hosts()
    assert events == ["disable", "exchange"]


def test_no_cluster_is_a_plain_error(monkeypatch):
    def find_none():
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", find_none)
    with pytest.raises(dn.UserError, match=r"found no cluster.*--coordinator"):
        dn.join_hosts()


def test_the_coordinator_listens_only_where_it_is_told_to(joined, monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    dn.join_hosts(address, 2, 0)
    monkeypatch.setenv(hosts.BIND_VARIABLE, "127.0.0.1:1")
    dn.join_hosts(address, 2, 0)
    assert [named["coordinator_bind_address"] for _, named in joined] == [address, "127.0.0.1:1"]
    assert {named["cluster_detection_method"] for _, named in joined} == {"deactivate"}


def test_mistakes_are_refused_before_joining(joined, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for cause, arguments in [
            ("give all three", ("127.0.0.1:1", 2)),
            ("index must be 0 to 1", ("127.0.0.1:1", 2, 2)),
            ("hosts must be", ("127.0.0.1:1", 0, 0)),
            ("ADDRESS:PORT", ("127.0.0.1", 2, 0)),
            ("ADDRESS:PORT", ("127.0.0.1:70000", 2, 0)),
            ("cannot listen", (f"127.0.0.1:{taken.getsockname()[1]}", 2, 0)),
        ]:
            with pytest.raises(dn.UserError, match=cause):
                dn.join_hosts(*arguments)
    # Debian gives a machine's own name a loopback address.
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET, ("127.0.0.1", 0))]
    )
    with pytest.raises(dn.UserError, match="no other host can reach"):
        dn.join_hosts(f"node0:{free_port()}", 2, 0)
    assert joined == []


@pytest.mark.usefixtures("joined")
def test_hosts_with_unequal_devices_are_refused(monkeypatch):
    monkeypatch.setattr(
        jax, "devices", lambda: [SimpleNamespace(process_index=i) for i in (0, 0, 1)]
    )
    with pytest.raises(dn.UserError, match=r"1 to 2 devices.*--devices 1"):
        dn.join_hosts()
