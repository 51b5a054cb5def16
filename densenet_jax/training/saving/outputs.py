"""The files that a run writes. Only the leading host touches them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from filelock import FileLock, Timeout

from densenet_jax.errors import UserError
from densenet_jax.files.npz import read_npz, write_npz, write_npz_files
from densenet_jax.files.paths import PathLike, expand_home, same_file
from densenet_jax.files.writing import check_writable, refuse_overwriting, remove_leftovers
from densenet_jax.model import Model
from densenet_jax.runtime import hosts
from densenet_jax.runtime.signals import caught_signals
from densenet_jax.training.history import History
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving import checkpoints
from densenet_jax.training.saving.checkpoints import Checkpoint
from densenet_jax.weights import native


@dataclass(frozen=True)
class Outputs:
    weights: Path | None = None
    errors: Path | None = None
    checkpoint: Path | None = None

    @classmethod
    def of(
        cls, weights: PathLike | None, errors: PathLike | None, checkpoint: PathLike | None
    ) -> "Outputs":
        """Names gain `.npz` as NumPy's do. Any output has a checkpoint beside it."""
        first, second = (None if path is None else _npz(path) for path in (weights, errors))
        beside = first or second
        default = beside and beside.with_suffix(".checkpoint.npz")
        return cls(first, second, default if checkpoint is None else expand_home(checkpoint))

    @contextmanager
    def claimed(self, data: Iterable[PathLike], loaded: PathLike | None) -> Iterator[None]:
        """Check that the files can be written without harm, and keep other runs off them."""
        # A signal that ended the process outright would leave the lock files behind.
        with caught_signals(at_once=True), ExitStack() as locks:
            hosts.on_leader(lambda: self._claim(locks, data, loaded))
            yield

    def read_checkpoint(self, plan: Plan) -> Checkpoint | None:
        path = self.checkpoint
        try:
            arrays = hosts.on_leader(lambda: read_npz(path) if path and path.exists() else None)
            return checkpoints.from_arrays(arrays, plan, str(path)) if arrays else None
        except UserError as error:
            raise UserError(f"cannot resume: {error}; {checkpoints.MEND}") from error

    def write_checkpoint(self, checkpoint: Checkpoint, plan: Plan) -> None:
        if path := self.checkpoint:
            hosts.on_leader(lambda: write_npz(path, checkpoints.to_arrays(checkpoint, plan)))

    def complete(self, model: Model, history: History) -> None:
        """Replace the outputs, and only then remove the checkpoint."""

        def write() -> None:
            files = {
                self.weights: native.to_arrays(model.weights),
                self.errors: history.to_arrays(),
            }
            write_npz_files({path: arrays for path, arrays in files.items() if path})
            if self.checkpoint:
                self.checkpoint.unlink(missing_ok=True)

        hosts.on_leader(write)

    def _claim(self, locks: ExitStack, data: Iterable[PathLike], loaded: PathLike | None) -> None:
        named = {"weights": self.weights, "errors": self.errors, "checkpoint": self.checkpoint}
        paths = {role: path for role, path in named.items() if path}
        for (role, path), (other_role, other) in combinations(paths.items(), 2):
            if same_file(path, other):
                raise UserError(f"{path} would hold the {role} and the {other_role}: use two names")
        for role, path in paths.items():
            # Trained weights may replace those that they started from, which nothing else may.
            refuse_overwriting(path, [*data, loaded] if loaded and role != "weights" else data)
            check_writable(path)
            locks.enter_context(_locked(path))
            remove_leftovers(path)


def _npz(path: PathLike) -> Path:
    name = os.path.expanduser(path)  # noqa: PTH111 (A Path would drop a final slash.)
    if not name or name.endswith(("/", os.sep)) or os.path.isdir(name):  # noqa: PTH112
        raise UserError(f"cannot write {name!r}: it is not a file's name")
    return Path(name if name.lower().endswith(".npz") else f"{name}.npz")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system lets go of the lock when its process ends, however that happens."""
    target = path.resolve()
    lock_file = target.with_name(f".{target.name}.lock")
    lock = FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise UserError(f"another run is writing {path}: stop it, or choose another") from error
    except OSError as error:
        raise UserError(f"cannot write beside {path}: {error.strerror}") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file; there `release` does.
            lock_file.unlink()
        lock.release()
