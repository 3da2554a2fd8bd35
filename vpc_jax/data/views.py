"""Square views of pictures, as (size, size, 3) uint8. A box is in shares of a picture's sides."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vpc_jax.data.images import Picture, decode

try:
    import cykooz_resizer as simd
except ImportError:  # It has no wheel for Linux on ARM.
    simd = None

_SMALL = 128  # Pixels a side, up to which Pillow is quick enough.
Box = Sequence[Any]  # Left, top, right and bottom.


class View(NamedTuple):
    """Resize the shorter side to size / crop_fraction, then crop size × size from the centre."""

    size: int
    crop_fraction: float = 1.0

    def box(self, sides: Any) -> Box:
        """For `sides` = (width, height), an int array of NumPy or JAX."""
        resized = math.floor(self.size / self.crop_fraction) * sides // sides.min()
        corner = ((resized - self.size) / 2).round()
        return [*corner / resized, *(corner + self.size) / resized]


def random_box(draws: Any, min_area: float, aspect: float = 1.0) -> tuple[Any, Any, Any, Any]:
    """Left, top, width and height in shares of the sides, from (4, ...) uniform draws.

    The area is uniform from `min_area` to 1, and the shape log-uniform from 3:4 to 4:3. A box that
    does not fit is clipped. `aspect` is the image's width / height.
    """
    area, ratio = min_area + (1 - min_area) * draws[0], (4 / 3) ** (2 * draws[1] - 1) / aspect
    width, height = ((area * ratio) ** 0.5).clip(0, 1), ((area / ratio) ** 0.5).clip(0, 1)
    return draws[2] * (1 - width), draws[3] * (1 - height), width, height


def _resized(image: Image.Image, size: int, box: Box, quick: bool = False) -> Image.Image:
    """Bilinear and antialiased, as in torchvision. `quick` may round up to two levels apart."""
    corners = (min(float(x), 1) * side for x, side in zip(box, 2 * image.size, strict=True))
    left, top, right, bottom = corners
    if not (quick and simd and image.mode == "RGB" and max(size, *image.size) > _SMALL):
        return image.resize((size, size), Image.Resampling.BILINEAR, (left, top, right, bottom))
    bilinear = simd.ResizeAlg.convolution(simd.FilterType.bilinear)
    options = simd.ResizeOptions(
        bilinear, False, simd.CropBox(left, top, right - left, bottom - top)
    )
    whole = simd.ImageData(*image.size, simd.PixelType.U8x4, image.tobytes("raw", "RGBX"))
    simd.Resizer().resize(whole, part := simd.ImageData(size, size, simd.PixelType.U8x4), options)
    return Image.frombytes("RGB", (size, size), part.get_buffer(), "raw", "RGBX")


def centre(picture: Picture, view: View) -> np.ndarray:
    """The test transform, computing only the pixels that the crop keeps."""
    image = decode(picture, view.size / view.crop_fraction)
    return np.asarray(_resized(image, view.size, view.box(np.array(image.size))))


def _for_training(picture: Picture, size: int, side: float, box: Callable[..., Box]) -> np.ndarray:
    return np.asarray(decode(picture, side, lambda x: _resized(x, size, box(*x.size), quick=True)))


def quick_centre(picture: Picture, view: View) -> np.ndarray:
    """Nearly `centre`, for training, where decoding sets the pace."""
    side = view.size / view.crop_fraction
    return _for_training(picture, view.size, side, lambda *sides: view.box(np.array(sides)))


def random_crop(picture: Picture, view: View, draws: np.ndarray, min_area: float) -> np.ndarray:
    """A `random_box` of the picture at its full size."""

    def box(picture_width: int, picture_height: int) -> Box:
        left, top, width, height = random_box(draws, min_area, picture_width / picture_height)
        return left, top, left + width, top + height

    side = view.size / min(random_box(draws, min_area)[2:])
    return _for_training(picture, view.size, side, box)


def one_pixel(picture: Picture, view: View) -> np.ndarray:
    """The least that can be asked which still reads the whole file."""
    return np.asarray(decode(picture, 1, lambda image: image.crop((0, 0, 1, 1))))
