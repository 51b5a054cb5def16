"""Digests of 64 bits, which identify examples and groups without holding their values.

Weights files store these digests, so the way in which they are computed must never change.
"""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from densenet_jax.data.dataset import Dataset, Inputs, Split, Stream, read
from densenet_jax.tasks import Task

CHUNK_VALUES = 1 << 20  # So many values are converted at once.


def digest_examples(inputs: Inputs) -> np.ndarray | None:
    """Digest each example's values, whatever their type and the shape that they are folded into.

    Args:
        inputs: Raw examples [examples, ...].

    Returns:
        uint64 [examples], or None for a source whose examples differ each time they are read.
    """
    if isinstance(inputs, Stream):
        if inputs.varies:
            return None
        if (known := inputs.digest_examples()) is not None:
            return known
    digests = np.empty(len(inputs), np.uint64)
    step = max(1, CHUNK_VALUES // math.prod(inputs.shape[1:]))
    for start in range(0, len(inputs), step):
        rows = np.arange(start, min(start + step, len(inputs)))
        digests[rows] = _digest_rows(read(inputs, rows))
    return digests


def digest_texts(texts: Iterable[object]) -> np.ndarray:
    """Digest names.

    Args:
        texts: Such as the ids of groups.

    Returns:
        uint64 [texts].
    """
    return _digest_each(str(text).encode(errors="surrogatepass") for text in texts)


def digest_labelled(task: Task, split: Split) -> np.ndarray:
    """Digest each example together with its target.

    Args:
        task: Names the classes, whose numbers may differ between two readings of one file.
        split: Examples that have their `digests`.

    Returns:
        uint64 [examples].
    """
    assert split.digests is not None
    if task.kind == "classification":
        return np.asarray(split.digests ^ digest_texts(task.names)[split.targets])
    return np.asarray(split.digests + _digest_rows(split.targets))


def digest_collection(digests: np.ndarray) -> np.ndarray:
    """Digest many examples as a whole, whatever their order.

    Args:
        digests: uint64 [examples].

    Returns:
        uint64 [1].
    """
    return _digest_each([np.sort(digests).astype("<u8").tobytes()])


def identify_examples(dataset: Dataset, split: Split, by_content: bool) -> Split:
    """Give a split the `digests` or the `places` by which its examples are known.

    Args:
        dataset: The data set, before anything has been held out of it.
        split: One of its splits.
        by_content: Whether to digest even a named set, which otherwise is spared that pass.

    Returns:
        The same examples.
    """
    digests = digest_examples(split.inputs) if by_content or not dataset.is_named else None
    places = None
    if split is dataset.train and (dataset.is_named or digests is None):
        # A source with random transforms has no name, and only its targets stay the same.
        source = dataset.name if dataset.is_named else _digest_rows(split.targets[None])[0]
        places = digest_texts([f"{source} {len(split)}"]) + np.arange(len(split), dtype=np.uint64)
    return replace(split, digests=digests, places=places)


def _digest_rows(values: np.ndarray) -> np.ndarray:
    # float32 holds every byte exactly, and adding zero turns -0.0 into 0.0.
    kind = "<f8" if values.dtype == np.float64 else "<f4"
    content = (values.reshape(len(values), -1).astype(kind) + 0).tobytes()
    width = len(content) // len(values)
    return _digest_each(content[start : start + width] for start in range(0, len(content), width))


def _digest_each(contents: Iterable[bytes]) -> np.ndarray:
    """The first eight bytes of each content's SHA-256, as a little-endian number."""
    whole = b"".join([hashlib.sha256(content).digest() for content in contents])
    return np.frombuffer(whole, "<u8")[::4].astype(np.uint64)
