"""One picture: decoding it, and bringing it to a network's size with or without augmentation."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from PIL import Image, ImageOps

from densenet_jax.data.description import InputFormat

Picture = str | bytes | Image.Image  # A path, a file's content, or a picture in memory.

# Pillow hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
MAX_ASPECT = 1_000
CROP_AREA = (0.08, 1.0)
CROP_ASPECT = 4 / 3
COLOUR_JITTER = 0.4
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@contextmanager
def opened(picture: Picture) -> Iterator[Image.Image]:
    file = io.BytesIO(picture) if isinstance(picture, bytes) else picture
    with (
        nullcontext(file)
        if isinstance(file, Image.Image)
        else Image.open(file, formats=FORMATS) as image
    ):
        if not 0 < max(image.size) <= MAX_ASPECT * min(image.size):
            raise ValueError(f"one side is over {MAX_ASPECT:,} times the other")
        yield image


def decode(image: Image.Image) -> Image.Image:
    """Upright, opaque, and on a scale of 0 to 255: mode L, RGB, or F for more than 8 bits."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        return Image.fromarray(np.asarray(image, np.float32) / 257)  # Pillow would clip at 255.
    if image.mode == "F":
        if not np.isfinite(np.asarray(image)).all():
            raise ValueError("it holds NaN or infinity")
        return image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def centre_view(picture: Picture, format: InputFormat) -> np.ndarray:
    """[height, width, channels]: scaled and cut with the rounding of torchvision and timm."""
    height, width, channels = format.shape
    with opened(picture) as file:
        image = _in_channels(decode(file), channels)
    cover = (format.short_side,) * 2 if format.short_side else (width, height)
    if cover[0] * image.height >= cover[1] * image.width:
        size = cover[0], int(cover[0] * image.height / image.width)
    else:
        size = int(cover[1] * image.width / image.height), cover[1]
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    image = image.resize(size, Image.Resampling[format.interpolation.upper()])
    return _pixels(image.crop((left, top, left + width, top + height)), channels)


def random_view(picture: Picture, format: InputFormat, seed: int) -> np.ndarray:
    """[height, width, channels]: ImageNet's random resized crop, flip and colour jitter."""
    height, width, channels = format.shape
    random = np.random.default_rng(seed)
    with opened(picture) as file:
        if file is not picture:
            # JPEG decodes far faster at a reduced size, which still holds the smallest crop.
            file.draft(None, (math.ceil(max(height, width) / CROP_AREA[0] ** 0.5),) * 2)
        image = _in_channels(decode(file), channels)
    box = _random_box(image.width, image.height, width / height, random)
    image = image.resize((width, height), Image.Resampling[format.interpolation.upper()], box)
    pixels = _pixels(image, channels)[:, :: random.choice((1, -1))]
    jittered = _jitter(pixels.astype(np.float32), random)
    return jittered if image.mode == "F" else np.rint(jittered.clip(0, 255)).astype(np.uint8)


def _in_channels(image: Image.Image, channels: int) -> Image.Image:
    return image.convert("L") if channels == 1 and image.mode == "RGB" else image


def _pixels(image: Image.Image, channels: int) -> np.ndarray:
    return np.broadcast_to(np.atleast_3d(np.asarray(image)), (image.height, image.width, channels))


def _random_box(
    width: int, height: int, aspect: float, random: np.random.Generator
) -> tuple[float, float, float, float]:
    for _ in range(10):
        area = width * height * random.uniform(*CROP_AREA)
        ratio = aspect * CROP_ASPECT ** random.uniform(-1, 1)
        wide, high = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if wide <= width and high <= height:
            break
    wide, high = min(wide, width), min(high, height)
    left, top = random.uniform(0, width - wide), random.uniform(0, height - high)
    return left, top, min(left + wide, width), min(top + high, height)


def _jitter(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    brightness, contrast, saturation = (1 + COLOUR_JITTER * random.uniform(-1, 1, 3)).tolist()
    grey = (pixels @ LUMA)[..., None] if pixels.shape[-1] == 3 else pixels
    pixels = grey + saturation * (pixels - grey)
    return np.asarray(brightness * (grey.mean() + contrast * (pixels - grey.mean())))
