"""CSI with labels (Tack, Mo, Jeong and Shin, 2020): each turn of an image is a class apart."""

import jax.numpy as jnp
from jax import Array, lax

from vpc_jax.methods import ce, contrastive
from vpc_jax.methods.base import Batch, Method, Stage, Step

_TURNS = 4


def _turned(batch: Batch, key: Array) -> Batch:
    """Each image four times over, with its number of quarter turns as `extra`."""
    images = jnp.stack([jnp.rot90(batch.inliers, r, (1, 2)) for r in range(_TURNS)], axis=1)
    turns = jnp.tile(jnp.arange(_TURNS), len(images))
    return Batch(lax.collapse(images, 0, 2), batch.labels.repeat(_TURNS), batch.outliers, turns)


def _relabelled(step: Step) -> Step:
    return step._replace(labels=step.labels + step.head.num_classes * step.extra)


def build(tau: float = 0.07, min_area: float = 0.08, probe_share: float = 0.15) -> Method:
    """L = ⟨SupCon⟩ on the 4K labels y + K·r, over two views of four turns of each ID image."""
    distorted = contrastive.distorted(min_area)

    def loss(step: Step) -> dict[str, Array]:
        step = _relabelled(step)
        each = contrastive.supcon(step.head.embed(step.inliers.features), step.labels, tau)
        return {"supcon": each.mean(), **contrastive.running_probe(step)}

    def views(batch: Batch, key: Array) -> Batch:
        return distorted(_turned(batch, key), key)

    probe = contrastive.final_probe(probe_share, lambda step: ce.loss(_relabelled(step)), _turned)
    stages = Stage(loss, outliers=False, copies=2, views=views), probe
    return Method(stages, score="msp", head={"kind": "contrastive", "turns": _TURNS})
