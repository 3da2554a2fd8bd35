"""DenseNet-121 (Huang et al.) in its CIFAR layout: a 3×3 stem that keeps the image's size."""

import jax.numpy as jnp
from flax import nnx
from jax import Array

from vpc_jax.models.layers import Chain, Conv, Norm, Rng, Seed, global_mean, mean_pool

_GROWTH = 32


class Layer(nnx.Module):
    def __init__(self, inputs: int, rng: Rng) -> None:
        self.norm1, self.conv1 = Norm(inputs), Conv(inputs, 4 * _GROWTH, 1, rng)
        self.norm2, self.conv2 = Norm(4 * _GROWTH), Conv(4 * _GROWTH, _GROWTH, 3, rng)

    def __call__(self, x: Array, seed: Seed) -> Array:
        new = self.conv2(self.norm2(self.conv1(self.norm1(x, seed)), seed))
        return jnp.concatenate([new, x], axis=-1)


class Transition(nnx.Module):
    def __init__(self, inputs: int, rng: Rng) -> None:
        self.norm, self.conv = Norm(inputs), Conv(inputs, inputs // 2, 1, rng)

    def __call__(self, x: Array, seed: Seed) -> Array:
        # A 1×1 convolution commutes with a mean, and costs a quarter after it.
        return self.conv(mean_pool(self.norm(x, seed)))


class DenseNet(nnx.Module):
    def __init__(self, rng: Rng) -> None:
        channels = 2 * _GROWTH
        self.stem = Conv(3, channels, 3, rng)
        blocks: list[nnx.Module] = []
        for stage, count in enumerate((6, 12, 24, 16)):
            if stage:
                blocks.append(Transition(channels, rng))
                channels //= 2
            for _ in range(count):
                blocks.append(Layer(channels, rng))
                channels += _GROWTH
        self.body, self.norm, self.dim = Chain(blocks), Norm(channels), channels

    def __call__(self, x: Array, seed: Seed) -> Array:
        return global_mean(self.norm(self.body(self.stem(x), seed), seed))
