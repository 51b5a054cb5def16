"""The folder that keeps long runs for which the user named no weights file.

A file's name begins with digests of its run's settings and data, so that run can find it again.
"""

import glob
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from platformdirs import user_state_path

from densenet_jax.files.kinds import CHECKPOINT_ENDING
from densenet_jax.files.paths import Location, locate
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving.identity import digest_json, has_random_data

LONG_RUN_SECONDS = 600.0
MOST_FILES = 20
MOST_BYTES = 4 << 30


def locate_folder() -> Path:
    """Find the user's folder of kept runs.

    Returns:
        Its path. It may not exist yet.
    """
    return user_state_path("densenet-jax", appauthor=False) / "runs"


def name_checkpoint(plan: Plan) -> Location:
    """Name the file for a run in progress.

    Args:
        plan: The run.

    Returns:
        The same path for every run with these settings and this data. Data with random transforms
        cannot be compared, so each such run gets a path of its own.
    """
    name = _name_uniquely(plan) if has_random_data(plan.dataset) else _name_run(plan)
    return locate(locate_folder() / f"{name}{CHECKPOINT_ENDING}")


def name_model(plan: Plan) -> Location:
    """Name the file for a finished run.

    Args:
        plan: The run.

    Returns:
        A path with the present time in it, so that a repeated run replaces nothing.
    """
    return locate(locate_folder() / f"{_name_uniquely(plan)}.npz")


def find_files(plan: Plan) -> list[Location]:
    """Find what is kept of a run.

    Args:
        plan: The run.

    Returns:
        Its checkpoint and its finished models, if there are any, the latest model first.
    """
    # Digesting the data takes a pass over it, which is needless unless the settings match.
    pattern = f"{glob.escape(str(locate_folder()))}/{digest_json(plan.settings)}-*.npz"
    found = sorted(glob.glob(pattern), reverse=True)  # noqa: PTH207 (Path's may raise.)
    return [locate(path) for path in found if Path(path).name.startswith(_name_run(plan))]


def make_folder() -> None:
    """Make the folder, private to the user. If that fails, the write that follows says why."""
    with suppress(OSError):
        locate_folder().mkdir(mode=0o700, parents=True, exist_ok=True)


def remove_oldest(latest: Location) -> None:
    """Keep the folder within its bounds.

    Args:
        latest: The file that was just written. It stays, even if it alone is past the bound.
    """
    with suppress(OSError):  # Another run may be doing the same.
        # Only our own names are touched, and the temporary files of killed writers.
        patterns = [f"{start}{'[0-9a-f]' * 16}-*" for start in ("", ".")]
        files = {path: path.stat() for each in patterns for path in latest.path.parent.glob(each)}
        total = 0
        for count, path in enumerate(sorted(files, key=lambda path: -files[path].st_mtime), 1):
            total += files[path].st_size
            if (count > MOST_FILES or total > MOST_BYTES) and path != latest.path:
                path.unlink()


def _name_uniquely(plan: Plan) -> str:
    return f"{_name_run(plan)}_{datetime.now():%Y%m%d-%H%M%S-%f}"


def _name_run(plan: Plan) -> str:
    return f"{digest_json(plan.settings)}-{digest_json(plan.fingerprints)}"
