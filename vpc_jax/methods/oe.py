"""Outlier Exposure (Hendrycks, Mazeika and Dietterich, 2019)."""

from jax import Array

from vpc_jax import losses
from vpc_jax.methods import ce
from vpc_jax.methods.base import Method, Stage, Step


def build(weight: float = 0.5) -> Method:
    """L = ⟨CE⟩_ID + weight·⟨logsumexp(f) − mean(f)⟩_outliers, each part averaged on its own."""

    def loss(step: Step) -> dict[str, Array]:
        uniform = losses.uniform_cross_entropy(step.outliers.logits).mean()
        return {**ce.loss(step), "oe": weight * uniform}

    return Method(stages=(Stage(loss),), score="msp")
