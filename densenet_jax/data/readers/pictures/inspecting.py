"""The one pass over all pictures before they are used, which finds what each of them holds."""

import hashlib
import os
import warnings
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from densenet_jax.data.examples import Examples
from densenet_jax.data.readers.pictures.decoding import Picture, decode, open_picture, read_raster
from densenet_jax.data.readers.pictures.fitting import arrange_pages
from densenet_jax.errors import UserError

THREADS = min(32, os.cpu_count() or 1)
LONGEST_RUN = 16  # The most pictures that a thread takes at once.
MOST_FAULTS_NAMED = 100
FACTS = np.dtype(
    [
        # The size once the pages are where `--axes` puts them. Alpha is not among the bands.
        ("depth", "i4"),
        ("height", "i4"),
        ("width", "i4"),
        ("bands", "i4"),
        ("pages", "i4"),  # How many the file has.
        ("alpha", "?"),  # Whether it has an alpha band,
        ("clear", "?"),  # and whether any pixel is less than opaque.
        ("deep", "?"),  # Whether its values are other than unsigned 8-bit ones.
        ("float", "?"),
        ("peak", "f8"),  # The largest value of a deep picture.
        ("plain", "?"),  # Whether Pillow's `decode` reads all of it.
        ("checksum", "i8"),  # That of `measure_checksum`, or -1 if it takes another decoding.
        ("digest", "u8"),
    ]
)


def inspect_pictures(splits: Mapping[str, Examples], axes: str) -> dict[str, np.ndarray]:
    """Decode every picture, since nothing less finds a file that is cut off.

    Args:
        splits: The splits, whose `inputs` are sequences of paths, contents or PIL images.
        axes: As `InputFormat.pages`.

    Returns:
        The `FACTS` [pictures] of each split. Broken pictures are refused, all in one message.
    """
    faults: list[str] = []
    facts = {split: _inspect_split(part, axes, faults) for split, part in splits.items()}
    if faults:
        more = " and more" if len(faults) > MOST_FAULTS_NAMED else ""
        raise UserError(
            f"{len(faults):,} picture(s) cannot be read; replace or remove "
            f"{', '.join(faults[:MOST_FAULTS_NAMED])}{more}"
        )
    return facts


def measure_checksum(picture: Picture) -> int:
    """Summarise a picture as the checkpoints of release 0.2.0 did.

    Args:
        picture: The picture.

    Returns:
        The CRC-32 of its first frame, which for a JPEG is decoded at its smallest size.
    """
    with open_picture(picture) as file:
        if file is not picture:
            file.draft(None, (1, 1))
        return zlib.crc32(decode(file).tobytes())


def name_picture(pictures: Any, origin: str, position: int) -> str:
    """Say which picture a message is about.

    Args:
        pictures: A sequence of paths, contents or PIL images.
        origin: What messages call them all.
        position: The picture's.

    Returns:
        Its path in quotes, or its row.
    """
    picture = pictures[position]
    return repr(picture) if isinstance(picture, str) else f"{origin}, row {position}"


def describe_fault(error: Exception) -> str:
    """Say in a few words why a picture cannot be decoded.

    Args:
        error: What the decoder raised.

    Returns:
        The cause.
    """
    if isinstance(error, UnidentifiedImageError):
        return "empty or not a picture"
    if isinstance(error, Image.DecompressionBombError):
        return f"over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    return str(getattr(error, "strerror", None) or error)


def run_in_threads(job: Callable[[int], None], count: int) -> None:
    """Work on many pictures at once, which pays because the decoders release the GIL.

    Args:
        job: Called with each index.
        count: How many indices there are.
    """
    # Handing out a small picture costs about as much as decoding it, so threads take runs of them.
    length = max(1, min(LONGEST_RUN, count // (4 * THREADS)))

    def run(start: int) -> None:
        for index in range(start, min(start + length, count)):
            job(index)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(0, count, length)))


def _inspect_split(examples: Examples, axes: str, faults: list[str]) -> np.ndarray:
    pictures: Any = examples.inputs
    facts = np.zeros(len(pictures), FACTS)
    broken: dict[int, str] = {}

    def inspect(position: int) -> None:
        try:
            facts[position] = _inspect_picture(pictures[position], axes)
        except Exception as error:  # The decoders have no one error for a broken file.
            name = name_picture(pictures, examples.origin, position)
            broken[position] = f"{name} ({describe_fault(error)})"

    with warnings.catch_warnings(action="ignore"):  # Pillow warns of metadata that we ignore.
        run_in_threads(inspect, len(pictures))
    faults += [broken[position] for position in sorted(broken)]
    return facts


def _inspect_picture(picture: Picture, axes: str) -> tuple[object, ...]:
    raster = read_raster(picture, axes == "HW")
    values, alpha = raster.values, raster.alpha
    colours = values[..., :-1] if alpha else values
    deep, is_float = values.dtype != np.uint8, values.dtype.kind == "f"
    clear = alpha and values[..., -1].min() < (1 if is_float else np.iinfo(values.dtype).max)
    peak = max(float(colours.max()), 0) or -float(colours.min()) if deep else 0
    plain = bool(raster.pillow_format) and not deep and len(values) == 1
    as_decoded = plain and not alpha and raster.pillow_format not in ("JPEG", "MPO")
    checksum = zlib.crc32(values.data) if as_decoded else -1
    size, digest = arrange_pages(colours, axes).shape, _digest(values if clear else colours)
    return *size, len(values), alpha, clear, deep, is_float, peak, plain, checksum, digest


def _digest(values: np.ndarray) -> int:
    """Digest a picture's values, alike for grey that is stored as grey and as colour."""
    if values.shape[-1] == 3 and all(
        np.array_equal(part[..., 0], part[..., band])
        for part in (values[:, values.shape[1] // 2], values)  # One row rules out most.
        for band in (1, 2)
    ):
        values = values[..., :1]
    if values.dtype != np.uint8:  # Decoders give one file's values in various types.
        values = values.astype(np.float32)
    digest = hashlib.sha256(repr(values.shape).encode())
    digest.update(np.ascontiguousarray(values).data)
    return int.from_bytes(digest.digest()[:8])
