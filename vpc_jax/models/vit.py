"""The vision transformer (Dosovitskiy et al.). Its feature is the class token's last state."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from vpc_jax.errors import require
from vpc_jax.models.layers import Chain, Linear, Rng, Seed, constant, normal

SIZES = {"s": (384, 12), "b": (768, 12), "l": (1024, 24)}  # Width and depth.
EPSILON = 1e-12
HEAD_WIDTH = 64


class LayerNorm(nnx.Module):
    def __init__(self, width: int) -> None:
        self.scale, self.bias = nnx.Param(constant(width, 1)), nnx.Param(constant(width, 0))

    def __call__(self, x: Array) -> Array:
        centred = x.astype(jnp.float32) - x.mean(-1, keepdims=True, dtype=jnp.float32)
        y = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + EPSILON)
        return (y * self.scale[...] + self.bias[...]).astype(x.dtype)


class Block(nnx.Module):
    """`last` computes only the class token, since nothing reads the others."""

    def __init__(self, width: int, last: bool, rng: Rng) -> None:
        self.norm1, self.norm2, self.last = LayerNorm(width), LayerNorm(width), last
        self.query, self.key, self.value, self.out = (Linear(width, width, rng) for _ in range(4))
        self.up, self.down = Linear(width, 4 * width, rng), Linear(4 * width, width, rng)

    def __call__(self, x: Array, seed: Seed) -> Array:
        y, kept = self.norm1(x), slice(1 if self.last else None)
        parts = self.query(y[:, kept]), self.key(y), self.value(y)
        query, key, value = (p.reshape(*p.shape[:2], -1, HEAD_WIDTH) for p in parts)
        mixed = jax.nn.dot_product_attention(query, key, value)
        x = x[:, kept] + self.out(mixed.reshape(parts[0].shape))
        hidden = jax.nn.gelu(self.up(self.norm2(x)).astype(jnp.float32), approximate=False)
        return x + self.down(hidden.astype(x.dtype))


class VisionTransformer(nnx.Module):
    def __init__(self, size: str, patch: int, image_size: int, rng: Rng) -> None:
        require(
            image_size % patch == 0,
            f"model.image_size={image_size} is not a multiple of the patch size, {patch}.",
        )
        (self.dim, depth), self.patch = SIZES[size], patch
        self.embedding = Linear(3 * patch**2, self.dim, rng)
        self.class_token = nnx.Param(np.zeros((1, 1, self.dim), np.float32))
        self.positions = normal(rng, (1, 1 + (image_size // patch) ** 2, self.dim), 0.02)
        self.body = Chain([Block(self.dim, index == depth - 1, rng) for index in range(depth)])
        self.norm = LayerNorm(self.dim)

    def __call__(self, x: Array, seed: Seed) -> Array:
        n, side = x.shape[0], x.shape[1] // self.patch
        patches = x.reshape(n, side, self.patch, side, -1).swapaxes(2, 3).reshape(n, side**2, -1)
        first = jnp.broadcast_to(self.class_token[...], (n, 1, self.dim))
        tokens = jnp.concatenate([first, self.embedding(patches)], axis=1) + self.positions[...]
        return self.norm(self.body(tokens.astype(x.dtype), seed)[:, 0].astype(jnp.float32))
