"""Decoding one picture. Pillow reads 8-bit files, and tifffile and its codecs read the others."""

import io
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

Picture = str | bytes | Image.Image  # A path, a file's content, or a picture in memory.

# Only these are opened, because Pillow runs outside programs to decode some others.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_ASPECT = 1_000
MAX_VALUES = 1 << 30

# Without a handler, Python would print tifffile's remarks on metadata that we ignore.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Raster(NamedTuple):
    """All that a file holds, upright, with the values that it stores."""

    values: np.ndarray  # [pages, height, width, bands]
    alpha: bool  # Whether the last band says how opaque a pixel is.
    pillow_format: str = ""  # Such as "JPEG", if Pillow decoded it. "PIL" for an image in memory.


@contextmanager
def open_picture(picture: Picture) -> Iterator[Image.Image]:
    """Open a picture without decoding it, and refuse one that is absurdly narrow.

    Args:
        picture: A path, a file's content, or a PIL image, which is left open afterwards.

    Yields:
        The PIL image.
    """
    file = io.BytesIO(picture) if isinstance(picture, bytes) else picture
    with (
        nullcontext(file)
        if isinstance(file, Image.Image)
        else Image.open(file, formats=FORMATS) as image
    ):
        _check_sides(*image.size)
        yield image


def decode(image: Image.Image) -> Image.Image:
    """Decode one frame with Pillow, turn it upright, and make its transparent parts white.

    Args:
        image: An open picture in any mode.

    Returns:
        The picture on a scale of 0 to 255, in mode L or RGB, or F if it has more than 8 bits.
    """
    image = _turn_image_upright(image)
    if image.mode.startswith("I"):
        # Dividing by 257 takes 16 bits to 0..255. Pillow's own conversion would clip instead.
        return Image.fromarray(np.asarray(image, np.float32) / 257)
    if image.mode == "F":
        _check_finite(np.asarray(image))
        return image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def read_raster(picture: Picture, first_page: bool = False) -> Raster:
    """Decode every page and band of a picture, at its full depth.

    Args:
        picture: The picture. A PIL image gives only the frame that it is at.
        first_page: Whether to leave out the later pages.

    Returns:
        Its values.
    """
    raster = _read_tiff(picture, first_page) if _is_tiff(picture) else None
    if raster is None:
        with open_picture(picture) as file:
            # The later frames of a camera's MPO file are previews of the first.
            has_pages = file is not picture and file.format != "MPO" and not first_page
            if not isinstance(picture, Image.Image) and _has_deep_colour(file):
                raster = _read_deep_png(picture, file)
            else:
                raster = _read_frames(file, has_pages and getattr(file, "is_animated", False))
    _check_finite(raster.values)
    return raster


def _is_tiff(picture: Picture) -> bool:
    if isinstance(picture, str):
        with open(picture, "rb", buffering=0) as file:  # noqa: PTH123 (A Path is slower.)
            return file.read(4) in TIFF_STARTS
    return isinstance(picture, bytes) and picture[:4] in TIFF_STARTS


def _read_tiff(picture: Picture, first_page: bool) -> Raster | None:
    """Decode a TIFF. One whose values are not intensities, such as a palette's, gives None."""
    import tifffile

    assert not isinstance(picture, Image.Image)
    with tifffile.TiffFile(io.BytesIO(picture) if isinstance(picture, bytes) else picture) as file:
        page = file.pages.first
        intensities = page.photometric in (
            tifffile.PHOTOMETRIC.MINISBLACK,
            tifffile.PHOTOMETRIC.RGB,
        )
        if page.bitspersample < 8 or (page.bitspersample == 8 and not intensities):
            return None
        _check_sides(page.imagewidth, page.imagelength)
        if len(file.pages) == 1 and not file.is_imagej:  # ImageJ may store a stack as one page.
            parts: list[tifffile.TiffPage | tifffile.TiffPageSeries] = [page]
        else:  # Thumbnails and the smaller levels of a pyramid only repeat the picture.
            whole = [part for part in file.series if not part.keyframe.is_reduced]
            parts = [*(whole or file.series)[: 1 if first_page else None]]
        if sum(math.prod(part.shape) for part in parts) > MAX_VALUES:
            raise ValueError(f"over {MAX_VALUES:,} values")
        stacks = [_order_axes(part.asarray(maxworkers=1), part.axes) for part in parts]
        orientation = page.tags.valueof("Orientation", 1)
    values = _join_pages(stacks)[: 1 if first_page else None]
    if values.dtype.kind not in "uif":
        raise ValueError(f"its values are {values.dtype}")
    alpha = values.shape[-1] in (2, 4) and any(page.extrasamples)
    return Raster(_turn_upright(values, orientation), alpha)


