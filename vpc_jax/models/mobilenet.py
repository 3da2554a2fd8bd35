"""MobileNetV2 (Sandler et al.). The layout for small images leaves out two halvings."""

import jax.numpy as jnp
from flax import nnx
from jax import Array

from vpc_jax.models.layers import Chain, Conv, ConvNorm, Rng, Seed, global_mean

# Output channels, blocks and first stride.
STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))


def _clipped(unit: ConvNorm, x: Array, seed: Seed) -> Array:
    return jnp.minimum(unit(x, seed), 6)


class Block(nnx.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expand: bool, rng: Rng) -> None:
        wide = 6 * inputs if expand else inputs
        widening = [Conv(inputs, wide, 1, rng, he=True)] if expand else []
        convs = [*widening, Conv(wide, wide, 3, rng, stride, groups=wide)]
        self.units = nnx.List(map(ConvNorm, convs))
        self.narrow = ConvNorm(Conv(wide, outputs, 1, rng, he=True), relu=False)
        self.residual = (stride, inputs) == (1, outputs)

    def __call__(self, x: Array, seed: Seed) -> Array:
        y = x
        for unit in self.units:
            y = _clipped(unit, y, seed)
        return x + self.narrow(y, seed) if self.residual else self.narrow(y, seed)


class MobileNet(nnx.Module):
    def __init__(self, large: bool, rng: Rng) -> None:
        self.stem = ConvNorm(Conv(3, 32, 3, rng, 2 if large else 1, he=True))
        blocks, inputs = [], 32
        for stage, (outputs, count, first_stride) in enumerate(STAGES):
            for index in range(count):
                stride = first_stride if not index and (large or stage > 1) else 1
                blocks.append(Block(inputs, outputs, stride, stage > 0, rng))
                inputs = outputs
        self.body, self.dim = Chain(blocks), 1280
        self.last = ConvNorm(Conv(inputs, self.dim, 1, rng, he=True))

    def __call__(self, x: Array, seed: Seed) -> Array:
        x = self.body(_clipped(self.stem, x, seed), seed)
        return global_mean(_clipped(self.last, x, seed))
