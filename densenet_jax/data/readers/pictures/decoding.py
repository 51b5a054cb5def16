"""One picture: decoding it, and bringing it to a network's size with or without augmentation."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from PIL import Image, ImageOps

from densenet_jax.data.description import InputFormat

Picture = str | bytes | Image.Image  # A path, a file's content, or a picture in memory.

# Only these are opened, because Pillow runs outside programs to decode some others.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
MAX_ASPECT = 1_000
CROP_AREA = (0.08, 1.0)
CROP_ASPECT = 4 / 3
COLOUR_JITTER = 0.4
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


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
        if not 0 < max(image.size) <= MAX_ASPECT * min(image.size):
            raise ValueError(f"one side is over {MAX_ASPECT:,} times the other")
        yield image


def decode(image: Image.Image) -> Image.Image:
    """Decode a picture, turn it upright, and make its transparent parts white.

    Args:
        image: An open picture in any mode.

    Returns:
        The picture on a scale of 0 to 255, in mode L or RGB, or F if it has more than 8 bits.
    """
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Dividing by 257 takes 16 bits to 0..255. Pillow's own conversion would clip instead.
        return Image.fromarray(np.asarray(image, np.float32) / 257)
    if image.mode == "F":
        if not np.isfinite(np.asarray(image)).all():
            raise ValueError("it holds NaN or infinity")
        return image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def crop_centre(picture: Picture, format: InputFormat) -> np.ndarray:
    """Scale a picture and cut out its centre, rounding as torchvision and timm do.

    Args:
        picture: The picture.
        format: The size to bring it to.

    Returns:
        Its pixels [height, width, channels].
    """
    height, width, channels = format.shape
    with open_picture(picture) as file:
        image = _match_channels(decode(file), channels)
    cover = (format.short_side,) * 2 if format.short_side else (width, height)
    if cover[0] * image.height >= cover[1] * image.width:
        size = cover[0], int(cover[0] * image.height / image.width)
    else:
        size = int(cover[1] * image.width / image.height), cover[1]
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    image = image.resize(size, Image.Resampling[format.interpolation.upper()])
    return _to_array(image.crop((left, top, left + width, top + height)), channels)


def crop_randomly(picture: Picture, format: InputFormat, seed: int) -> np.ndarray:
    """Augment a picture as is usual on ImageNet: a random resized crop, a flip and colour jitter.

    Args:
        picture: The picture.
        format: The size to bring it to.
        seed: Decides every random choice.

    Returns:
        Its pixels [height, width, channels].
    """
    height, width, channels = format.shape
    random = np.random.default_rng(seed)
    with open_picture(picture) as file:
        if file is not picture:
            # A JPEG decodes far faster at a reduced size. This one leaves even the smallest crop
            # at least as many pixels as the network takes.
            file.draft(None, (math.ceil(max(height, width) / CROP_AREA[0] ** 0.5),) * 2)
        image = _match_channels(decode(file), channels)
    box = _draw_box(image.width, image.height, width / height, random)
    image = image.resize((width, height), Image.Resampling[format.interpolation.upper()], box)
    pixels = _to_array(image, channels)[:, :: random.choice((1, -1))]
    jittered = _jitter(pixels.astype(np.float32), random)
    return jittered if image.mode == "F" else np.rint(jittered.clip(0, 255)).astype(np.uint8)


def _match_channels(image: Image.Image, channels: int) -> Image.Image:
    return image.convert("L") if channels == 1 and image.mode == "RGB" else image


def _to_array(image: Image.Image, channels: int) -> np.ndarray:
    return np.broadcast_to(np.atleast_3d(np.asarray(image)), (image.height, image.width, channels))


def _draw_box(
    width: int, height: int, aspect: float, random: np.random.Generator
) -> tuple[float, float, float, float]:
    """Draw a crop's left, top, right and bottom. After ten that do not fit, the last is clipped."""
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
