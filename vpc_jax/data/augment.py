"""Augmentation inside the step. Images are (n, h, w, 3) with pixels in [0, 255]."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from vpc_jax.data.views import random_box

_LUMA = (0.299, 0.587, 0.114)


def _each(values: Array) -> Array:
    return values[:, None, None, None]


def shift_and_flip(images: Array, key: Array, shift: int, flip: bool, fill: str) -> Array:
    """Pads by `shift` (`fill` is "black" or "reflect"), crops at random, and flips half."""
    draws = jax.random.uniform(key, (3, len(images)))
    if shift:
        widths = [(0, 0), (shift, shift), (shift, shift), (0, 0)]
        padded = jnp.pad(images, widths, "constant" if fill == "black" else "reflect")
        tops, lefts = (draws[:2] * (2 * shift + 1)).astype(jnp.int32)
        shape = images.shape[1:]
        images = jax.vmap(lambda x, y, z: lax.dynamic_slice(x, (y, z, 0), shape))(
            padded, tops, lefts
        )
    return jnp.where(_each(draws[2] < 0.5), images[:, :, ::-1], images) if flip else images


def zoom(images: Array, left: Array, top: Array, width: Array, height: Array) -> Array:
    """Enlarges a box of each image bilinearly. Its corner and sides are (n,) shares of 1."""
    size = images.shape[1]

    def weights(start: Array, side: Array) -> Array:
        centres = size * start[:, None] + side[:, None] * (jnp.arange(size) + 0.5) - 0.5
        distances = jnp.abs(centres.clip(0, size - 1)[..., None] - jnp.arange(size))
        return jnp.maximum(1 - distances, 0)

    rows, columns = weights(top, height), weights(left, width)
    return jnp.einsum("nyh,nhwc,nxw->nyxc", rows, images.astype(jnp.float32), columns)


def resized_crop(images: Array, key: Array, min_area: float) -> Array:
    return zoom(images, *random_box(jax.random.uniform(key, (4, len(images))), min_area))


def _luma(images: Array) -> Array:
    return sum(weight * images[..., i : i + 1] for i, weight in enumerate(_LUMA))  # type: ignore[return-value]


def _detail(images: Array) -> Array:
    """What a 3×3 binomial blur removes."""
    x = jnp.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    x = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return images - (x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:]) / 16


def _pixels(x: Array, like: Array) -> Array:
    return x.clip(0, 255).round().astype(like.dtype)


def recolour(images: Array, key: Array) -> Array:
    """With probability 0.8, scales brightness, contrast and saturation by 0.6 to 1.4 and turns the
    hue by up to 36° about the grey axis. Then, with probability 0.2, greys the image.
    """
    jittered, greyed, *draws = map(_each, jax.random.uniform(key, (6, len(images))))
    brightness, contrast, saturation, hue = ((jittered < 0.8) * (2 * u - 1) for u in draws)
    x = (images * (1 + 0.4 * brightness)).clip(0, 255)
    x = (x + 0.4 * contrast * (x - _luma(x).mean((1, 2), keepdims=True))).clip(0, 255)
    x = (x + 0.4 * saturation * (x - _luma(x))).clip(0, 255)
    angle, grey = 0.2 * jnp.pi * hue, x.mean(-1, keepdims=True)
    across = (jnp.roll(x, 1, -1) - jnp.roll(x, -1, -1)) / 3**0.5
    x = (grey + jnp.cos(angle) * (x - grey) + jnp.sin(angle) * across).clip(0, 255)
    return jnp.where(greyed < 0.2, _luma(x), x)


def vary_sharpness(images: Array, key: Array) -> Array:
    """Scales the fine detail of brightness by 0.5 to 1.3, and that of colour by 1 to 3.

    An outlier pool has one history of compression and resizing, which a network can learn to spot
    instead of the content. JPEG blurs colour more than brightness, so colour is only sharpened.
    """
    brightness, colour = map(_each, jax.random.uniform(key, (2, len(images))))
    detail = _detail(images.astype(jnp.float32))
    grey = _luma(detail)
    return _pixels(images + (0.8 * brightness - 0.5) * grey + 2 * colour * (detail - grey), images)


def diversify(images: Array, key: Array, share: float) -> Array:
    """Widens an outlier pool: a `share` of images is zoomed, greyed or scaled in contrast.

    Each change is drawn on its own, with probability 0.5, 0.4 and 0.5. Zoom is 1 to 4 times, and
    contrast is log-uniform from 0.3 to 3.3 times.
    """
    chosen, zoomed, side, top, left, greyed, scaled, gain = jax.random.uniform(
        key, (8, len(images))
    )
    chosen = chosen < share
    side = jnp.where(chosen & (zoomed < 0.5), 0.25 + 0.75 * side, 1)
    x = zoom(images, left * (1 - side), top * (1 - side), side, side)
    x = jnp.where(_each(chosen & (greyed < 0.4)), _luma(x), x)
    gain = jnp.where(chosen & (scaled < 0.5), jnp.exp(1.2 * (2 * gain - 1)), 1)
    mean = x.mean((1, 2, 3), keepdims=True)
    return _pixels(mean + (x - mean) * _each(gain), images)


def made_outliers(inliers: Array, labels: Array, count: int, key: Array) -> Array:
    """Outliers from ID images or features: blends of two classes, in shares of 0.4 to 0.6.

    Where a pair is of one class, its second member is scrambled along the first axis.
    """
    first = jnp.arange(count) * len(inliers) // count
    second, each = (first + 1) % len(inliers), (count, *[1] * (inliers.ndim - 1))
    order_key, share_key = jax.random.split(key)
    scrambled = jax.random.permutation(order_key, inliers[second], axis=1)
    other = jnp.where((labels[first] == labels[second]).reshape(each), scrambled, inliers[second])
    share = jax.random.uniform(share_key, each, minval=0.4, maxval=0.6)
    return share * inliers[first] + (1 - share) * other


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The keys of `config.augment` that act inside the step."""

    shift: int = 4
    fill: str = "black"
    flip: bool = True
    outlier_share: float = 0.0
    outlier_sharpness: bool = False

    def of_inliers(self, images: Array, key: Array) -> Array:
        return shift_and_flip(images, key, self.shift, self.flip, self.fill)

    def of_outliers(self, images: Array, key: Array) -> Array:
        keys = jax.random.split(key, 3)
        if self.outlier_sharpness:
            images = vary_sharpness(images, keys[0])
        if self.outlier_share:
            images = diversify(images, keys[1], self.outlier_share)
        return self.of_inliers(images, keys[2])
