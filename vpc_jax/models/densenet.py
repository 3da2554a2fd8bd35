"""DenseNets (Huang et al.). The layout for small images has a 3×3 stem that keeps their size."""

import jax.numpy as jnp
from flax import nnx
from jax import Array

from vpc_jax.models.layers import Chain, Conv, Norm, Rng, Seed, Stem, global_mean, mean_pool

# The growth rate, and the layers in each dense block.
LAYOUTS = {
    "densenet121": (32, (6, 12, 24, 16)),
    "densenet161": (48, (6, 12, 36, 24)),
    "densenet169": (32, (6, 12, 32, 32)),
    "densenet201": (32, (6, 12, 48, 32)),
}


class Layer(nnx.Module):
    def __init__(self, inputs: int, growth: int, rng: Rng) -> None:
        self.norm1, self.conv1 = Norm(inputs), Conv(inputs, 4 * growth, 1, rng)
        self.norm2, self.conv2 = Norm(4 * growth), Conv(4 * growth, growth, 3, rng)

    def __call__(self, x: Array, seed: Seed) -> Array:
        new = self.conv2(self.norm2(self.conv1(self.norm1(x, seed)), seed))
        return jnp.concatenate([x, new], axis=-1)


class Transition(nnx.Module):
    def __init__(self, inputs: int, rng: Rng) -> None:
        self.norm, self.conv = Norm(inputs), Conv(inputs, inputs // 2, 1, rng)

    def __call__(self, x: Array, seed: Seed) -> Array:
        # A 1×1 convolution commutes with a mean, and costs a quarter after it.
        return self.conv(mean_pool(self.norm(x, seed)))


class DenseNet(nnx.Module):
    def __init__(self, growth: int, layers: tuple[int, ...], large: bool, rng: Rng) -> None:
        channels = 2 * growth
        self.stem = Stem(channels, rng) if large else Conv(3, channels, 3, rng)
        blocks: list[nnx.Module] = []
        for stage, count in enumerate(layers):
            if stage:
                blocks.append(Transition(channels, rng))
                channels //= 2
            for _ in range(count):
                blocks.append(Layer(channels, growth, rng))
                channels += growth
        self.body, self.norm, self.dim = Chain(blocks), Norm(channels), channels

    def __call__(self, x: Array, seed: Seed) -> Array:
        x = self.stem(x, seed) if isinstance(self.stem, Stem) else self.stem(x)
        return global_mean(self.norm(self.body(x, seed), seed))
