"""A new loss: python -m vpc_jax.main --config=configs/new_loss.py (the demo's data and time)."""

import jax.numpy as jnp

from vpc_jax import config as configs
from vpc_jax import losses
from vpc_jax.methods import Method, Stage


def loss(step):
    """Cross-entropy on ID images, and a pull toward the origin on the outliers' logits."""
    ce = losses.cross_entropy(step.inliers.logits, step.labels).mean()
    return {"ce": ce, "origin": 0.1 * jnp.square(step.outliers.logits).mean()}


def get_config():
    config = configs.load("demo")
    config.method.custom.origin = Method(stages=(Stage(loss),), score="l2")
    config.method.name = "origin"
    return config
