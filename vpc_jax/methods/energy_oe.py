"""Energy-bounded learning (Liu, Wang, Owens and Li, 2020)."""

import jax
from jax import Array

from vpc_jax import scores
from vpc_jax.errors import require
from vpc_jax.methods import ce
from vpc_jax.methods.base import Method, Stage, Step


def build(
    weight: float = 0.1, m_in: float = -25.0, m_out: float = -7.0, clip_norm: float = 5.0
) -> Method:
    """L = ⟨CE⟩ + weight·(⟨max(0, E − m_in)²⟩_ID + ⟨max(0, m_out − E)²⟩_outliers), E = −lse(f).

    An untrained network is so far from the margins that its first steps can kill it. So the
    gradient is clipped, unless `clip_norm` is 0.
    """
    require(
        m_in < m_out,
        f"method.energy_oe.m_in={m_in} must be below m_out={m_out}: ID has the lower energy.",
    )

    def loss(step: Step) -> dict[str, Array]:
        above = jax.nn.relu(scores.energy(step.inliers.logits) - m_in)
        below = jax.nn.relu(m_out - scores.energy(step.outliers.logits))
        return {**ce.loss(step), "margins": weight * ((above**2).mean() + (below**2).mean())}

    return Method(stages=(Stage(loss, recipe={"clip_norm": clip_norm}),), score="energy")
