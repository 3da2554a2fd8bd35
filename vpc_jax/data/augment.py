"""Augmentation inside the step. Images are (n, h, w, 3) with pixels in [0, 255]."""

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

    return jnp.einsum("nyh,nhwc,nxw->nyxc", weights(top), images.astype(float), weights(left))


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
    x = jnp.where(_each(chosen & (greyed < 0.4)), (x @ jnp.array(_LUMA))[..., None], x)
    gain = jnp.where(chosen & (scaled < 0.5), jnp.exp(1.2 * (2 * gain - 1)), 1)
    mean = x.mean((1, 2, 3), keepdims=True)
    return (mean + (x - mean) * _each(gain)).clip(0, 255).round().astype(images.dtype)
