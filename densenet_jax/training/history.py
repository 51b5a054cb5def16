"""What a run recorded, a row for each epoch. docs/files.md specifies the file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np

from densenet_jax.errors import UserError
from densenet_jax.files.kinds import Kind, check_output
from densenet_jax.files.npz import read_npz, write_npz
from densenet_jax.files.paths import PathLike

VERSION = 1
DESCRIPTION_KEY = "history/description"
TRAINING_COLUMNS = ("training loss", "L2 loss")


def validation_columns(headline: str) -> tuple[str, str]:
    """Name the two columns that validation adds.

    Args:
        headline: The task's main metric, such as "error".

    Returns:
        The columns of the loss and of that metric.
    """
    return "validation loss", f"validation {headline}"


@dataclass(frozen=True, eq=False)
class History:
    """A run's record. The original's files hold only `errors`; their rates and times are NaN."""

    errors: np.ndarray  # float64 [epochs, columns]
    columns: tuple[str, ...]
    rates: np.ndarray  # [epochs]: the learning rate at each epoch's first step.
    seconds: np.ndarray  # [epochs]: the time that each epoch's steps took.
    settings: Mapping[str, Any] = field(default_factory=dict)  # All that decides the result.
    context: Mapping[str, Any] = field(default_factory=dict)  # Data set, hardware, versions.
    test: Mapping[str, float] = field(default_factory=dict)  # Empty until the run is complete.
    fingerprints: Mapping[str, str] = field(default_factory=dict)  # Of a saved run's data.
    # Of a run that cross-validated: the scores of each fold, and of all their examples pooled.
    folds: Sequence[Mapping[str, float]] = ()
    cross_validation: Mapping[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.errors)

    def __getitem__(self, column: str) -> np.ndarray:
        return np.asarray(dict(zip(self.columns, self.errors.T, strict=True))[column])

    def with_epoch(self, row: list[float], rate: float, seconds: float) -> Self:
        """Add an epoch.

        Args:
            row: Its value for each column.
            rate: The learning rate of its first step.
            seconds: The time that its steps took.

        Returns:
            A longer copy of this history.
        """
        return replace(
            self,
            errors=np.vstack([self.errors, row]),
            rates=np.append(self.rates, rate),
            seconds=np.append(self.seconds, seconds),
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Lay the history out for a file.

        Returns:
            The file's arrays, by key.
        """
        parts = {name: getattr(self, name) for name in _Description.__struct_fields__}
        return {
            "errors": self.errors,
            "history/columns": np.array(self.columns),
            "history/rates": self.rates,
            "history/seconds": self.seconds,
            DESCRIPTION_KEY: np.array(json.dumps({"version": VERSION, **parts}, default=dict)),
        }

    def save(self, path: PathLike) -> None:
        """Write the history as `--save-errors` does.

        Args:
            path: A new file, or one that holds an earlier history.
        """
        write_npz(check_output(path, Kind.HISTORY), self.to_arrays())


class _Description(msgspec.Struct):
    """The fields of `History` that a file holds as JSON."""

    settings: dict[str, Any]
    context: dict[str, Any]
    test: dict[str, int | float]
    fingerprints: dict[str, str] = {}
    folds: tuple[dict[str, int | float], ...] = ()
    cross_validation: dict[str, int | float] = {}


def load_history(path: PathLike) -> History:
    """Read a history.

    Args:
        path: A file of `--save-errors`, ours or the original's, of `--save-weights`, or a
            checkpoint.

    Returns:
        The history in it.
    """
    return history_from_arrays(read_npz(path), str(path))


def history_from_arrays(arrays: Mapping[str, np.ndarray], source: str) -> History:
    """Read the history among a file's arrays.

    Args:
        arrays: The file's content.
        source: What messages call the file.

    Returns:
        The history.
    """
    errors = arrays.get("errors", np.zeros(0))
    if errors.dtype.kind != "f" or errors.ndim != 2 or errors.shape[1] not in (2, 4):
        raise UserError(
            f"{source} has no `errors` of two or four columns: give a file that --save-errors wrote"
        )
    if DESCRIPTION_KEY not in arrays:
        columns = (*TRAINING_COLUMNS, *validation_columns("error"))[: errors.shape[1]]
        unknown = np.full(len(errors), np.nan)
        return History(errors, columns, unknown, unknown)
    try:
        fields = json.loads(str(arrays[DESCRIPTION_KEY]))  # msgspec would refuse a score of NaN.
        if (version := fields["version"]) > VERSION:
            raise UserError(f"{source} has format version {version}: upgrade densenet-jax")
        description = msgspec.structs.asdict(msgspec.convert(fields, _Description))
        columns = tuple(map(str, arrays["history/columns"].reshape(errors.shape[1])))
        rates = arrays["history/rates"].astype(float).reshape(len(errors))
        seconds = arrays["history/seconds"].astype(float).reshape(len(errors))
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UserError(f"the history in {source} is damaged: {error!r:.80}") from error
    return History(errors, columns, rates, seconds, **description)
