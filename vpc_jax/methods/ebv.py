"""Equiangular basis vectors (Shen, Sun and Wei, 2023): the ImageNet pre-training of VPC."""

from jax import Array

from vpc_jax import losses
from vpc_jax.errors import require
from vpc_jax.methods import vpc
from vpc_jax.methods.base import Method, Stage, Step


def build(num_vast: int = 1000, tau: float = 0.07, smoothing: float = 0.1) -> Method:
    """Label-smoothed cross-entropy on the cosines with VPC's prototypes, on ID data alone."""
    require(0 <= smoothing < 1, "method.ebv.smoothing must be at least 0 and below 1.")

    def loss(step: Step) -> dict[str, Array]:
        sharp = losses.nc(step.inliers.ebv, step.labels, tau)
        return {
            "nc": ((1 - smoothing) * sharp + smoothing * losses.oc(step.inliers.ebv, tau)).mean()
        }

    head = vpc.build(num_vast, tau=tau, vebv_weight=0).head
    return Method((Stage(loss, outliers=False),), score="max_logit", head=head)
