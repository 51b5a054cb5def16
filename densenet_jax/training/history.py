"""What a run recorded, a row for each epoch. docs/files.md specifies the file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from densenet_jax.errors import UserError
from densenet_jax.files.npz import read_npz, write_npz
from densenet_jax.files.paths import PathLike

VERSION = 1
TRAINING_COLUMNS = ("training loss", "L2 loss")


def validation_columns(headline: str) -> tuple[str, str]:
    return "validation loss", f"validation {headline}"


@dataclass(frozen=True, eq=False)
class History:
    """The original's files hold `errors` alone; their rates and times are NaN here."""

    errors: np.ndarray  # float64 [epochs, columns]
    columns: tuple[str, ...]
    rates: np.ndarray  # [epochs]: the learning rate at each epoch's first step.
    seconds: np.ndarray  # [epochs]: the time that each epoch's steps took.
    settings: Mapping[str, Any] = field(default_factory=dict)  # All that decides the result.
    context: Mapping[str, Any] = field(default_factory=dict)  # Data set, hardware, versions.
    test: Mapping[str, float] = field(default_factory=dict)  # Empty until the run is complete.

    def __len__(self) -> int:
        return len(self.errors)

    def __getitem__(self, column: str) -> np.ndarray:
        return np.asarray(dict(zip(self.columns, self.errors.T, strict=True))[column])

    def with_epoch(self, row: list[float], rate: float, seconds: float) -> Self:
        return replace(
            self,
            errors=np.vstack([self.errors, row]),
            rates=np.append(self.rates, rate),
            seconds=np.append(self.seconds, seconds),
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = {name: dict(getattr(self, name)) for name in _DESCRIBED}
        return {
            "errors": self.errors,
            "history/columns": np.array(self.columns),
            "history/rates": self.rates,
            "history/seconds": self.seconds,
            "history/description": np.array(json.dumps({"version": VERSION, **parts})),
        }

    def save(self, path: PathLike) -> None:
        write_npz(path, self.to_arrays())


_DESCRIBED = ("settings", "context", "test")


def load_history(path: PathLike) -> History:
    """The history in a file of `--save-errors`, ours or the original's, or in a checkpoint."""
    return history_from_arrays(read_npz(path), str(path))


def history_from_arrays(arrays: Mapping[str, np.ndarray], source: str) -> History:
    errors = arrays.get("errors", np.zeros(0))
    if errors.dtype.kind != "f" or errors.ndim != 2 or errors.shape[1] not in (2, 4):
        raise UserError(
            f"{source} has no `errors` of two or four columns: give a file that --save-errors wrote"
        )
    if "history/description" not in arrays:
        columns = (*TRAINING_COLUMNS, *validation_columns("error"))[: errors.shape[1]]
        return History(errors, columns, *np.full((2, len(errors)), np.nan))
    try:
        description = json.loads(str(arrays["history/description"]))
        if (version := description["version"]) > VERSION:
            raise UserError(f"{source} has format version {version}: upgrade densenet-jax")
        columns = tuple(map(str, arrays["history/columns"].reshape(errors.shape[1])))
        rates = arrays["history/rates"].astype(float).reshape(len(errors))
        seconds = arrays["history/seconds"].astype(float).reshape(len(errors))
        settings, context, test = (dict(description[name]) for name in _DESCRIBED)
        test = {name: value + 0 for name, value in test.items()}  # Refuses all but numbers.
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise UserError(f"the history in {source} is damaged: {error!r:.80}") from error
    return History(errors, columns, rates, seconds, settings, context, test)
