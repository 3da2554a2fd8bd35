"""KNN+ (Sun, Ming, Zhu and Li, 2022): supervised contrastive training, scored by KNN."""

from jax import Array

from vpc_jax.methods import contrastive
from vpc_jax.methods.base import Method, Stage, Step


def build(tau: float = 0.1, min_area: float = 0.2, probe_share: float = 0.1) -> Method:
    """L = (τ/0.07)·⟨SupCon⟩ over two views of each ID image."""

    def loss(step: Step) -> dict[str, Array]:
        each = contrastive.supcon(step.head.embed(step.inliers.features), step.labels, tau)
        return {"supcon": tau / 0.07 * each.mean(), **contrastive.running_probe(step)}

    first = Stage(loss, outliers=False, copies=2, views=contrastive.distorted(min_area))
    stages = first, contrastive.final_probe(probe_share)
    return Method(stages, score="knn", head={"kind": "contrastive"})
