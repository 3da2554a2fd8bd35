"""The pre-activation wide ResNet (Zagoruyko and Komodakis), laid out as in Outlier Exposure."""

from flax import nnx
from jax import Array

from vpc_jax.errors import require
from vpc_jax.models.layers import Chain, Conv, Norm, Rng, Seed, global_mean


class Block(nnx.Module):
    def __init__(self, inputs: int, width: int, stride: int, dropout: float, rng: Rng) -> None:
        self.norm1, self.conv1 = Norm(inputs), Conv(inputs, width, 3, rng, stride, he=True)
        self.norm2, self.conv2 = Norm(width, dropout=dropout), Conv(width, width, 3, rng, he=True)
        self.shortcut = None if inputs == width else Conv(inputs, width, 1, rng, stride, he=True)

    def __call__(self, x: Array, seed: Seed) -> Array:
        active = self.norm1(x, seed)
        residual = self.conv2(self.norm2(self.conv1(active), seed))
        return residual + (x if self.shortcut is None else self.shortcut(active))


class WideResNet(nnx.Module):
    def __init__(self, depth: int, widen: int, dropout: float, rng: Rng) -> None:
        require(
            depth >= 10 and depth % 6 == 4,
            f"A wide ResNet's depth is 6n + 4 (10, 16, 22, 28, 40, ...), not {depth}.",
        )
        self.stem = Conv(3, 16, 3, rng, he=True)
        blocks, inputs = [], 16
        for group in range(3):
            width = 16 * widen * 2**group
            for index in range((depth - 4) // 6):
                blocks.append(Block(inputs, width, 2 if group and not index else 1, dropout, rng))
                inputs = width
        self.body, self.norm, self.dim = Chain(blocks), Norm(inputs), inputs

    def __call__(self, x: Array, seed: Seed) -> Array:
        return global_mean(self.norm(self.body(self.stem(x), seed), seed))
