"""Pursuing feature separation (Wu et al., 2024): OE, with outliers orthogonal to the classes."""

import jax.numpy as jnp
from jax import Array

from vpc_jax.methods import oe
from vpc_jax.methods.base import Method, Stage, Step


def build(
    weight: float = 0.5,
    alpha: float = 1.0,
    beta: float = 1.0,
    kappa: float = 1.0,
    score_kappa: float = 1.0,
    start: float = 0.5,
) -> Method:
    """L = OE − α·⟨c_y⟩_ID + β·κ·⟨Σₖ|cₖ|⟩_outliers, with c the cosines with the class weights.

    The two terms join after the share `start` of the stage.
    """
    (exposure,) = oe.build(weight).stages

    def loss(step: Step) -> dict[str, Array]:
        on = step.progress >= start
        own = jnp.take_along_axis(step.head.cosines(step.inliers.features), step.labels[:, None], 1)
        stray = jnp.abs(step.head.cosines(step.outliers.features)).sum(-1)
        terms = {"collapse": -alpha * own.mean(), "separation": beta * kappa * stray.mean()}
        return {**exposure.loss(step), **{name: on * term for name, term in terms.items()}}

    return Method((Stage(loss),), score="pfs", head={"kind": "cosines", "kappa": score_kappa})
