"""What the contrastive methods share: views, the supervised contrastive loss, and the probe."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from vpc_jax import geometry, losses
from vpc_jax.data import augment
from vpc_jax.errors import require
from vpc_jax.methods import ce
from vpc_jax.methods.base import Batch, Loss, Stage, Step

Views = Callable[[Batch, Array], Batch]
_PROBE_RECIPE = {"optimizer": "sgd", "learning_rate": 0.1, "warmup": 0.0, "weight_decay": 0.0}


def distorted(min_area: float) -> Views:
    """A random resized crop and a colour change of every ID image."""
    require(0 < min_area <= 1, f"min_area must be above 0 and at most 1, not {min_area}.")

    def views(batch: Batch, key: Array) -> Batch:
        crop_key, colour_key = jax.random.split(key)
        crops = augment.resized_crop(batch.inliers, crop_key, min_area)
        return batch._replace(inliers=augment.recolour(crops, colour_key))

    return views


def similarities(a: Array, b: Array, tau: float) -> Array:
    require(tau > 0, f"tau must be above 0, not {tau}.")
    return geometry.dot(a, b.T) / tau


def supcon(units: Array, labels: Array, tau: float) -> Array:
    """lse_{a≠i}(uᵢ·uₐ/τ) − mean over the other views j of i's label of uᵢ·uⱼ/τ: → (n,)."""
    s, others = similarities(units, units, tau), ~jnp.eye(len(units), dtype=bool)
    alike = others & (labels[:, None] == labels)
    return jax.nn.logsumexp(s, -1, where=others) - (s * alike).sum(-1) / alike.sum(-1).clip(1)


def running_probe(step: Step) -> dict[str, Array]:
    """Trains the linear head all along, with no effect on the backbone."""
    logits = step.head(lax.stop_gradient(step.inliers.features)).logits
    return {"probe": losses.cross_entropy(logits, step.labels).mean()}


def final_probe(share: float, loss: Loss = ce.loss, views: Views | None = None) -> Stage:
    """Ends the probe's training on undistorted images and a frozen backbone."""
    require(share > 0, "probe_share must be above 0.")
    return Stage(
        loss, outliers=False, share=share, views=views, recipe=_PROBE_RECIPE, frozen_backbone=True
    )
