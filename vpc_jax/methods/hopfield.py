"""Hopfield Boosting (Hofmann et al., 2024): trains on outliers near the border with ID."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from vpc_jax.errors import require
from vpc_jax.memories import contrast, embed, random_head
from vpc_jax.methods import ce
from vpc_jax.methods.base import Method, Stage, Step, Survey, in_parts

_CHUNK = 2048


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
            features = (look(part)["features"] for part in in_parts(rows))
            return rows, np.concatenate([embed(random_head(z.shape[1]), z) for z in features])

        _, inliers = embedded(survey.inliers, survey.num_inliers, memory)
        rows, pool = embedded(survey.outliers, survey.num_outliers, candidates * survey.num_draws)
        memories = jnp.asarray(inliers), jnp.asarray(pool[:memory])
        chunks = np.split(pool, range(_CHUNK, len(pool), _CHUNK))
        delta = np.concatenate([contrast(chunk, *memories, beta) for chunk in chunks])
        chances = scipy.special.softmax(-beta * np.asarray(border_energy(delta, beta), float))
        return state, survey.rng.choice(rows, survey.num_draws, p=chances)

    return Method(stages=(Stage(loss, refresh=refresh),), score="hopfield")
