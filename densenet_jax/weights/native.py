"""Our own format: named arrays and a JSON description. docs/weights.md specifies it."""

import zlib
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import lru_cache

import numpy as np

from densenet_jax.data.leaks.seen import Seen
from densenet_jax.errors import UserError
from densenet_jax.weights.assembling import TensorLayout, assemble_weights
from densenet_jax.weights.metadata import describe, parse_description
from densenet_jax.weights.weights import Weights

DESCRIPTION_KEY = "description"
MAX_DIGESTS = 1 << 28
_LAYOUT = TensorLayout(key=lambda *path: "/".join(path))


def to_arrays(weights: Weights) -> dict[str, np.ndarray]:
    """Convert a model to the content of a weights file.

    Args:
        weights: The model.

    Returns:
        Its description, its variables and the digests of what it was trained on, by key.
    """
    arrays = {DESCRIPTION_KEY: np.array(describe(weights)), **_LAYOUT.to_arrays(weights.variables)}
    for number, seen in enumerate(weights.seen):
        arrays |= {f"seen/{number}/{name}": packed for name, packed in _pack(seen).items()}
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray], source: str) -> Weights:
    """Read the model in a weights file or a checkpoint.

    Args:
        arrays: The file's content. A history and an optimiser's state in it are ignored.
        source: What messages call the file.

    Returns:
        The model.
    """
    if DESCRIPTION_KEY not in arrays:
        held = ", ".join(f"{key!r:.30}" for key in list(arrays)[:4]) or "nothing"
        raise UserError(
            f"{source} is not a weights file (it holds {held}): give one that --save-weights wrote"
        )
    model = parse_description(str(arrays[DESCRIPTION_KEY]), source)
    variables = {
        key: array
        for key, array in arrays.items()
        if key not in (DESCRIPTION_KEY, "errors")
        and not key.startswith(("checkpoint/", "history/", "seen/"))
    }
    weights = assemble_weights(model, variables, _LAYOUT, source)
    return replace(weights, seen=_read_seen(arrays, source))


@lru_cache(maxsize=4)  # Every checkpoint of a run holds the same digests.
def _pack(seen: Seen) -> dict[str, np.ndarray]:
    """Compress each field. The gaps between sorted digests are small, so their high bytes are 0."""
    packed = {}
    for name, digests in vars(seen).items():
        if len(digests):
            gaps = np.diff(digests, prepend=np.uint64(0)).astype("<u8")
            content = zlib.compress(gaps.view(np.uint8).reshape(-1, 8).T.tobytes(), level=1)
            packed[name] = np.frombuffer(content, np.uint8)
    return packed


def _unpack(packed: np.ndarray) -> np.ndarray:
    stream = zlib.decompressobj()
    content = stream.decompress(packed.tobytes(), max_length=8 * MAX_DIGESTS)
    if not stream.eof:
        raise ValueError("it is cut off or too large")
    gaps = np.frombuffer(content, np.uint8).reshape(8, -1).T.copy().view("<u8")
    return np.cumsum(gaps, dtype=np.uint64)


def _read_seen(arrays: Mapping[str, np.ndarray], source: str) -> tuple[Seen, ...]:
    runs: dict[int, dict[str, np.ndarray]] = {}
    for key in (key for key in arrays if key.startswith("seen/")):
        try:
            _, number, name = key.split("/")
            if name not in [field.name for field in fields(Seen)]:
                raise ValueError("there is no such part")
            runs.setdefault(int(number), {})[name] = _unpack(arrays[key])
        except (ValueError, zlib.error) as error:
            raise UserError(f"{key!r:.40} in {source} is damaged: {error!s:.80}") from error
    return tuple(Seen(**runs[number]) for number in sorted(runs))