def _order_axes(values: np.ndarray, axes: str) -> np.ndarray:
    """Bring an array with tifffile's `axes` to [pages, height, width, bands]."""
    bands = [place for place, axis in enumerate(axes) if axis in "CS"]
    sides = [axes.index("Y"), axes.index("X")]
    pages = [place for place in range(len(axes)) if place not in (*bands, *sides)]
    shape = [values.shape[place] for place in sides]
    count = math.prod(values.shape[place] for place in pages)
    return values.transpose(*pages, *sides, *bands).reshape(count, *shape, -1)


def _join_pages(stacks: list[np.ndarray]) -> np.ndarray:
    if len({stack.shape[1:] for stack in stacks}) > 1:
        raise ValueError("its pages differ in size; --axes HW reads only the first")
    return stacks[0] if len(stacks) == 1 else np.concatenate(stacks)


def _has_deep_colour(file: Image.Image) -> bool:
    """Whether Pillow would cut the file's values to 8 bits, as it does with all but grey."""
    if file.format not in ("PNG", "PPM") or file.mode not in ("RGB", "RGBA"):
        return False
    layout = file.tile[0][3]  # type: ignore[attr-defined]
    if file.format == "PPM" and isinstance(layout, tuple) and layout[-1] > 255:
        raise ValueError("colour of over 8 bits is not read from PPM; save it as PNG or TIFF")
    return ";16" in str(layout)


def _read_deep_png(picture: str | bytes, file: Image.Image) -> Raster:
    import imagecodecs

    content = Path(picture).read_bytes() if isinstance(picture, str) else picture
    values = _turn_upright(imagecodecs.png_decode(content)[None], _find_orientation(file))
    return Raster(values, values.shape[-1] in (2, 4))


def _read_frames(file: Image.Image, every: bool) -> Raster:
    frames = [frame.copy() for frame in ImageSequence.Iterator(file)] if every else [file]
    frames = [_turn_image_upright(frame) for frame in frames]
    alpha = False
    if not frames[0].mode.startswith(("I", "F")):
        alpha = any(frame.has_transparency_data for frame in frames)
        grey = all(frame.mode in ("1", "L", "LA") for frame in frames)
        mode = ("L" if grey else "RGB") + "A" * alpha
        frames = [frame if frame.mode == mode else frame.convert(mode) for frame in frames]
    values = _join_pages([np.atleast_3d(np.asarray(frame))[None] for frame in frames])
    return Raster(values, alpha, file.format or "PIL")


def _find_orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _turn_image_upright(image: Image.Image) -> Image.Image:
    image.load()  # Pillow turns a TIFF as it loads it, and then drops the tag.
    return ImageOps.exif_transpose(image) if _find_orientation(image) > 1 else image


def _turn_upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation, from 1 to 8, to [pages, height, width, bands]."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(1, 2)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return values[:, ::down, ::across]


def _check_sides(width: int, height: int) -> None:
    if not 0 < max(width, height) <= MAX_ASPECT * min(width, height):
        raise ValueError(f"one side is over {MAX_ASPECT:,} times the other")


def _check_finite(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
