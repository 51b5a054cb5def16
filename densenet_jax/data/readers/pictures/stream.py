"""Many pictures: checked once before training, then decoded whenever they are needed."""

import hashlib
import os
import warnings
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image, UnidentifiedImageError

from densenet_jax.data.dataset import Augmentation, Stream
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset, Request
from densenet_jax.data.readers.pictures.decoding import (
    Picture,
    crop_centre,
    crop_randomly,
    decode,
    open_picture,
)
from densenet_jax.errors import UserError

SMALL_SIDE = 64  # Larger pictures count as photographs, and are scaled down to this size.
CENTRE_FRACTION = 0.875  # The share of a photograph's short side that its centre crop keeps.
THREADS = min(32, os.cpu_count() or 1)
LONGEST_RUN = 16  # The most pictures that a thread takes at once.
MOST_FAULTS_NAMED = 100
# What is recorded of each picture. `several` says whether it has more than one frame.
FACTS = np.dtype(
    [
        ("height", "i4"),
        ("width", "i4"),
        ("mode", "U3"),
        ("several", "?"),
        ("checksum", "u4"),
        ("digest", "u8"),
    ]
)


@dataclass(eq=False)
class Pictures(Stream):
    """A stream that decodes its pictures, in several threads, whenever they are read."""

    pictures: Any  # Anything that gives a Picture when it is indexed with a position.
    origin: str  # What messages call the source.
    positions: np.ndarray  # Which of `pictures` this stream holds.
    checksums: np.ndarray  # One for each of `pictures`.
    digests: np.ndarray  # Likewise.
    format: InputFormat
    dtype: np.dtype
    photographs: bool  # Whether ImageNet's augmentation suits them.

    def __post_init__(self) -> None:
        self.shape = (len(self.positions), *self.format.shape)

    def read(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> np.ndarray:
        """Decode pictures. With `seeds`, photographs are augmented."""
        positions = self.positions[indices].tolist()
        batch = np.empty((len(positions), *self.format.shape), self.dtype)

        def fill(row: int) -> None:
            picture = self.pictures[positions[row]]
            try:
                if seeds is not None and self.photographs:
                    batch[row] = crop_randomly(picture, self.format, int(seeds[row]))
                else:
                    batch[row] = crop_centre(picture, self.format)
            except OSError as error:
                fault = _describe_fault(picture, self.origin, positions[row], error)
                raise UserError(f"cannot read {fault} any more; put it back") from error

        _run_in_threads(fill, len(positions))
        return batch

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(self, positions=self.positions[indices])

    def digest_examples(self) -> np.ndarray:
        """Return the digests that were made when the pictures were checked."""
        return np.asarray(self.digests[self.positions])

    def fingerprint(self) -> bytes:
        """Digest the format and the pictures' checksums."""
        content = repr(self.format).encode() + self.checksums[self.positions].tobytes()
        return hashlib.sha256(content).digest()


def read_pictures(splits: dict[str, Examples], request: Request) -> RawDataset:
    """Check that every picture can be decoded, and choose the size to read them at.

    Args:
        splits: The splits, whose `inputs` are still sequences of paths, contents or PIL images.
        request: The size or format that is wanted, if any.

    Returns:
        The same splits, with streams as their inputs.
    """
    _check_request(request, splits["train"].origin)
    faults: list[str] = []
    facts = {split: _inspect(part.inputs, part.origin, faults) for split, part in splits.items()}
    if faults:
        more = " and more" if len(faults) > MOST_FAULTS_NAMED else ""
        raise UserError(
            f"{len(faults):,} picture(s) cannot be read; replace or remove "
            f"{', '.join(faults[:MOST_FAULTS_NAMED])}{more}"
        )
    every = np.concatenate(list(facts.values()))
    height, width = (int(np.median(facts["train"][side])) for side in ("height", "width"))
    photographs = max(height, width) > SMALL_SIDE
    own = InputFormat((height, width, 3 if "RGB" in facts["train"]["mode"] else 1))
    format = _choose_format(request, own, photographs)
    dtype = np.dtype(np.float32 if "F" in every["mode"] else np.uint8)
    notes = []
    if not request.format and not request.reading.image_size:
        size = "x".join(map(str, format.shape[:2]))
        notes.append(f"pictures of about {height}x{width} are read at {size}; see --image-size")
    if several := every["several"].sum():
        notes.append(f"{several:,} picture(s) have several frames; the first is used")
    streams = {}
    for split, part in splits.items():
        checksums = facts[split]["checksum"].copy()
        positions = np.arange(len(checksums))
        stream = Pictures(
            part.inputs,
            part.origin,
            positions,
            checksums,
            facts[split]["digest"],
            format,
            dtype,
            photographs,
        )
        streams[split] = replace(part, inputs=stream)
    return RawDataset(
        streams,
        format,
        augmentation=Augmentation() if photographs else None,
        augment_by_default=photographs,
        notes=tuple(notes),
    )


def _check_request(request: Request, origin: str) -> None:
    format = request.format
    if format and not format.takes_pictures:
        raise UserError(
            f"{origin}: the model was trained on arrays of shape {format.shape} that are not "
            "pictures on a scale of 0 to 255; give it arrays like those"
        )


def _choose_format(request: Request, own: InputFormat, photographs: bool) -> InputFormat:
    """Take the size from `--image-size`, else from the model, else from the pictures' `own`."""
    format = request.format or own
    if photographs and not request.format:
        shape = (SMALL_SIDE, SMALL_SIDE, own.shape[-1])
        format = InputFormat(shape, round(SMALL_SIDE / CENTRE_FRACTION))
    if not (size := request.reading.image_size):
        return format
    short_side = format.short_side and round(format.short_side * size / min(format.shape[:2]))
    return replace(format, shape=(size, size, format.shape[-1]), short_side=short_side)


def _inspect(pictures: Any, origin: str, faults: list[str]) -> np.ndarray:
    """Return the FACTS of each picture, and add those that cannot be read to `faults`.

    Each one is decoded, since nothing less finds a file that is cut off.
    """
    facts = np.zeros(len(pictures), FACTS)
    broken: dict[int, str] = {}

    def inspect(position: int) -> None:
        picture = pictures[position]
        try:
            with open_picture(picture) as file:
                size = file.size
                several = file.format != "MPO" and getattr(file, "is_animated", False)
                if file is not picture:
                    file.draft(None, (1, 1))  # A JPEG is checked fastest at its smallest size.
                image = decode(file)
                width, height = size if image.size == file.size else size[::-1]
            content = image.tobytes()
            digest = int.from_bytes(hashlib.sha256(content).digest()[:8])
            facts[position] = height, width, image.mode, several, zlib.crc32(content), digest
        except Exception as error:  # Pillow's decoders have no one error for a broken file.
            broken[position] = _describe_fault(picture, origin, position, error)

    with warnings.catch_warnings(action="ignore"):  # Pillow warns of metadata that we ignore.
        _run_in_threads(inspect, len(pictures))
    faults += [broken[position] for position in sorted(broken)]
    return facts


def _describe_fault(picture: Picture, origin: str, position: int, error: Exception) -> str:
    cause = getattr(error, "strerror", None) or error
    if isinstance(error, UnidentifiedImageError):
        cause = "empty or not a picture"
    elif isinstance(error, Image.DecompressionBombError):
        cause = f"over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    name = repr(picture) if isinstance(picture, str) else f"{origin}, row {position}"
    return f"{name} ({cause})"


def _run_in_threads(job: Callable[[int], None], count: int) -> None:
    """Call `job` with each index below `count`. Pillow releases the GIL while it decodes."""
    # Handing out a small picture costs about as much as decoding it, so threads take runs of them.
    length = max(1, min(LONGEST_RUN, count // (4 * THREADS)))

    def run(start: int) -> None:
        for index in range(start, min(start + length, count)):
            job(index)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(0, count, length)))
