"""CIDER (Ming, Sun, Dia and Li, 2023): compact classes around prototypes that repel each other."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vpc_jax import geometry, losses
from vpc_jax.methods import contrastive
from vpc_jax.methods.base import Method, Stage, Step, Survey, in_parts
from vpc_jax.models.heads import EMBEDDING


def updated(prototypes: Array, units: Array, labels: Array, momentum: float) -> Array:
    """μ_y ← normalise(m·μ_y + (1 − m)·u), one view after another. Gradients reach each u."""

    def update(prototypes: Array, view: tuple[Array, Array]) -> tuple[Array, None]:
        unit, label = view
        moved = geometry.normalise(momentum * prototypes[label] + (1 - momentum) * unit)
        return prototypes.at[label].set(moved), None

    return lax.scan(update, prototypes, (units, labels))[0]


def _class_means(survey: Survey, prototypes: Any) -> Array:
    sums = np.zeros_like(prototypes)
    for part in in_parts(np.arange(survey.num_inliers)):
        columns = survey.inliers(part)
        np.add.at(sums, columns["truth"], np.asarray(survey.head.embed(columns["features"])))
    return geometry.normalise(sums)


def build(
    tau: float = 0.1,
    weight: float = 2.0,
    momentum: float = 0.95,
    min_area: float = 0.2,
    probe_share: float = 0.1,
) -> Method:
    """L = weight·(τ/0.07)·⟨CE(u·μ/τ)⟩ + meanₖ log mean_{j≠k} exp(μₖ·μⱼ/τ)."""

    def loss(step: Step) -> tuple[dict[str, Array], Array]:
        units = step.head.embed(step.inliers.features)
        order = np.arange(len(units)).reshape(-1, 2).T.ravel()  # First views, then second views.
        prototypes = updated(step.state, units[order], step.labels[order], momentum)
        fixed, k = lax.stop_gradient(prototypes), len(prototypes)
        near = losses.cross_entropy(contrastive.similarities(units, fixed, tau), step.labels)
        mutual = contrastive.similarities(prototypes, prototypes, tau)
        apart = jax.nn.logsumexp(mutual, -1, where=~jnp.eye(k, dtype=bool)) - jnp.log(k - 1)
        terms = {"compactness": weight * tau / 0.07 * near.mean(), "dispersion": apart.mean()}
        return {**terms, **contrastive.running_probe(step)}, fixed

    views = contrastive.distorted(min_area)
    first = Stage(loss, outliers=False, copies=2, views=views, start=_class_means)
    return Method(
        (first, contrastive.final_probe(probe_share)),
        score="knn",
        head={"kind": "contrastive"},
        init_state=lambda classes, _: np.zeros((classes, EMBEDDING), np.float32),
    )
