"""Telling whether a file is of the run at hand: by its settings, and by digests of its data."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from densenet_jax.data.dataset import Dataset, Split, Stream
from densenet_jax.errors import in_words
from densenet_jax.training.options import UNRECORDED_DEFAULTS
from densenet_jax.weights.weights import Weights

COLUMN_NAMES = "column names"
DIGEST_LENGTH = 16
MOST_DIFFERENCES_NAMED = 4


def digest_arrays(arrays: Iterable[np.ndarray]) -> str:
    """Digest the bytes of some arrays.

    Args:
        arrays: Their order matters.

    Returns:
        The start of their SHA-256, in hexadecimal.
    """
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:DIGEST_LENGTH]


def digest_json(value: object) -> str:
    """Digest plain data.

    Args:
        value: Anything that JSON can hold.

    Returns:
        The start of its SHA-256, in hexadecimal.
    """
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def digest_split(split: Split) -> str:
    """Digest examples by their content, so that their files may move.

    Args:
        split: The inputs and their targets.

    Returns:
        The digest.
    """
    inputs = split.inputs
    if isinstance(inputs, Stream):
        inputs = np.frombuffer(inputs.fingerprint(), np.uint8)
    return digest_arrays([inputs, split.targets])


def is_random(split: Split | None) -> bool:
    """Tell whether examples differ each time that they are read, so that no digest covers them.

    Args:
        split: The examples, if there are any.

    Returns:
        True for a Python source with random transforms of its own.
    """
    return split is not None and isinstance(split.inputs, Stream) and split.inputs.varies


def has_random_data(dataset: Dataset) -> bool:
    """Tell whether `is_random` holds for any split.

    Args:
        dataset: A run's data.

    Returns:
        True if equal digests do not prove that two runs had the same data.
    """
    return any(map(is_random, (dataset.train, dataset.validation, dataset.test)))


def have_same_variables(first: Weights, second: Weights) -> bool:
    """Compare two models' variables exactly.

    Args:
        first: One model.
        second: The other.

    Returns:
        True if they have the same layers, holding the same numbers.
    """
    ours, theirs = (dict(jax.tree.leaves_with_path(each.variables)) for each in (first, second))
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)


def compare_settings(saved: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Name the settings in which a file's run differs from this one.

    Args:
        saved: The file's settings. One that it lacks was added by a later release, and agrees.
        now: This run's.

    Returns:
        The first few differences, such as "seed 0, not 1". Empty if there are none.
    """
    saved, now = {**UNRECORDED_DEFAULTS, **saved}, {**UNRECORDED_DEFAULTS, **now}
    differences = [
        f"{in_words(name)} {saved[name]!s:.80}, not {value}"
        for name, value in now.items()
        if saved.get(name, value) != value
    ]
    return "; ".join(differences[:MOST_DIFFERENCES_NAMED])


def compare_data(saved: Mapping[str, str], now: Mapping[str, str | None]) -> str:
    """Name the parts of the data in which a file's run differs from this one.

    Args:
        saved: The file's digests, by the name of the part.
        now: This run's. None stands for a part that it does not have.

    Returns:
        The differences, such as "other training data". Empty if there are none.
    """
    saved = {COLUMN_NAMES: now.get(COLUMN_NAMES) or "", **saved}  # Older checkpoints lack them.
    return "; ".join(f"other {name}" for name, digest in now.items() if saved.get(name) != digest)
