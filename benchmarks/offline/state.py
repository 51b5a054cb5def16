"""The state folder, which holds all progress, and its way from the machine and back.

The folder has a journal with a line for each job that has worked on it. One state continues
another if its journal begins with the other's lines, and only then may it replace the other.
"""

import io
import shutil
import uuid
import zipfile
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.offline import MIB, SetupError

JOURNAL = "journal.txt"
REPORT = "report.md"
ARCHIVE = "state.zip"
FILE_BYTES = 15 * MIB  # The archive is cut into files of this size.


def begin_job(state: Path, carried: Path, rehearsal: bool) -> None:
    """Take over the carried state unless the machine's own is as new, and enter this job.

    Args:
        state: The machine's state folder, which need not exist.
        carried: The state folder that came with the job, which need not exist.
        rehearsal: Whether this job may run on a CPU.
    """
    source = state if _continues(state, carried) else carried
    kind = "rehearsal" if rehearsal else "gpu"
    if any(line.split()[0] != kind for line in _read_journal(source)):
        raise SetupError(
            f"rehearsals and real jobs cannot share {source}: use a new --kit and --store"
        )
    if source == carried:
        _replace(state, carried)
    state.mkdir(parents=True, exist_ok=True)
    with (state / JOURNAL).open("a") as journal:
        print(kind, datetime.now(UTC).isoformat(timespec="seconds"), uuid.uuid4(), file=journal)


def send_state(state: Path, out: Path) -> None:
    """Write the report, and the whole state as an archive cut into small files.

    Args:
        state: The machine's state folder.
        out: The folder whose files come back from the job.
    """
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in state.rglob("[!.]*"):  # Hidden files are locks and half-written outputs.
            archive.write(path, path.relative_to(state))
    content = buffer.getvalue()
    out.mkdir(parents=True, exist_ok=True)
    for earlier in out.glob(f"{ARCHIVE}.*"):
        earlier.unlink()
    for number, start in enumerate(range(0, len(content), FILE_BYTES)):
        (out / f"{ARCHIVE}.{number:03d}").write_bytes(content[start : start + FILE_BYTES])
    shutil.copyfile(state / REPORT, out / REPORT)


def collect_state(returned: Path, state: Path) -> None:
    """Unpack the state that a job sent back, so that the next job carries it.

    Args:
        returned: The folder of the files that came back.
        state: The kit's state folder, which need not exist.
    """
    content = b"".join(path.read_bytes() for path in sorted(returned.glob(f"{ARCHIVE}.*")))
    incoming = state.with_name("incoming")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            archive.extractall(incoming)
        if not _continues(incoming, state):
            raise SetupError(
                f"the job in {returned} did not continue from {state}, so collecting it would "
                "lose work: collect the latest job, or give another --kit"
            )
        _replace(state, incoming)
    except (zipfile.BadZipFile, ValueError) as error:
        raise SetupError(f"{returned} does not hold all the files {ARCHIVE}.* of a job") from error
    finally:
        shutil.rmtree(incoming, ignore_errors=True)


def _read_journal(state: Path) -> list[str]:
    return (state / JOURNAL).read_text().splitlines() if (state / JOURNAL).exists() else []


def _continues(state: Path, earlier: Path) -> bool:
    lines = _read_journal(earlier)
    return _read_journal(state)[: len(lines)] == lines


def _replace(state: Path, source: Path) -> None:
    shutil.rmtree(state, ignore_errors=True)
    shutil.copytree(source, state)
