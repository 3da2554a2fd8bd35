"""Heads: float32 maps from features (n, d) to class logits and OOD scores."""

import inspect
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from vpc_jax import geometry, scores
from vpc_jax.errors import require, require_known
from vpc_jax.models.layers import Linear, Rng

EMBEDDING = 128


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

    def class_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """(d, K) and (K,): the linear map whose largest output is the predicted class."""
        return np.asarray(self.classifier.kernel[...]), np.asarray(self.classifier.bias[...])

    def adopt(self, weights: np.ndarray, bias: np.ndarray) -> None:
        """Starts from a trained classifier, if it has this head's shape."""
        if weights.shape == self.classifier.kernel.shape:
            self.classifier.kernel.set_value(weights)
            self.classifier.bias.set_value(bias)


class CosineHead(LinearHead):
    """PFS's linear head, which also scores by the cosines c of a feature with the class weights."""

    def __init__(self, inputs: int, num_classes: int, rng: Rng, kappa: float) -> None:
        super().__init__(inputs, num_classes, rng)
        self.kappa = kappa

    def cosines(self, features: Array) -> Array:
        directions = geometry.normalise(lax.stop_gradient(self.classifier.kernel[...]).T)
        return geometry.dot(geometry.normalise(features), directions.T)

    def scores(self, outputs: Outputs, vpc: VpcScore) -> dict[str, Array]:
        cosines, top = self.cosines(outputs.features), jax.nn.softmax(outputs.logits).max(-1)
        own = {"pfs": -top - self.kappa * jnp.abs(cosines).sum(-1), "l2": scores.l2(cosines)}
        return {**super().scores(outputs, vpc), **own}


class ContrastiveHead(LinearHead):
    """A linear probe, beside the MLP whose unit outputs a contrastive loss compares.

    With `turns` of 4, the probe's class y + K·r stands for class y turned by r·90°.
    """

    def __init__(self, inputs: int, num_classes: int, rng: Rng, turns: int = 1) -> None:
        super().__init__(inputs, num_classes * turns, rng)
        self.hidden, self.output = Linear(inputs, inputs, rng), Linear(inputs, EMBEDDING, rng)
        self.turns, self.num_classes = turns, num_classes

    def embed(self, features: Array) -> Array:
        return geometry.normalise(self.output(jax.nn.relu(self.hidden(features))))

    def for_scoring(self, vpc: VpcScore) -> nnx.Module:
        """A linear head on all turns' features side by side, which averages their logits."""
        weights, bias = (np.split(x, self.turns, axis=-1) for x in self.class_weights())
        head = LinearHead(self.turns * len(weights[0]), self.num_classes, np.random.default_rng(0))
        head.adopt(np.concatenate(weights) / self.turns, np.mean(bias, axis=0))
        return head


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

    def class_weights(self) -> tuple[np.ndarray, np.ndarray]:
        k = self.frame.num_classes
        return np.asarray(self.projector.kernel[:, :k]), np.asarray(self.projector.bias[:k])

    def adopt(self, weights: np.ndarray, bias: np.ndarray) -> None:
        """Starts from a trained classifier of the same shape, and keeps each of its predictions.

        It is centred over the classes, since a shift common to all would only lengthen m. The
        other outputs get a tenth of its scale: at zero they would stay identical.
        """
        if weights.shape != self.class_weights()[0].shape:
            return
        k, kernel = self.frame.num_classes, np.array(self.projector.kernel[...])
        centred = weights - weights.mean(1, keepdims=True)
        kernel *= 0.1 * centred.std() * np.sqrt(k / self.frame.dim) / kernel.std()
        kernel[:, :k] = centred
        self.projector.kernel.set_value(kernel)
        self.projector.bias.set_value(np.pad(bias - bias.mean(), (0, self.frame.dim - k)))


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
        mapped = geometry.dot(features, matrix[:-1]) + matrix[-1]
        *products, projection = jnp.split(mapped, self.splits, axis=-1)
        ebv, vebv = (geometry.divide_by_length(p, geometry.norm(projection)) for p in products)
        return Outputs(features, ebv / self.tau, ebv, vebv)


_KINDS: dict[str, Any] = {
    "linear": LinearHead,
    "cosines": CosineHead,
    "contrastive": ContrastiveHead,
    "prototypes": PrototypeHead,
}


def build(inputs: int, num_classes: int, rng: Rng, kind: str, **options: Any) -> Any:
    require_known("head kind", kind, _KINDS)
    known = inspect.getfullargspec(_KINDS[kind].__init__).args[4:]  # Those after `rng`.
    for key in options:
        require_known(f"option of a {kind} head", key, known)
    return _KINDS[kind](inputs, num_classes, rng, **options)
