"""Augmentation inside the step. Images are (n, h, w, 3) with pixels in [0, 255]."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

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


def zoom(images: Array, side: Array, top: Array, left: Array) -> Array:
    """Enlarges a square of each image bilinearly. Its side and corner are (n,) shares of 1."""
    size = images.shape[1]

    def weights(start: Array) -> Array:
        centres = size * start[:, None] + side[:, None] * (jnp.arange(size) + 0.5) - 0.5
        distances = jnp.abs(centres.clip(0, size - 1)[..., None] - jnp.arange(size))
        return jnp.maximum(1 - distances, 0)

    return jnp.einsum("nyh,nhwc,nxw->nyxc", weights(top), images.astype(jnp.float32), weights(left))


def _luma(images: Array) -> Array:
    return sum(weight * images[..., i : i + 1] for i, weight in enumerate(_LUMA))  # type: ignore[return-value]


def _detail(images: Array) -> Array:
    """What a 3×3 binomial blur removes."""
    x = jnp.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    x = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return images - (x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:]) / 16


def _pixels(x: Array, like: Array) -> Array:
    return x.clip(0, 255).round().astype(like.dtype)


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
    x = zoom(images, side, top * (1 - side), left * (1 - side))
    x = jnp.where(_each(chosen & (greyed < 0.4)), _luma(x), x)
    gain = jnp.where(chosen & (scaled < 0.5), jnp.exp(1.2 * (2 * gain - 1)), 1)
    mean = x.mean((1, 2, 3), keepdims=True)
    return _pixels(mean + (x - mean) * _each(gain), images)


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
