"""ResNets (He et al.), with the stride in the 3×3 convolution as torchvision has it."""

import jax
from flax import nnx
from jax import Array

from vpc_jax.models.layers import Chain, Conv, Norm, Rng, Seed, global_mean

BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}


class ConvNorm(nnx.Module):
    def __init__(self, conv: Conv, relu: bool = True) -> None:
        self.conv, self.norm = conv, Norm(conv.kernel.shape[-1], relu)

    def __call__(self, x: Array, seed: Seed) -> Array:
        return self.norm(self.conv(x), seed)


class Block(nnx.Module):
    def __init__(
        self, inputs: int, width: int, stride: int, bottleneck: bool, he: bool, rng: Rng
    ) -> None:
        self.outputs = outputs = 4 * width if bottleneck else width
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, outputs, 1, 1)]
        else:
            shapes = [(inputs, width, 3, stride), (width, outputs, 3, 1)]
        self.units = nnx.List(
            ConvNorm(Conv(c, o, size, rng, step, he), relu=index < len(shapes) - 1)
            for index, (c, o, size, step) in enumerate(shapes)
        )
        self.shortcut = (
            ConvNorm(Conv(inputs, outputs, 1, rng, stride, he), relu=False)
            if stride > 1 or inputs != outputs
            else None
        )

    def __call__(self, x: Array, seed: Seed) -> Array:
        residual = x
        for unit in self.units:
            residual = unit(residual, seed)
        return jax.nn.relu(residual + (x if self.shortcut is None else self.shortcut(x, seed)))


class ResNet(nnx.Module):
    """`large` is the ImageNet layout, whose stem shrinks the image fourfold; else CIFAR's."""

    def __init__(self, depth: int, large: bool, rng: Rng) -> None:
        self.stem = ConvNorm(Conv(3, 64, 7, rng, 2, he=True) if large else Conv(3, 64, 3, rng))
        blocks, inputs = [], 64
        for stage, count in enumerate(BLOCKS_PER_STAGE[depth]):
            for index in range(count):
                stride = 2 if stage and not index else 1
                blocks.append(Block(inputs, 64 * 2**stage, stride, depth >= 50, large, rng))
                inputs = blocks[-1].outputs
        self.body, self.dim, self.large = Chain(blocks), inputs, large

    def __call__(self, x: Array, seed: Seed) -> Array:
        x = self.stem(x, seed)
        if self.large:
            x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        return global_mean(self.body(x, seed))
