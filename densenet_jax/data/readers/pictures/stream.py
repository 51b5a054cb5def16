"""Many pictures: checked once before training, then decoded whenever they are needed."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from densenet_jax.data.dataset import Augmentation, Stream
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset, Request
from densenet_jax.data.readers.pictures.fitting import (
    crop_randomly,
    fit_picture,
    flip_and_jitter,
    read_planes,
)
from densenet_jax.data.readers.pictures.formats import (
    WHITE_OF_16_BITS,
    FormatChooser,
    choose_page_axes,
)
from densenet_jax.data.readers.pictures.inspecting import (
    describe_fault,
    inspect_pictures,
    measure_checksum,
    name_picture,
    run_in_threads,
)
from densenet_jax.errors import UserError

OBEYS = frozenset({"image_size", "crop", "axes", "white_level", "alpha"})


@dataclass(eq=False)
class Pictures(Stream):
    """A stream that decodes its pictures, in several threads, whenever they are read."""

    pictures: Any  # Anything that gives a Picture when it is indexed with a position.
    origin: str  # What messages call the source.
    positions: np.ndarray  # Which of `pictures` this stream holds.
    facts: np.ndarray  # What `inspect_pictures` found in each of `pictures`.
    format: InputFormat
    dtype: np.dtype
    photographs: bool  # Whether they are large enough for flips and colour jitter.
    may_crop: bool  # Whether training is to take random crops, unless augmentation is off.
    crops: bool = False  # Whether reading with seeds takes random crops,
    jitters: bool = False  # and whether it flips and changes colours.

    def __post_init__(self) -> None:
        self.shape = (len(self.positions), *self.format.shape)

    def read(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> np.ndarray:
        """Decode pictures. With `seeds`, they are augmented as `with_augmentation` was told."""
        positions, format = self.positions[indices].tolist(), self.format
        batch = np.empty((len(positions), *format.shape), self.dtype)
        plain = self.facts["plain"][positions] & (not format.alpha and len(format.shape) == 3)
        augmented = seeds is not None and (self.crops or self.jitters)

        def fill(row: int) -> None:
            position = positions[row]
            random = np.random.default_rng(seeds[row]) if augmented and seeds is not None else None
            try:
                planes = read_planes(
                    self.pictures[position], format, plain[row], augmented and self.crops
                )
            except (OSError, ValueError) as error:
                name = name_picture(self.pictures, self.origin, position)
                raise UserError(
                    f"cannot read {name} ({describe_fault(error)}) any more; put it back"
                ) from error
            if random and self.crops:
                pixels = crop_randomly(planes, format, random)
            else:
                pixels = fit_picture(planes, format)
            batch[row] = flip_and_jitter(pixels, random) if random and self.jitters else pixels

        run_in_threads(fill, len(positions))
        return batch

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(self, positions=self.positions[indices])

    def with_augmentation(self, in_full: bool) -> Self:
        """Take any random crops, and `in_full` also flip and recolour photographs."""
        return replace(self, crops=self.may_crop, jitters=in_full and self.photographs)

    def digest_examples(self) -> np.ndarray:
        """Return the digests that were made when the pictures were checked."""
        return np.asarray(self.facts["digest"][self.positions])

    def fingerprint(self) -> bytes:
        """Digest the pictures, and each setting that decides their pixels."""
        format = self.format
        if self._reads_as_version_1():  # Then a run that was stopped in 0.2.0 can resume.
            text = (
                f"InputFormat(shape={format.shape}, short_side={format.short_side}, "
                f"interpolation={format.interpolation!r}, columns={format.columns}, "
                f"target_columns={format.target_columns}, stretch=False, pixels=True)"
            )
            return hashlib.sha256(text.encode() + self._list_checksums().tobytes()).digest()
        settings = (format.shape, format.short_side, format.interpolation, format.crop)
        more = (format.white_level, format.alpha, format.pages, self.crops, self.jitters)
        content = repr((*settings, *more)).encode() + self.digest_examples().tobytes()
        return hashlib.sha256(content).digest()

    def _reads_as_version_1(self) -> bool:
        format, facts = self.format, self.facts[self.positions]
        sides = np.stack([facts["height"], facts["width"]], -1)
        white = np.where(facts["float"], 255, WHITE_OF_16_BITS)[facts["deep"]]
        return bool(
            (format.crop == "center" or (sides == format.shape[-3:-1]).all())
            and np.where(facts["deep"], facts["bands"] == 1, np.isin(facts["bands"], (1, 3))).all()
            and (white == format.white_level).all()
            and not format.alpha
            and format.pages in ("", "HW")
            and self.crops == self.jitters
        )

    def _list_checksums(self) -> np.ndarray:
        """Return the uint32 checksum of each picture, measuring those that are not known yet."""
        checksums = self.facts["checksum"]
        unknown = self.positions[checksums[self.positions] < 0].tolist()

        def measure(row: int) -> None:
            checksums[unknown[row]] = measure_checksum(self.pictures[unknown[row]])

        run_in_threads(measure, len(unknown))
        return np.asarray(checksums[self.positions], np.uint32)


def read_pictures(splits: dict[str, Examples], request: Request) -> RawDataset:
    """Check that every picture can be decoded, and choose the format to read them in.

    Args:
        splits: The splits, whose `inputs` are still sequences of paths, contents or PIL images.
        request: What the user said, and any model's format.

    Returns:
        The same splits, with streams as their inputs.
    """
    if request.format and not request.format.takes_pictures:
        raise UserError(
            f"{splits['train'].origin}: the model was trained on arrays of shape "
            f"{request.format.shape} that are not pictures on a scale of 0 to 255; give it arrays "
            "like those"
        )
    facts = inspect_pictures(splits, choose_page_axes(request))
    chooser = FormatChooser(splits, facts, request)
    format, photographs = chooser.choose(), chooser.photographs
    dtype = np.dtype(np.float32 if any(each["deep"].any() for each in facts.values()) else np.uint8)
    may_crop = request.reading.crop == "random"
    streams = {}
    for split, part in splits.items():
        positions = np.arange(len(facts[split]))
        stream = Pictures(
            part.inputs, part.origin, positions, facts[split], format, dtype, photographs, may_crop
        )
        streams[split] = replace(part, inputs=stream)
    return RawDataset(
        streams,
        format,
        augmentation=Augmentation() if photographs else None,
        notes=tuple(chooser.notes),
        obeys=OBEYS,
    )
