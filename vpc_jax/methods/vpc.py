"""VPC: ID features go to fixed class prototypes, outliers to the span of many more."""

from jax import Array

from vpc_jax import losses
from vpc_jax.errors import require, require_known
from vpc_jax.methods.base import Method, Stage, Step

_ID_LOSSES = {"enc": losses.enc, "nc": losses.nc}
_VEBV_LOSSES = {"divergent": losses.vebv, "convergent": losses.vebv_convergent}


def build(
    num_vast: int = 1000,
    frame: str = "joint",
    dim: int = 0,
    tau: float = 0.1,
    oc_weight: float = 0.5,
    vebv_weight: float = 0.5,
    id_loss: str = "enc",
    vebv_loss: str = "divergent",
) -> Method:
    """L = ⟨ENC⟩_ID + oc_weight·⟨OC⟩_outliers + vebv_weight·⟨VEBV⟩_outliers."""
    require_known("method.vpc.id_loss", id_loss, _ID_LOSSES)
    require_known("method.vpc.vebv_loss", vebv_loss, _VEBV_LOSSES)
    require(
        num_vast or not vebv_weight,
        "With method.vpc.num_vast=0 there is no VEBV loss. Set method.vpc.vebv_weight=0.",
    )

    def on_inliers(step: Step) -> dict[str, Array]:
        return {id_loss: _ID_LOSSES[id_loss](step.inliers.ebv, step.labels, tau).mean()}

    def loss(step: Step) -> dict[str, Array]:
        terms = {**on_inliers(step), "oc": oc_weight * losses.oc(step.outliers.ebv, tau).mean()}
        if vebv_weight:
            terms["vebv"] = vebv_weight * _VEBV_LOSSES[vebv_loss](step.outliers.vebv).mean()
        return terms

    head = {"kind": "prototypes", "num_vast": num_vast, "frame": frame, "dim": dim, "tau": tau}
    return Method(stages=(Stage(loss),), score="vpc", head=head, id_loss=on_inliers)
