"""Hopfield Boosting (Hofmann et al., 2024): trains on outliers near the border with ID."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array, lax

from vpc_jax import geometry
from vpc_jax.errors import require
from vpc_jax.methods import ce
from vpc_jax.methods.base import Method, Stage, Step, Survey

_CHUNK = 2048


def random_head(dim: int) -> dict[str, np.ndarray]:
    """d → 256 → 128. The authors never train it, so it is a constant."""
    rng, head = np.random.default_rng(0), {}
    for layer, (inputs, outputs) in enumerate([(dim, 256), (256, 128)]):
        for name, shape in ((f"w{layer}", (inputs, outputs)), (f"b{layer}", (outputs,))):
            head[name] = np.float32(rng.uniform(-1, 1, shape) / math.sqrt(inputs))
    return head  # type: ignore[return-value]


def _dot(a: Any, b: Any) -> Array:
    return jnp.dot(a, b, precision=lax.Precision.HIGHEST)


@jax.jit
def embed(head: Mapping[str, Any], z: Any) -> Array:
    """(n, d) → unit (n, 128)."""
    hidden = jax.nn.relu(_dot(z, head["w0"]) + head["b0"])
    return geometry.normalise(_dot(hidden, head["w1"]) + head["b1"])


@jax.jit
def contrast(queries: Array, inliers: Array, outliers: Array, beta: float) -> Array:
    """Δ = A_X − A_O, with A_M(q) = log(mean exp(β·m·q))/β over a memory M: → (n,)."""

    def affinity(memory: Array) -> Array:
        # Products of unit vectors are at most 1, so that serves as the shift.
        return jnp.log(jnp.exp(beta * (_dot(queries, memory.T) - 1)).mean(-1)) / beta

    return affinity(inliers) - affinity(outliers)


def border_energy(delta: Any, beta: float) -> Array:
    """B = (2/β)·log cosh(β·Δ/2), which is 0 on the border."""
    return 2 / beta * (jnp.logaddexp(beta * delta / 2, -beta * delta / 2) - math.log(2))


def build(
    weight: float = 0.5, beta: float = 4.0, memory: int = 50_000, candidates: float = 8.0
) -> Method:
    """L = ⟨CE⟩ − weight·⟨B⟩, with the batch's own embeddings as both memories.

    Each epoch scores `candidates` times the outliers that it needs, and draws them ∝ exp(−β·B).
    """
    require(
        0 < beta <= 40 and memory > 0 and candidates > 0,
        "method.hopfield needs beta above 0 and at most 40, and memory and candidates above 0.",
    )

    def loss(step: Step) -> dict[str, Array]:
        head = random_head(step.inliers.features.shape[-1])
        memories = [embed(head, part.features) for part in (step.inliers, step.outliers)]
        energy = border_energy(contrast(jnp.concatenate(memories), *memories, beta), beta)
        return {**ce.loss(step), "border": -weight * energy.mean()}

    def refresh(survey: Survey, state: Any) -> tuple[Any, np.ndarray]:
        def embedded(look: Any, total: int, wanted: float) -> tuple[np.ndarray, np.ndarray]:
            rows = survey.rng.choice(total, min(total, math.ceil(wanted)), replace=False)
            z = look(rows)["features"]
            return rows, np.asarray(embed(random_head(z.shape[1]), z))

        _, inliers = embedded(survey.inliers, survey.num_inliers, memory)
        rows, pool = embedded(survey.outliers, survey.num_outliers, candidates * survey.num_draws)
        memories = jnp.asarray(inliers), jnp.asarray(pool[:memory])
        chunks = np.split(pool, range(_CHUNK, len(pool), _CHUNK))
        delta = np.concatenate([contrast(chunk, *memories, beta) for chunk in chunks])
        chances = scipy.special.softmax(-beta * np.asarray(border_energy(delta, beta), float))
        return state, survey.rng.choice(rows, survey.num_draws, p=chances)

    return Method(stages=(Stage(loss, refresh=refresh),), score="hopfield")
