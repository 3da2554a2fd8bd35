"""ResNets (He et al.) and their grouped and wide forms, laid out as in torchvision."""

from typing import NamedTuple

import jax
from flax import nnx
from jax import Array

from vpc_jax.models.layers import Chain, Conv, ConvNorm, Rng, Seed, Stem, global_mean


class Layout(NamedTuple):
    blocks: tuple[int, ...]
    bottleneck: bool = True
    inner: int = 64  # A first-stage block's inner width.
    groups: int = 1


LAYOUTS = {
    "resnet18": Layout((2, 2, 2, 2), bottleneck=False),
    "resnet34": Layout((3, 4, 6, 3), bottleneck=False),
    "resnet50": Layout((3, 4, 6, 3)),
    "resnet101": Layout((3, 4, 23, 3)),
    "resnet152": Layout((3, 8, 36, 3)),
    "resnext50_32x4d": Layout((3, 4, 6, 3), inner=128, groups=32),
    "resnext101_32x8d": Layout((3, 4, 23, 3), inner=256, groups=32),
    "wide_resnet50_2": Layout((3, 4, 6, 3), inner=128),
    "wide_resnet101_2": Layout((3, 4, 23, 3), inner=128),
}


class Block(nnx.Module):
    def __init__(
        self, inputs: int, scale: int, stride: int, layout: Layout, he: bool, rng: Rng
    ) -> None:
        self.outputs = outputs = scale * (256 if layout.bottleneck else 64)
        inner = scale * layout.inner
        if layout.bottleneck:
            convs = [
                Conv(inputs, inner, 1, rng, he=he),
                Conv(inner, inner, 3, rng, stride, he, layout.groups),
                Conv(inner, outputs, 1, rng, he=he),
            ]
        else:
            convs = [Conv(inputs, inner, 3, rng, stride, he), Conv(inner, outputs, 3, rng, he=he)]
        self.units = nnx.List(ConvNorm(conv, relu=conv is not convs[-1]) for conv in convs)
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
    """`large` is the ImageNet layout; else CIFAR's, whose stem keeps the image's size."""

    def __init__(self, layout: Layout, large: bool, rng: Rng) -> None:
        self.stem = Stem(64, rng) if large else ConvNorm(Conv(3, 64, 3, rng))
        blocks, inputs = [], 64
        for stage, count in enumerate(layout.blocks):
            for index in range(count):
                stride = 2 if stage and not index else 1
                blocks.append(Block(inputs, 2**stage, stride, layout, large, rng))
                inputs = blocks[-1].outputs
        self.body, self.dim = Chain(blocks), inputs

    def __call__(self, x: Array, seed: Seed) -> Array:
        return global_mean(self.body(self.stem(x, seed), seed))
