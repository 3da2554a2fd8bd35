"""The layers that backbones are made of. Images are (n, h, w, c); parameters are float32.

Layers take a `seed`: a uint32 scalar while training, and None for inference. Parameters are drawn
with NumPy, because drawing them with JAX compiles a program for every shape.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from vpc_jax import geometry
from vpc_jax.models import convolution, normalisation

Rng = np.random.Generator
Seed = Array | None


def uniform(rng: Rng, shape: Sequence[int], fan_in: int) -> nnx.Param:
    """U(±1/√fan_in), which is PyTorch's default."""
    return nnx.Param((2 * rng.random(shape, np.float32) - 1) / math.sqrt(fan_in))


def normal(rng: Rng, shape: Sequence[int], std: float) -> nnx.Param:
    return nnx.Param(std * rng.standard_normal(shape, np.float32))


def constant(size: int, value: float) -> np.ndarray:
    return np.full(size, value, np.float32)


class Linear(nnx.Module):
    """x·W + b in the dtype of x. Float32 is multiplied as float32 on every platform."""

    def __init__(self, inputs: int, outputs: int, rng: Rng) -> None:
        self.kernel = uniform(rng, (inputs, outputs), inputs)
        self.bias = nnx.Param(constant(outputs, 0))

    def __call__(self, x: Array) -> Array:
        if x.dtype == jnp.bfloat16:
            return convolution.dense(x, self.kernel[...]) + self.bias[...].astype(x.dtype)
        return geometry.dot(x, self.kernel[...]) + self.bias[...]


class Conv(nnx.Module):
    """A convolution without bias, padded by ⌊(size − 1)/2⌋ on every side at any stride."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        rng: Rng,
        stride: int = 1,
        he: bool = False,
        groups: int = 1,
    ) -> None:
        shape = (size, size, inputs // groups, outputs)
        if he:
            self.kernel = normal(rng, shape, math.sqrt(2 / (size * size * outputs)))
        else:
            self.kernel = uniform(rng, shape, math.prod(shape[:3]))
        self.stride, self.padding = stride, (size - 1) // 2

    def __call__(self, x: Array) -> Array:
        return convolution.convolve(x, self.kernel[...], self.stride, self.padding)


class Norm(nnx.Module):
    """Batch normalisation over the global batch, then ReLU and dropout if asked."""

    def __init__(self, channels: int, relu: bool = True, dropout: float = 0.0) -> None:
        self.scale = nnx.Param(constant(channels, 1))
        self.bias = nnx.Param(constant(channels, 0))
        self.mean = nnx.BatchStat(constant(channels, 0))
        self.variance = nnx.BatchStat(constant(channels, 1))
        self.tail = nnx.static(normalisation.Tail(relu, dropout))

    def __call__(self, x: Array, seed: Seed) -> Array:
        scale, bias = self.scale[...], self.bias[...]
        if seed is None:
            statistics = self.mean[...], self.variance[...]
            return normalisation.affine(x, *statistics, scale, bias, self.tail.relu).astype(x.dtype)
        y, mean, variance = normalisation.batch_norm(x, scale, bias, seed, self.tail)
        count = x.size // x.shape[-1]
        self.mean[...] = 0.9 * self.mean[...] + 0.1 * mean
        self.variance[...] = 0.9 * self.variance[...] + 0.1 * count / max(count - 1, 1) * variance
        return y


class ConvNorm(nnx.Module):
    def __init__(self, conv: Conv, relu: bool = True) -> None:
        self.conv, self.norm = conv, Norm(conv.kernel.shape[-1], relu)

    def __call__(self, x: Array, seed: Seed) -> Array:
        return self.norm(self.conv(x), seed)


class Stem(ConvNorm):
    """The start of an ImageNet network, which shrinks the image fourfold."""

    def __init__(self, outputs: int, rng: Rng) -> None:
        super().__init__(Conv(3, outputs, 7, rng, stride=2, he=True))

    def __call__(self, x: Array, seed: Seed) -> Array:
        return nnx.max_pool(super().__call__(x, seed), (3, 3), (2, 2), ((1, 1), (1, 1)))


class Chain(nnx.Module):
    """Blocks in turn, each with a seed of its own.

    With `remat` set, a block's activations are recomputed for the gradient instead of stored.
    """

    def __init__(self, blocks: Sequence[nnx.Module]) -> None:
        self.blocks = nnx.List(blocks)
        self.remat = False

    def __call__(self, x: Array, seed: Seed) -> Array:
        for index, block in enumerate(self.blocks):
            call = nnx.remat(type(block).__call__) if self.remat else type(block).__call__
            x = call(block, x, None if seed is None else seed + index)
        return x


def _corners(x: Array) -> list[Array]:
    h, w = x.shape[1] // 2 * 2, x.shape[2] // 2 * 2
    return [x[:, i:h:2, j:w:2] for i in range(2) for j in range(2)]


@jax.custom_vjp
def _max_of_corners(x: Array) -> Array:
    a, b, c, d = _corners(x)
    return jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))


def _max_forward(x: Array) -> tuple[Array, Array]:
    x = lax.optimization_barrier(x)
    top, (a, b, c, _) = _max_of_corners(x), _corners(x)
    winner = jnp.where(a == top, 0, jnp.where(b == top, 1, jnp.where(c == top, 2, 3)))
    return lax.optimization_barrier((top, winner.astype(jnp.uint8)))


def _max_backward(winner: Array, dy: Array) -> tuple[Array]:
    n, h, w, c = dy.shape
    corner = jnp.arange(4, dtype=jnp.uint8).reshape(2, 1, 2, 1)
    dx = jnp.where(winner[:, :, None, :, None] == corner, dy[:, :, None, :, None], 0)
    return (lax.optimization_barrier(dx).reshape(n, 2 * h, 2 * w, c),)


_max_of_corners.defvjp(_max_forward, _max_backward)


def max_pool(x: Array) -> Array:
    """2×2 maximum at stride 2. The gradient is one select, where XLA's own is a slow scatter."""
    return _max_of_corners(x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2])


def mean_pool(x: Array) -> Array:
    """2×2 mean at stride 2."""
    n, h, w, c = x.shape
    return x[:, : h // 2 * 2, : w // 2 * 2].reshape(n, h // 2, 2, w // 2, 2, c).mean((2, 4))


def global_mean(x: Array) -> Array:
    """(n, h, w, c) → (n, c) in float32."""
    return x.mean((1, 2), dtype=jnp.float32)
