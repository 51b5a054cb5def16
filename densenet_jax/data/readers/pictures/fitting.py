"""Bringing one picture to a network's size, scale and channels, with or without augmentation."""

import math

import numpy as np
from PIL import Image

from densenet_jax.data.description import InputFormat
from densenet_jax.data.readers.pictures.decoding import (
    Picture,
    Raster,
    decode,
    open_picture,
    read_raster,
)

CROP_AREA = (0.08, 1.0)
CROP_ASPECT = 4 / 3
COLOUR_JITTER = 0.4
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_planes(
    picture: Picture, format: InputFormat, plain: bool, cropped: bool
) -> list[Image.Image]:
    """Decode a picture into images that Pillow can resize.

    Args:
        picture: The picture.
        format: How to read it.
        plain: Whether Pillow alone reads all of it, which is faster.
        cropped: Whether a random crop will be taken from it.

    Returns:
        Images on a scale of 0 to 255, whose bands are the channels of each page in turn.
    """
    height, width, channels = format.shape[-3:]
    if format.full_depth and not plain:
        values = _make_channels(read_raster(picture, format.pages == "HW"), format)
        return [Image.fromarray(band) for page in values for band in np.moveaxis(page, -1, 0)]
    with open_picture(picture) as file:
        # A JPEG decodes far faster at a reduced size. These leave even the smallest crop at least
        # as many pixels as the network takes. A centre crop needs them all, to match timm's.
        if file is not picture and cropped:
            file.draft(None, (math.ceil(max(height, width) / CROP_AREA[0] ** 0.5),) * 2)
        elif file is not picture and format.crop == "none":
            file.draft(None, (2 * min(height, width),) * 2)
        image = decode(file)
    return [image.convert("L") if channels == 1 and image.mode == "RGB" else image]


def arrange_pages(values: np.ndarray, axes: str) -> np.ndarray:
    """Put a file's pages where `--axes` says that they belong.

    Args:
        values: [pages, height, width, bands], as the file has them.
        axes: As `InputFormat.pages`.

    Returns:
        [depth, height, width, channels]. The depth is 1 unless the pages are a volume.
    """
    if axes == "CHW":
        return np.moveaxis(values, 0, 2).reshape(1, *values.shape[1:3], -1)
    if axes == "HWC" and len(values) > 1:  # tifffile saves such an array with a page for each row.
        return values.reshape(1, *values.shape[:2], -1)
    return values


def fit_picture(planes: list[Image.Image], format: InputFormat) -> np.ndarray:
    """Bring a picture to the format's size, as its `crop` says.

    Args:
        planes: As `read_planes` returns them.
        format: The format.

    Returns:
        The pixels, in the format's shape.
    """
    fit = _fit_whole if format.crop == "none" else _crop_centre
    return _stack([fit(plane, format) for plane in planes], format)


def crop_randomly(
    planes: list[Image.Image], format: InputFormat, random: np.random.Generator
) -> np.ndarray:
    """Cut out a random part of a picture and scale it to the format's size, as for ImageNet.

    Args:
        planes: As `read_planes` returns them.
        format: The format.
        random: Decides the part.

    Returns:
        The pixels, in the format's shape.
    """
    height, width = format.shape[-3:-1]
    box = _draw_box(*planes[0].size, width / height, random)
    parts = [plane.resize((width, height), _choose_filter(format), box) for plane in planes]
    return _stack([np.asarray(part) for part in parts], format)


