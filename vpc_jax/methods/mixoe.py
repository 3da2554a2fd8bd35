"""Mixture Outlier Exposure (Zhang et al., 2023): confidence in step with the share of ID."""

import jax
import jax.numpy as jnp
from jax import Array

from vpc_jax import losses
from vpc_jax.errors import require, require_known
from vpc_jax.methods import ce
from vpc_jax.methods.base import Batch, Method, Stage, Step


def _box(key: Array, side: int, share: Array) -> Array:
    """A (side, side, 1) mask of a square with that share of the area, clipped to the image."""
    half = jnp.floor(side * jnp.sqrt(share)) // 2
    offsets = jnp.arange(side) - jax.random.randint(key, (2, 1), 0, side)
    rows, columns = (offsets >= -half) & (offsets < half)
    return (rows[:, None] & columns)[..., None].astype(jnp.float32)


def build(weight: float = 1.0, mix: str = "cutmix", a: float = 0.1, b: float = 1.0) -> Method:
    """L = ⟨CE⟩_ID + weight·⟨λ·CE + (1 − λ)·U⟩_mixed, with one λ ~ Beta(a, b) for the batch."""
    require_known("method.mixoe.mix", mix, ["cutmix", "mixup"])
    require(a > 0 and b > 0, "method.mixoe.a and b must be above 0.")

    def views(batch: Batch, key: Array) -> Batch:
        share_key, box_key = jax.random.split(key)
        foreign = 1 - jax.random.beta(share_key, a, b)
        if mix == "cutmix":
            foreign = _box(box_key, batch.outliers.shape[1], foreign)
        count = len(batch.outliers)
        partners = jnp.arange(count) * len(batch.inliers) // count
        mixed = (1 - foreign) * batch.inliers[partners] + foreign * batch.outliers
        return batch._replace(outliers=mixed, extra=(1 - foreign.mean(), batch.labels[partners]))

    def loss(step: Step) -> dict[str, Array]:
        (share, labels), logits = step.extra, step.outliers.logits
        known, unknown = losses.cross_entropy(logits, labels), losses.uniform_cross_entropy(logits)
        return {**ce.loss(step), "mixed": weight * (share * known + (1 - share) * unknown).mean()}

    return Method(stages=(Stage(loss, views=views),), score="msp")
