"""Cross-entropy on ID data alone."""

from jax import Array

from vpc_jax import losses
from vpc_jax.methods.base import Method, Stage, Step


def loss(step: Step) -> dict[str, Array]:
    return {"ce": losses.cross_entropy(step.inliers.logits, step.labels).mean()}


def build() -> Method:
    return Method(stages=(Stage(loss, outliers=False),), score="msp")