def flip_and_jitter(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Mirror a picture half of the time, and change its brightness, contrast and saturation.

    Args:
        pixels: [..., width, channels].
        random: Decides the changes.

    Returns:
        An array of the same shape and type.
    """
    values = pixels[..., :: random.choice((1, -1)), :].astype(np.float32)
    brightness, contrast, saturation = (1 + COLOUR_JITTER * random.uniform(-1, 1, 3)).tolist()
    grey = (values @ LUMA)[..., None] if values.shape[-1] == 3 else values
    values = grey + saturation * (values - grey)
    values = brightness * (grey.mean() + contrast * (values - grey.mean()))
    return _round_like(values.clip(0, 255) if pixels.dtype == np.uint8 else values, pixels)


def _make_channels(raster: Raster, format: InputFormat) -> np.ndarray:
    """Return [depth, height, width, channels] on a scale of 0 to 255."""
    values = stored = raster.values
    has_alpha = raster.alpha
    if stored.dtype != np.uint8:
        values = (stored / ((format.white_level or 255) / 255)).astype(np.float32)
    colours = values[..., :-1] if has_alpha else values
    if has_alpha and not format.alpha:
        opacity = stored[..., -1:] / (1 if stored.dtype.kind == "f" else np.iinfo(stored.dtype).max)
        colours = _round_like(colours * opacity + 255 * (1 - opacity), values)
    colours = arrange_pages(colours, format.pages)
    wanted = format.shape[-1] - format.alpha
    if (colours.shape[-1], wanted) == (3, 1):
        colours = _round_like(colours @ LUMA, values)[..., None]
    if not format.alpha:
        return (
            colours.repeat(wanted // colours.shape[-1], -1) if len(format.shape) == 4 else colours
        )
    alpha = values[..., -1:] if has_alpha else np.full_like(values[..., :1], 255)
    return np.concatenate([np.broadcast_to(colours, (*colours.shape[:-1], wanted)), alpha], -1)


def _round_like(values: np.ndarray, model: np.ndarray) -> np.ndarray:
    return (np.rint(values) if model.dtype == np.uint8 else values).astype(model.dtype)


def _choose_filter(format: InputFormat) -> Image.Resampling:
    return Image.Resampling[format.interpolation.upper()]


def _fit_whole(image: Image.Image, format: InputFormat) -> np.ndarray:
    """Scale a picture until it just lies within the format, and pad it evenly on both sides."""
    height, width = format.shape[-3:-1]
    scale = min(width / image.width, height / image.height)
    wide, high = max(1, round(scale * image.width)), max(1, round(scale * image.height))
    pixels = np.asarray(image.resize((wide, high), _choose_filter(format)))
    if (wide, high) == (width, height):
        return pixels
    # The margins continue the background, which is taken to be the median of the picture's border.
    border = np.sort(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
    padded = np.full((height, width, *pixels.shape[2:]), border[len(border) // 2])
    top, left = (height - high) // 2, (width - wide) // 2
    padded[top : top + high, left : left + wide] = pixels
    return padded


def _crop_centre(image: Image.Image, format: InputFormat) -> np.ndarray:
    """Scale a picture and cut out its centre, rounding as torchvision and timm do."""
    height, width = format.shape[-3:-1]
    cover = (format.short_side,) * 2 if format.short_side else (width, height)
    if cover[0] * image.height >= cover[1] * image.width:
        size = cover[0], int(cover[0] * image.height / image.width)
    else:
        size = int(cover[1] * image.width / image.height), cover[1]
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    image = image.resize(size, _choose_filter(format))
    return np.asarray(image.crop((left, top, left + width, top + height)))


def _stack(planes: list[np.ndarray], format: InputFormat) -> np.ndarray:
    """Join planes of the format's height and width. Grey is repeated to make colour."""
    if len(format.shape) == 3:
        bands = np.atleast_3d(planes[0]) if len(planes) == 1 else np.stack(planes, -1)
        return np.broadcast_to(bands, format.shape)
    depth, height, width, channels = format.shape
    volume = np.moveaxis(np.reshape(planes, (-1, channels, height, width)), 1, -1)
    missing = depth - len(volume)
    margins = [(missing // 2, missing - missing // 2), (0, 0), (0, 0), (0, 0)]
    return np.pad(volume, margins, constant_values=np.median(volume[:, 0])) if missing else volume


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
