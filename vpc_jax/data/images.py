"""Decoding pictures as people save them."""

import contextlib
import functools
import io
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps

pillow_heif.register_heif_opener()

MAX_PIXELS = 170_000_000  # Just below the size at which Pillow refuses.
FORMATS = (
    *("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"),
    *("AVIF", "HEIF", "JPEG2000", "PPM", "ICO", "PSD", "TGA"),
)
_OVERSAMPLING = 3  # Stored pixels that each pixel of a view is averaged from, at least.


class Unreadable(Exception):
    """Why a picture cannot be used, as a phrase."""


# Pixels (h, w, 1 or 3) as uint8, a Pillow image, the bytes of an image file, its path, or the
# cause for which it has already failed.
Picture = np.ndarray | Image.Image | bytes | str | Unreadable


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


def _opaque(image: Image.Image) -> Image.Image:
    """Upright, with 8 bits and white behind transparency, as grey, RGB or CMYK."""
    image.load()
    kind = image.format
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":
        image = _eight_bits(image, kind)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and (transform := _to_srgb(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _skip_fine_detail(image: Image.Image, side: float) -> None:
    """Has a JPEG decode at 1/2, 1/4 or 1/8 of its size, if that is still far above `side`.

    The factor divides both sides, so that no pixel moves.
    """
    spare = min(image.size) / (_OVERSAMPLING * side)
    if image.format in ("JPEG", "MPO") and spare >= 2:
        factor = math.gcd(8, 2 ** int(math.log2(spare)), *image.size)
        image.draft(None, (image.width // factor, image.height // factor))


@contextlib.contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    if isinstance(picture, Unreadable):
        raise picture
    if isinstance(picture, np.ndarray):
        yield Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)
    elif isinstance(picture, Image.Image):
        yield picture
    else:
        with open(picture, "rb") if isinstance(picture, str) else io.BytesIO(picture) as file:
            yield Image.open(file, formats=FORMATS)


def decode(
    picture: Picture,
    side: float = math.inf,
    shrink: Callable[[Image.Image], Image.Image] = lambda image: image,
) -> Image.Image:
    """As a viewer shows it: upright, 8-bit sRGB, with white behind transparency.

    The caller needs `side` pixels along the shorter side. `shrink(image)` comes before the colour
    profile, which is slow to apply.
    """
    try:
        with _opened(picture) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            _skip_fine_detail(image, side)
            profile, image = image.info.get("icc_profile"), _opaque(image)
            return _in_srgb(shrink(image), profile)
    except Image.DecompressionBombError as error:
        raise Unreadable(f"it is above the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise Unreadable("it is not an image in a known format") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise Unreadable(f"it cannot be decoded: {error}") from error
