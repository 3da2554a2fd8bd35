"""Small networks for short runs and for studies: ResNet-9, ResNet-8 and an MLP."""

import functools
from collections.abc import Callable

import jax
from flax import nnx
from jax import Array

from vpc_jax.errors import require_known
from vpc_jax.models import normalisation
from vpc_jax.models.layers import Chain, Conv, Linear, Norm, Rng, Seed, global_mean, max_pool

ACTIVATIONS = ("relu", "leaky_relu", "gelu", "silu", "elu", "tanh")


class Unit(nnx.Module):
    """A layer, then pooling, batch norm, the activation and dropout."""

    def __init__(
        self,
        layer: Conv | Linear,
        activation: str,
        dropout: float,
        pool: bool = False,
        norm: bool = True,
    ) -> None:
        require_known("model.activation", activation, ACTIVATIONS)
        self.layer, self.activation, self.dropout, self.pool = layer, activation, dropout, pool
        self.norm = Norm(layer.kernel.shape[-1], relu=activation == "relu") if norm else None

    def __call__(self, x: Array, seed: Seed) -> Array:
        x = max_pool(self.layer(x)) if self.pool else self.layer(x)
        if self.norm:
            x = self.norm(x, seed)
        if not (self.norm and self.norm.tail.relu):
            x = getattr(jax.nn, self.activation)(x)
        return normalisation.drop(x, self.dropout, seed) if self.dropout and seed is not None else x


class Residual(nnx.Module):
    def __init__(self, width: int, unit: Callable[..., Unit], rng: Rng) -> None:
        self.first, self.second = (unit(Conv(width, width, 3, rng)) for _ in range(2))

    def __call__(self, x: Array, seed: Seed) -> Array:
        return x + self.second(self.first(x, seed), None if seed is None else ~seed)


class ShallowResNet(nnx.Module):
    """ResNet-9 has 8·width features.

    ResNet-8 has 4·width. It halves the image in its first layer, which drops the full-size
    activations that take most of ResNet-9's time for little of its accuracy.
    """

    def __init__(self, depth: int, width: int, activation: str, dropout: float, rng: Rng) -> None:
        unit = functools.partial(Unit, activation=activation, dropout=dropout)

        def down(inputs: int) -> Unit:
            return unit(Conv(inputs, 2 * inputs, 3, rng), pool=True)

        first = Conv(3, width, 3, rng) if depth == 9 else Conv(3, width, 4, rng, stride=2)
        blocks = [unit(first), down(width), Residual(2 * width, unit, rng), down(2 * width)]
        if depth == 9:
            blocks.append(down(4 * width))
        self.dim = (8 if depth == 9 else 4) * width
        self.body = Chain([*blocks, Residual(self.dim, unit, rng)])

    def __call__(self, x: Array, seed: Seed) -> Array:
        return global_mean(self.body(x, seed))


class Mlp(nnx.Module):
    """Three hidden layers of 64 on the flattened image."""

    def __init__(self, inputs: int, norm: bool, activation: str, dropout: float, rng: Rng) -> None:
        self.dim = 64
        layers = [Linear(size, self.dim, rng) for size in (inputs, self.dim, self.dim)]
        self.body = Chain([Unit(layer, activation, dropout, norm=norm) for layer in layers])

    def __call__(self, x: Array, seed: Seed) -> Array:
        return global_mean(self.body(x.reshape(x.shape[0], 1, 1, -1), seed))
