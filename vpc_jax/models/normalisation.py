"""Batch normalisation with its ReLU and dropout, and a faster gradient for CPUs."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from vpc_jax import hashing

EPSILON = 1e-5
_ALL_BUT_CHANNELS = (0, 1, 2)


class Tail(NamedTuple):
    """What follows the normalisation. Dropout needs the ReLU."""

    relu: bool = True
    dropout: float = 0.0


def affine(x: Array, mean: Array, variance: Array, scale: Array, bias: Array, relu: bool) -> Array:
    """(x − mean)/√(variance + ε)·scale + bias per channel, then max(·, 0) if asked; float32."""
    gain = scale * lax.rsqrt(variance + EPSILON)
    y = x.astype(jnp.float32) * gain + (bias - mean * gain)
    return jax.nn.relu(y) if relu else y


def drop(x: Array, rate: float, seed: Array) -> Array:
    """Zeroes each entry with probability `rate`, chosen by the seed and its position alone."""
    position = lax.iota(jnp.uint32, x.size).reshape(x.shape)
    kept = hashing.mix(position ^ hashing.mix(seed)) >= jnp.uint32(rate * 2**32)
    return jnp.where(kept, x * (1 / (1 - rate)), 0)


def plain(x: Array, scale: Array, bias: Array, seed: Array, tail: Tail) -> tuple[Array, ...]:
    """Normalises (n, h, w, c) by its own statistics. Returns y, and the (c,) mean and variance."""
    wide = x.astype(jnp.float32)
    mean = wide.mean(_ALL_BUT_CHANNELS)
    variance = jnp.maximum(jnp.square(wide).mean(_ALL_BUT_CHANNELS) - jnp.square(mean), 0)
    y = affine(x, mean, variance, scale, bias, tail.relu)
    if tail.dropout:
        y = drop(y, tail.dropout, seed)
    return y.astype(x.dtype), lax.stop_gradient(mean), lax.stop_gradient(variance)


with_short_gradient = jax.custom_vjp(plain, nondiff_argnums=(4,))


def _forward(x: Array, scale: Array, bias: Array, seed: Array, tail: Tail) -> tuple:
    # The barriers stop XLA from recomputing a chain of layers inside each of its consumers.
    x = lax.optimization_barrier(x)
    y, mean, variance = lax.optimization_barrier(plain(x, scale, bias, seed, tail))
    return (y, mean, variance), (x, y, mean, variance, scale)


def _backward(tail: Tail, saved: tuple[Array, ...], cotangents: tuple[Array, ...]) -> tuple:
    """dx = scale/σ·(g − mean(g) − x̂·mean(g·x̂)): two sums and one pass over the batch."""
    x, y, mean, variance, scale = saved
    g = jnp.where(y > 0, cotangents[0], 0) if tail.relu else cotangents[0]
    g, x = (a.astype(jnp.float32) for a in lax.optimization_barrier((g, x)))
    count, inverse = x.size // x.shape[-1], lax.rsqrt(variance + EPSILON)
    d_bias = g.sum(_ALL_BUT_CHANNELS)
    d_scale = ((g * x).sum(_ALL_BUT_CHANNELS) - mean * d_bias) * inverse
    boost = 1 / (1 - tail.dropout)
    gain, slope = boost * scale * inverse, d_scale * inverse / count
    a, b, c = lax.optimization_barrier(
        (gain, -gain * slope, gain * (mean * slope - d_bias / count))
    )
    dx = lax.optimization_barrier((a * g + b * x + c).astype(y.dtype))
    return dx, boost * d_scale, boost * d_bias, None


with_short_gradient.defvjp(_forward, _backward)


@functools.partial(jax.jit, static_argnames="tail", inline=True)
def batch_norm(x: Array, scale: Array, bias: Array, seed: Array, tail: Tail) -> tuple[Array, ...]:
    """`plain`, by the best route for the platform that the program is lowered for."""
    return lax.platform_dependent(
        cpu=lambda: with_short_gradient(x, scale, bias, seed, tail),
        default=lambda: plain(x, scale, bias, seed, tail),
    )
