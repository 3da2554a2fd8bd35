"""Decoding pictures and bringing them to a model's input size."""

import contextlib
import functools
import io
import math
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps

pillow_heif.register_heif_opener()

# Pixels (h, w, 1 or 3) as uint8, the bytes of an image file, or its path.
Picture = np.ndarray | bytes | str
MAX_PIXELS = 170_000_000  # Just below the size at which Pillow refuses.
FORMATS = (
    *("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"),
    *("AVIF", "HEIF", "JPEG2000", "PPM", "ICO", "PSD", "TGA"),
)


class Unreadable(Exception):
    """Why a picture cannot be used, as a phrase."""


class View(NamedTuple):
    """Resize the shorter side to size / crop_fraction, then crop size × size from the centre."""

    size: int
    crop_fraction: float = 1.0


def _eight_bits(image: Image.Image, kind: str | None) -> Image.Image:
    """Deep grey images, which Pillow's own conversion would clip at 255."""
    values = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode, kind) == ("I", "PPM"):
        white = 65535
    else:  # Floats and 32-bit integers declare no white level.
        levels = (1, 255) if image.mode == "F" else (255, 65535)
        white = next((level for level in levels if values.max() <= level), 0)
    if not (white and values.min() >= 0):
        raise Unreadable("its pixel values have no clear scale; save it with 8 or 16 bits")
    return Image.fromarray((values * np.float32(255 / white)).round().astype(np.uint8))


@functools.lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> Any:
    """None if there is nothing to convert. Like a viewer, this ignores an unfit profile."""
    with contextlib.suppress(ImageCms.PyCMSError, OSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not ImageCms.getProfileDescription(source).startswith("sRGB"):
            return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def as_shown(image: Image.Image) -> Image.Image:
    """As a viewer shows it: upright, 8-bit sRGB, with white behind transparency."""
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    profile = image.info.get("icc_profile")
    image.load()
    kind = image.format
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":
        image = _eight_bits(image, kind)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    if profile and image.mode in ("RGB", "CMYK") and (transform := _to_srgb(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def decode(picture: Picture) -> Image.Image:
    if isinstance(picture, np.ndarray):
        grey = picture.shape[-1] == 1
        return Image.fromarray(picture[..., 0]).convert("RGB") if grey else Image.fromarray(picture)
    try:
        with open(picture, "rb") if isinstance(picture, str) else io.BytesIO(picture) as file:
            return as_shown(Image.open(file, formats=FORMATS))
    except Image.DecompressionBombError as error:
        raise Unreadable(f"it is above the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise Unreadable("it is not an image in a known format") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise Unreadable(f"it cannot be decoded: {error}") from error


def _resized(image: Image.Image, size: int, box: Any) -> np.ndarray:
    """Bilinear and antialiased, as in torchvision. The box is in shares of the image's sides."""
    corners = tuple(min(float(x), 1) * side for x, side in zip(box, 2 * image.size, strict=True))
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, corners))  # type: ignore[arg-type]


def centre_box(sides: Any, view: View) -> list[Any]:
    """Left, top, right and bottom of the test view in shares of (width, height), an int array."""
    resized = math.floor(view.size / view.crop_fraction) * sides // sides.min()
    corner = ((resized - view.size) / 2).round()
    return [*corner / resized, *(corner + view.size) / resized]


def centre(image: Image.Image, view: View) -> np.ndarray:
    """The test transform, computing only the pixels that the crop keeps: → (size, size, 3)."""
    return _resized(image, view.size, centre_box(np.array(image.size), view))


def random_box(draws: Any, min_area: float, aspect: float = 1.0) -> tuple[Any, Any, Any, Any]:
    """Left, top, width and height in shares of the sides, from (4, ...) uniform draws.

    The area is uniform from `min_area` to 1, and the shape log-uniform from 3:4 to 4:3. A box that
    does not fit is clipped. `aspect` is the image's width / height.
    """
    area, ratio = min_area + (1 - min_area) * draws[0], (4 / 3) ** (2 * draws[1] - 1) / aspect
    width, height = ((area * ratio) ** 0.5).clip(0, 1), ((area / ratio) ** 0.5).clip(0, 1)
    return draws[2] * (1 - width), draws[3] * (1 - height), width, height


def random_crop(image: Image.Image, size: int, draws: np.ndarray, min_area: float) -> np.ndarray:
    """A `random_box` of the image: → (size, size, 3)."""
    left, top, width, height = random_box(draws, min_area, image.width / image.height)
    return _resized(image, size, (left, top, left + width, top + height))
