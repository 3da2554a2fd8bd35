"""ResNet-9 and ResNet-8: shallow networks for short runs on small images."""

from flax import nnx
from jax import Array

from vpc_jax.models.layers import Chain, Conv, Norm, Rng, Seed, global_mean, max_pool


class Unit(nnx.Module):
    def __init__(self, conv: Conv, pool: bool = False) -> None:
        self.conv, self.norm, self.pool = conv, Norm(conv.kernel.shape[-1]), pool

    def __call__(self, x: Array, seed: Seed) -> Array:
        x = self.conv(x)
        return self.norm(max_pool(x) if self.pool else x, seed)


class Residual(nnx.Module):
    def __init__(self, width: int, rng: Rng) -> None:
        self.first, self.second = (Unit(Conv(width, width, 3, rng)) for _ in range(2))

    def __call__(self, x: Array, seed: Seed) -> Array:
        return x + self.second(self.first(x, seed), seed)


class ShallowResNet(nnx.Module):
    """ResNet-9 has 8·width features.

    ResNet-8 has 4·width. It halves the image in its first layer, which drops the full-size
    activations that take most of ResNet-9's time for little of its accuracy.
    """

    def __init__(self, depth: int, width: int, rng: Rng) -> None:
        def down(inputs: int) -> Unit:
            return Unit(Conv(inputs, 2 * inputs, 3, rng), pool=True)

        first = Conv(3, width, 3, rng) if depth == 9 else Conv(3, width, 4, rng, stride=2)
        blocks = [Unit(first), down(width), Residual(2 * width, rng), down(2 * width)]
        if depth == 9:
            blocks.append(down(4 * width))
        self.dim = (8 if depth == 9 else 4) * width
        self.body = Chain([*blocks, Residual(self.dim, rng)])

    def __call__(self, x: Array, seed: Seed) -> Array:
        return global_mean(self.body(x, seed))
