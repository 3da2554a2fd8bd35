"""Decoding pictures and bringing them to a model's input size."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

Picture = np.ndarray | bytes  # Pixels (h, w, 1 or 3) as uint8, or the bytes of an image file.
DECODING_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class View(NamedTuple):
    """Resize the shorter side to size / crop_fraction, then crop size × size from the centre."""

    size: int
    crop_fraction: float = 1.0


def decode(picture: Picture) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, with white behind transparency."""
    if isinstance(picture, np.ndarray):
        grey = picture.shape[-1] == 1
        return Image.fromarray(picture[..., 0]).convert("RGB") if grey else Image.fromarray(picture)
    image: Image.Image = Image.open(io.BytesIO(picture))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def centre(image: Image.Image, view: View) -> np.ndarray:
    """The test transform, bilinear and antialiased as in torchvision: → (size, size, 3)."""
    short = math.floor(view.size / view.crop_fraction)
    width, height = (short * side // min(image.size) for side in image.size)
    left, top = (round((side - view.size) / 2) for side in (width, height))
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized.crop((left, top, left + view.size, top + view.size)))
