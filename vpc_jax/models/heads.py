"""Heads: float32 maps from features (n, d) to class logits and OOD scores."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from vpc_jax import geometry, scores
from vpc_jax.errors import require, require_known
from vpc_jax.models.layers import Linear, Rng


class Outputs(NamedTuple):
    """What a loss or a score sees of n images."""

    features: Array  # (n, d), from the backbone
    logits: Array  # (n, K); under a prototype head, ebv / τ
    ebv: Any = None  # (n, K) cosines with the class prototypes, under a prototype head
    vebv: Any = None  # (n, V) cosines with the vast prototypes, likewise


class VpcScore(NamedTuple):
    """The settings of `scores.vpc`."""

    alpha: float = -1.0
    beta: float = 100.0
    norm: int = 2


def _logit_scores(logits: Array) -> dict[str, Array]:
    return {
        "msp": scores.msp(logits),
        "max_logit": scores.max_logit(logits),
        "energy": scores.energy(logits),
        "l2": scores.l2(logits),
    }


class LinearHead(nnx.Module):
    def __init__(self, inputs: int, num_classes: int, rng: Rng) -> None:
        self.classifier = Linear(inputs, num_classes, rng)

    def __call__(self, features: Array) -> Outputs:
        return Outputs(features, self.classifier(features))

    def scores(self, outputs: Outputs, vpc: VpcScore) -> dict[str, Array]:
        return _logit_scores(outputs.logits)

    def for_scoring(self, vpc: VpcScore) -> nnx.Module:
        return self


class _Cosines(nnx.Module):
    """A head whose outputs hold cosines with a frame."""

    tau: float

    def scores(self, outputs: Outputs, vpc: VpcScore) -> dict[str, Array]:
        return {
            "vpc": scores.vpc(outputs.ebv, outputs.vebv, *vpc),
            **_logit_scores(outputs.logits),
            "edl_probability": scores.edl_probability(outputs.ebv, self.tau),
            "uncertainty": scores.uncertainty(outputs.ebv, self.tau),
        }


class PrototypeHead(_Cosines):
    """One linear projector, then cosines with a fixed frame."""

    def __init__(
        self,
        inputs: int,
        num_classes: int,
        rng: Rng,
        num_vast: int = 1000,
        frame: str = "joint",
        dim: int = 0,
        tau: float = 0.1,
    ) -> None:
        require(tau > 0, f"tau must be above 0, not {tau}.")
        self.frame, self.tau = geometry.Frame(num_classes, num_vast, frame, dim), tau
        self.projector = Linear(inputs, self.frame.dim, rng)

    def __call__(self, features: Array) -> Outputs:
        ebv, vebv = self.frame.cosines(self.projector(features))
        return Outputs(features, ebv / self.tau, ebv, vebv)

    def for_scoring(self, vpc: VpcScore) -> nnx.Module:
        return FoldedHead(self) if vpc.norm == 2 else self


class FoldedHead(_Cosines):
    """A prototype head for L2 scores, at a cost that stops growing once V passes d + 1.

    With z̃ = (z, 1), both the projection m and its products with the vast prototypes are linear
    maps A·z̃. If A = QR then ‖A·z̃‖ = ‖R·z̃‖, and R has at most d + 1 rows. So `vebv` here is the
    true one rotated: its L2 norm is the same, but its entries are not cosines.
    """

    def __init__(self, head: PrototypeHead) -> None:
        projector = np.vstack([head.projector.kernel[...], head.projector.bias[...]])
        ebv, vebv = head.frame.project(projector)
        short = [np.linalg.qr(np.asarray(a, np.float64).T, mode="r").T for a in (vebv, projector)]
        self.matrix = nnx.Param(np.hstack([ebv, *short]).astype(np.float32))
        self.splits = (ebv.shape[1], ebv.shape[1] + short[0].shape[1])
        self.tau = head.tau

    def __call__(self, features: Array) -> Outputs:
        matrix = self.matrix[...]
        mapped = jnp.dot(features, matrix[:-1], precision=lax.Precision.HIGHEST) + matrix[-1]
        *products, projection = jnp.split(mapped, self.splits, axis=-1)
        ebv, vebv = (geometry.divide_by_length(p, geometry.norm(projection)) for p in products)
        return Outputs(features, ebv / self.tau, ebv, vebv)


_KINDS = {"linear": LinearHead, "prototypes": PrototypeHead}


def build(inputs: int, num_classes: int, rng: Rng, kind: str, **options: Any) -> Any:
    require_known("head kind", kind, _KINDS)
    return _KINDS[kind](inputs, num_classes, rng, **options)
