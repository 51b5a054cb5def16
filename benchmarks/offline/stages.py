"""The work of a job. Each stage goes on from wherever the state says that it stopped."""

import argparse
import os
import shlex
import shutil
import signal
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.offline import ROOT, SetupError, cifar
from benchmarks.offline.job import RESERVED_SECONDS, Job, Outcome, combine
from benchmarks.offline.state import JOURNAL, REPORT, begin_job, send_state

PASSED = "passed.txt"
MOST_TEST_PROCESSES = 6  # Tests mostly wait for the compiler, so several can share one GPU.
# The project's own options need xdist and turn warnings into errors. Here the plugins and the
# libraries' versions are not ours to choose, so neither is used.
PYTEST = (
    *("-m", "pytest", "-q", "-rsfE", "--tb=short", "--import-mode=importlib"),
    *("-o", "addopts=", "-o", "filterwarnings=", "--disable-warnings"),
    *("-p", "no:cacheprovider", "-p", "benchmarks.offline.ledger"),
)


def work(options: argparse.Namespace, stages: list[str]) -> Outcome:
    """Run `stages` in order, until one of them fails or the time is up.

    Args:
        options: The parsed command line.
        stages: Some of "check", "race" and "run".

    Returns:
        The outcome of the last stage that was begun.
    """
    state = options.store / "state"
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(options.seconds, state, _prepare_environment(options, scratch))
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: setattr(job, "stopped", True))
        cifar.receive_parts(options.kit, options.store / "sheets")
        begin_job(state, options.kit / "base" / "state", options.rehearse)
        if options.again:
            _forget(state, stages)
        try:
            outcome = _probe(job, options, ["jax"] if stages == ["run"] else ["jax", "torch"])
            for stage in stages:
                if outcome == Outcome.DONE:
                    outcome = {"check": _check, "race": _race, "run": _run}[stage](job, options)
                    _send(job, options)
        finally:
            _send(job, options)
    return outcome


def _prepare_environment(options: argparse.Namespace, scratch: str) -> dict[str, str]:
    """Unpack the carried wheels, and return the environment variables for the job's programs."""
    site = options.store / "site"
    if wheels := [*options.kit.glob("base/wheels/*.whl")]:
        shutil.rmtree(site, ignore_errors=True)
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    sys.path.insert(0, str(site))
    caches = {
        "JAX_COMPILATION_CACHE_DIR": str(options.store / "jax"),
        "TORCHINDUCTOR_CACHE_DIR": str(options.store / "inductor"),
    }
    settings = {
        "PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", str(ROOT))]),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
        "TMPDIR": scratch,  # A program that is stopped cannot clear up after itself.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Several processes share the GPU.
        # When it is named, a CUDA that fails to start is an error, in every process.
        "JAX_PLATFORMS": "cpu" if options.rehearse else "cuda,cpu",
    }
    return caches | dict(os.environ) | settings


def _forget(state: Path, stages: list[str]) -> None:
    if "check" in stages:
        (state / PASSED).unlink(missing_ok=True)
    for marker in state.glob("done/*"):
        if marker.name.partition("-")[0] in {"check", "race"} & {*stages}:
            marker.unlink()


def _probe(job: Job, options: argparse.Namespace, libraries: list[str]) -> Outcome:
    flags = ["--rehearse"] if options.rehearse else []
    return job.run_python(
        {f"probe-{name}": ["-m", "benchmarks.offline.probe", name, *flags] for name in libraries}
    )


def _check(job: Job, options: argparse.Namespace) -> Outcome:
    if _is_done(job, "check", options.tests):
        return Outcome.DONE
    (ledger := job.state / PASSED).touch()
    shards = min(MOST_TEST_PROCESSES, max(1, len(os.sched_getaffinity(0)) // 2))
    common = [*PYTEST, f"--ledger={ledger}", f"--shards={shards}", *shlex.split(options.tests)]
    outcome = job.run_python({f"check-{n}": [*common, f"--shard={n}"] for n in range(shards)})
    return _record(job, "check", options.tests, outcome)


def _race(job: Job, options: argparse.Namespace) -> Outcome:
    from benchmarks.cases import ACCELERATOR_CASES

    outcomes: list[Outcome] = []
    flags = [*shlex.split(options.race_options), *([] if options.rehearse else ["--require-gpu"])]
    for case in options.cases or ACCELERATOR_CASES:
        name = f"race-{case}"
        if _is_done(job, name, options.race_options):
            continue
        # A race cannot be resumed, so one that begins late would only waste the machine's time.
        if job.seconds_left < (job.seconds - RESERVED_SECONDS) / 2:
            return combine([*outcomes, Outcome.UNFINISHED])
        outcome = job.run_python({name: ["-m", "benchmarks.race", case, *flags]})
        if outcome == Outcome.UNFINISHED:
            print(
                f"If {case} does not fit even into a job of its own, race fewer contenders at "
                'once, as with --race-options "--against compiled".'
            )
        outcomes.append(_record(job, name, options.race_options, outcome))
        _send(job, options)
    return combine(outcomes)


def _run(job: Job, options: argparse.Namespace) -> Outcome:
    if _is_done(job, "run", options.reproduce):
        return Outcome.DONE
    sheets, data_dir = options.store / "sheets", options.store / "data"
    if missing := cifar.receive_parts(options.kit, sheets):
        raise SetupError(
            f"this machine lacks {' and '.join(missing)} of CIFAR-10: carry each part in a "
            "`receive` job, and then repeat this one"
        )
    cifar.write_batches(sheets, data_dir)
    folders = f"--results={job.state / 'results'}", f"--data-dir={data_dir}"
    command = ["-m", "densenet_jax", "reproduce", *shlex.split(options.reproduce), *folders]
    return _record(job, "run", options.reproduce, job.run_python({"run": command}))


def _is_done(job: Job, name: str, arguments: str) -> bool:
    marker = job.state / "done" / name
    return marker.exists() and marker.read_text() == arguments


def _record(job: Job, name: str, arguments: str, outcome: Outcome) -> Outcome:
    """Mark the step `name` as done with these arguments, or as not done."""
    (folder := job.state / "done").mkdir(exist_ok=True)
    (folder / name).unlink(missing_ok=True)
    if outcome == Outcome.DONE:
        (folder / name).write_text(arguments)
    return outcome


def _send(job: Job, options: argparse.Namespace) -> None:
    (job.state / REPORT).write_text("\n\n".join(_write_report(job, options.rehearse)) + "\n")
    send_state(job.state, options.out)


def _write_report(job: Job, rehearsal: bool) -> Iterator[str]:
    """Yield the paragraphs of the report, which covers all jobs so far."""
    jobs = len((job.state / JOURNAL).read_text().splitlines())
    yield f"# {'A rehearsal' if rehearsal else 'On the GPU'}, after {jobs} job(s)"
    if (job.state / PASSED).exists():
        yield f"{len((job.state / PASSED).read_text().splitlines())} tests have passed."
    for log in sorted(job.state.glob("logs/*.log")):
        step = "check" if log.stem.startswith("check") else log.stem
        done = step.startswith("probe") or (job.state / "done" / step).exists()
        yield f"## {log.stem}" + ("" if done else " (not done)")
        yield "\n".join(["```", *job.read_log(log.stem).splitlines()[-20:], "```"])
