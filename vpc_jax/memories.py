"""Hopfield Boosting's comparison with memories, which its loss and its detector share."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vpc_jax import geometry


def random_head(dim: int) -> dict[str, Any]:
    """d → 256 → 128. The authors never train it, so it is a constant."""
    rng, head = np.random.default_rng(0), {}
    for layer, (inputs, outputs) in enumerate([(dim, 256), (256, 128)]):
        for name, shape in ((f"w{layer}", (inputs, outputs)), (f"b{layer}", (outputs,))):
            head[name] = np.float32(rng.uniform(-1, 1, shape) / math.sqrt(inputs))
    return head


@jax.jit
def embed(head: Mapping[str, Any], z: Any) -> Array:
    """(n, d) → unit (n, 128)."""
    hidden = jax.nn.relu(geometry.dot(z, head["w0"]) + head["b0"])
    return geometry.normalise(geometry.dot(hidden, head["w1"]) + head["b1"])


@jax.jit
def contrast(queries: Array, inliers: Array, outliers: Array, beta: float) -> Array:
    """Δ = A_X − A_O, with A_M(q) = log(mean exp(β·m·q))/β over a memory M: → (n,)."""

    def affinity(memory: Array) -> Array:
        # Products of unit vectors are at most 1, so that serves as the shift.
        return jnp.log(jnp.exp(beta * (geometry.dot(queries, memory.T) - 1)).mean(-1)) / beta

    return affinity(inliers) - affinity(outliers)
