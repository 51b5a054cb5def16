"""The files that a user names for a run, and keeping other runs off them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

from densenet_jax.errors import UserError
from densenet_jax.files.kinds import CHECKPOINT_ENDING, Kind, check_output
from densenet_jax.files.locks import lock_output
from densenet_jax.files.paths import Location, PathLike, expand_home, locate, same_file
from densenet_jax.files.writing import check_writable, remove_leftovers
from densenet_jax.runtime import hosts


@dataclass(frozen=True)
class Outputs:
    """Where a run writes. Only the leading host touches these files."""

    weights: Location | None = None
    errors: Location | None = None
    checkpoint: Location | None = None
    # Where the same command kept its checkpoint before `--save-weights` was added to it.
    former_checkpoint: Location | None = None
    loaded: Location | None = None  # The file of the weights that are trained further.

    @classmethod
    def locate(
        cls,
        weights: PathLike | None,
        errors: PathLike | None,
        checkpoint: PathLike | None,
        loaded: PathLike | None,
    ) -> Self:
        """Resolve the user's paths. Names gain `.npz`, as NumPy's do.

        Args:
            weights: For the trained model.
            errors: For the history.
            checkpoint: For the run in progress. By default it lies beside the first of the others.
            loaded: The weights to train further, if they come from a file.

        Returns:
            The outputs.
        """
        names = [None if path is None else _add_ending(path) for path in (weights, errors)]
        checkpoints = [name[: -len(".npz")] + CHECKPOINT_ENDING for name in names if name]
        if checkpoint is not None:
            checkpoints = [os.fspath(checkpoint)]
        paths = [None if name is None else locate(name) for name in names + checkpoints]
        return replace(cls(*paths), loaded=None if loaded is None else locate(loaded))

    @property
    def in_place(self) -> bool:
        """Whether the trained weights go into the file that they were loaded from."""
        return bool(self.loaded and self.weights and same_file(self.loaded, self.weights))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Refuse outputs that cannot be written, and keep other runs off them in the context."""
        with ExitStack() as locks:
            hosts.on_leader(lambda: self._lock_all(locks))
            yield

    def check(self, data: Iterable[PathLike]) -> None:
        """Refuse outputs that would replace an input, or any file of another kind.

        Args:
            data: The files that the data was read from.
        """

        def check_all() -> None:
            for role, kind, path in self._list_files():
                # Only trained weights may take the place of those that they started from.
                inputs = [*data, self.loaded] if self.loaded and role != "weights" else data
                check_output(path, kind, inputs)

        hosts.on_leader(check_all)

    def _list_files(self) -> list[tuple[str, Kind, Location]]:
        """The role, the kind and the path of each file that is named."""
        files = [
            ("weights", Kind.WEIGHTS, self.weights),
            ("errors", Kind.HISTORY, self.errors),
            ("checkpoint", Kind.CHECKPOINT, self.checkpoint),
        ]
        return [(role, kind, path) for role, kind, path in files if path]

    def _lock_all(self, locks: ExitStack) -> None:
        files = self._list_files()
        for (role, _, path), (other_role, _, other) in combinations(files, 2):
            if same_file(path, other):
                raise UserError(f"{path} would hold the {role} and the {other_role}: use two names")
        for *_, path in files:
            check_writable(path)
            locks.enter_context(lock_output(path))
            remove_leftovers(path)


def _add_ending(path: PathLike) -> str:
    name = os.fspath(path)  # Kept as text, since a Path would drop a final slash.
    if not name or name.endswith(("/", os.sep)) or os.path.isdir(expand_home(name)):  # noqa: PTH112
        raise UserError(f"cannot write {name!r}: it is not a file's name")
    return name if name.lower().endswith(".npz") else f"{name}.npz"
