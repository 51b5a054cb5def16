"""Choosing the format that pictures are read in, from the flags, the model and what they hold."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, Request
from densenet_jax.data.readers.pictures.inspecting import name_picture
from densenet_jax.errors import UserError

SMALL_SIDE = 64  # Larger pictures count as photographs, and are scaled down to about this size.
CENTRE_FRACTION = 0.875  # The share of a photograph's short side that its centre crop keeps.
# Pooling drops the last row of an odd side. Our model for photographs halves each side four times.
SIDE_STEP = 16
WHITE_QUANTILE = 0.9  # A hot pixel in a few pictures must not darken all the others.
WHITE_OF_16_BITS = 65_535
PAGE_AXES = {"HW": "HW", "CHW": "CHW", "HWC": "HWC", "DHW": "DHW", "DHWC": "DHW"}


def choose_page_axes(request: Request) -> str:
    """Find how the pages of a file are to be read.

    Args:
        request: What the user said, and any model's format.

    Returns:
        As `InputFormat.pages`.
    """
    if (axes := request.reading.axes) is None:
        return request.format.pages if request.format else ""
    if axes not in PAGE_AXES:
        raise UserError(
            f"--axes {axes} is no layout of picture files; give CHW if their pages are channels, "
            "DHW if they are a volume, or HW to read only the first"
        )
    return PAGE_AXES[axes]


class FormatChooser:
    """Decides a format step by step, and keeps a note on each decision."""

    def __init__(
        self, splits: Mapping[str, Examples], facts: Mapping[str, np.ndarray], request: Request
    ) -> None:
        """`facts` are those that `inspect_pictures` found in `splits`."""
        self._splits, self._request, self._reading = splits, request, request.reading
        self._origin = splits["train"].origin
        self._train, self._every = facts["train"], np.concatenate(list(facts.values()))
        self._sides = int(np.median(self._train["height"])), int(np.median(self._train["width"]))
        self.photographs = max(self._sides) > SMALL_SIDE
        self.notes: list[str] = []

    def choose(self) -> InputFormat:
        """Decide, or refuse what has two readings.

        Returns:
            The format, which suits every picture of every split.
        """
        request, reading = self._request, self._reading
        format = self._choose_size()
        asked = reading.axes or reading.white_level or reading.alpha
        beyond_pillow = (self._every["float"] & (self._every["bands"] > 1)).any()
        if not (format.full_depth or request.chooses_format or asked or beyond_pillow):
            self._check_old_reading(format)
            return format
        changes: dict[str, Any] = {"full_depth": True, "pages": choose_page_axes(request)}
        format = replace(format, white_level=self._choose_white_level(), **changes)
        self._check_pages(format)
        if request.chooses_format:
            format = self._choose_channels(format)
        elif reading.alpha and (reading.alpha == "channel") != format.alpha:
            raise UserError(f"the model was not trained with --alpha {reading.alpha}: leave it out")
        self._check_shapes(format)
        if not format.alpha and (clear := self._every["clear"].sum()):
            self.notes.append(
                f"{clear:,} picture(s) have transparent parts, which are made white"
                + "; --alpha channel keeps alpha as a channel" * request.chooses_format
            )
        return format

    def _name_first(self, chosen: np.ndarray) -> str:
        """Name the first picture for which a mask over all the splits is true."""
        position = int(chosen.argmax())
        for examples in self._splits.values():
            if position < len(examples.inputs):
                break
            position -= len(examples.inputs)
        return name_picture(examples.inputs, examples.origin, position)

    def _choose_size(self) -> InputFormat:
        """Take the size from `--image-size`, else from the model, else from the pictures."""
        format, crop, size = self._request.format, self._reading.crop, self._reading.image_size
        if format is None and crop in (None, "none"):
            format = InputFormat((*_scale_down(*self._sides), 1), crop="none")
        elif format is None and self.photographs:
            format = InputFormat((SMALL_SIDE, SMALL_SIDE, 1), round(SMALL_SIDE / CENTRE_FRACTION))
        elif format is None:
            format = InputFormat((*self._sides, 1))
        elif crop == "none":
            format = replace(format, crop="none", short_side=None)
        elif crop:
            format = replace(format, crop="center")
        *depth, height, width, channels = format.shape
        if size:
            short_side = format.short_side and round(format.short_side * size / min(height, width))
            format = replace(format, shape=(*depth, size, size, channels), short_side=short_side)
            height = width = size
        if self._request.chooses_format:
            whole = format.crop == "none"
            self.notes.append(
                f"pictures of about {self._sides[0]}x{self._sides[1]} are "
                f"{'read whole at' if whole else 'cut to their centre, at'} {height}x{width}; "
                f"see --image-size and --crop{'' if whole else ' none'}"
            )
        return format

    def _check_old_reading(self, format: InputFormat) -> None:
        """Refuse what a format without `full_depth` cannot read, and say what it leaves out."""
        every = self._every
        self._check_bands(np.isin(every["bands"], (1, 3, 4)), format)
        if several := (every["pages"] > 1).sum():
            self.notes.append(f"{several:,} picture(s) have several frames; the first is used")
        if more := (every["bands"] == 4).sum():
            self.notes.append(f"{more:,} picture(s) have four bands; the first three are used")

    def _choose_white_level(self) -> float | None:
        model, given = self._request.format, self._reading.white_level
        stored, deep = model.white_level if model else None, self._every[self._every["deep"]]
        if not len(deep):
            return given or stored
        level = given or stored or self._measure_white_level(deep)
        if self._request.chooses_format or not stored:
            self.notes.append(
                f"{len(deep):,} picture(s) have over 8 bits, and {level:g} is taken as their "
                "white; see --white-level"
            )
        return float(level)

    def _measure_white_level(self, deep: np.ndarray) -> float:
        """Find one level for all pictures. For a trained model, it is not ours to choose."""
        model, train = self._request.format, self._train[self._train["deep"]]
        peak = float(
            np.quantile((train if len(train) else deep)["peak"], WHITE_QUANTILE, method="higher")
        )
        if deep["float"].any():
            level = 1 if peak == 0 or 0.25 < peak <= 1 else 255 if 64 < peak <= 255 else peak
            usual = 255
        else:
            level, usual = max(255, 2 ** int(peak).bit_length() - 1), WHITE_OF_16_BITS
        if model is None or level == usual or (model.full_depth and self._request.chooses_format):
            return level
        raise UserError(
            f"{self._name_first(self._every['deep'])} has over 8 bits, with values up to about "
            f"{peak:g}, and the model does not say which value is white; give --white-level "
            f"{level:g}, or --white-level {usual} if such pictures are meant to be read as "
            f"{'they are' if usual == 255 else '16-bit ones'}"
        )

    def _check_pages(self, format: InputFormat) -> None:
        several = self._every["pages"] > 1
        if several.any() and not format.pages:
            first = self._every[several][0]
            # That is how tifffile saves an array [height, width, bands] unless it is told the axes.
            as_rows = first["pages"] >= first["width"] and first["bands"] == 1
            raise UserError(
                f"{several.sum():,} picture(s) have several pages or frames, such as "
                f"{self._name_first(several)} with {first['pages']} of {first['height']}x"
                f"{first['width']}; give --axes CHW if they are channels, --axes DHW if they are "
                f"a volume, {'--axes HWC if they are rows, ' * bool(as_rows)}"
                "or --axes HW to read only the first"
            )
        if format.pages == "HW" and self._request.chooses_format:
            self.notes.append("only the first page of each file is read, as --axes HW says")

    def _choose_channels(self, format: InputFormat) -> InputFormat:
        """Give the format a channel for each band, and a depth if the pages are a volume."""
        model, train = self._request.format, self._train
        counts, frequencies = np.unique(train["bands"], return_counts=True)
        photographic = set(counts) <= {1, 3}
        bands = int(counts.max() if photographic else counts[frequencies.argmax()])
        if model and photographic and bands == 1 and model.shape[-1] - model.alpha == 3:
            bands = 3  # Weights for colour take grey as it is. Others are adapted to the bands.
        alpha = self._choose_alpha(format)
        depth = (int(self._every["depth"].max()),) * (format.pages == "DHW")
        if depth and (shallow := (self._every["depth"] < depth[0]).sum()):
            self.notes.append(f"{shallow:,} volume(s) are padded to the depth of {depth[0]} pages")
        if alpha:
            self.notes.append(
                "alpha is kept as the last channel; --alpha white makes transparent parts white"
            )
        return replace(format, shape=(*depth, *format.shape[-3:-1], bands + alpha), alpha=alpha)

    def _choose_alpha(self, format: InputFormat) -> bool:
        """Keep a band that every picture has and uses, since it may be a stain or near infrared."""
        model, train, given = self._request.format, self._train, self._reading.alpha
        if format.pages in ("CHW", "HWC") and self._every["pages"].max() > 1:
            if given == "channel":
                raise UserError(f"--alpha channel needs pages without --axes {format.pages}")
            return False
        if given:
            return given == "channel"
        # Trained weights for photographs suit cut-outs on white. Instruments write TIFFs instead.
        if model and not model.alpha and train["plain"].all():
            return False
        return bool(train["alpha"].all() and train["clear"].any()) or bool(model and model.alpha)

    def _check_shapes(self, format: InputFormat) -> None:
        every, wanted = self._every, format.shape[-1] - format.alpha
        convertible = wanted in (1, 3) and format.pages not in ("CHW", "HWC")
        self._check_bands(np.isin(every["bands"], (1, 3) if convertible else wanted), format)
        depth = format.shape[0] if len(format.shape) == 4 else 1
        if (deeper := every["depth"] > depth).any():
            raise UserError(
                f"{self._name_first(deeper)} has {every['depth'][deeper][0]} pages, and the model "
                f"takes at most {depth}; give it files like those that it was trained on"
            )

    def _check_bands(self, fitting: np.ndarray, format: InputFormat) -> None:
        if not fitting.all():
            wanted = format.shape[-1] - format.alpha
            raise UserError(
                f"{(~fitting).sum():,} picture(s) do not have the {wanted} "
                f"channel(s) of the training data, such as {self._name_first(~fitting)} with "
                f"{self._every['bands'][~fitting][0]}; replace or remove them"
            )


def _scale_down(height: int, width: int) -> tuple[int, int]:
    """Choose a size of about the same shape, and of about the area of the largest small picture."""
    short, long = sorted((height, width))
    steps = math.ceil(SMALL_SIDE * math.sqrt(short / long) / SIDE_STEP)
    if long <= SMALL_SIDE or short < SIDE_STEP:
        return height, width
    sides = steps * SIDE_STEP, round(steps * long / short) * SIDE_STEP
    return sides if height <= width else sides[::-1]
