"""Where features lie relative to the class prototypes, or to a linear head's class weights."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from vpc_jax import geometry
from vpc_jax.models.heads import PrototypeHead

_POINTS = 300


def _space(head: Any, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features as the head compares them, (n, d′), and the unit class vectors, (K, d′)."""
    if isinstance(head, PrototypeHead):
        points = geometry.normalise(head.projector(jnp.asarray(features)))
        return np.asarray(points), np.asarray(head.frame.class_prototypes())
    return features, np.asarray(geometry.normalise(head.class_weights()[0].T))


def portrait(
    head: Any, features: np.ndarray, truth: np.ndarray | None = None
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """The statistics of the VPC paper's Table 9, and the arrays behind its Figures 6 to 8.

    `cosine` is the mean of each unit feature's largest cosine with a class vector, and `distance`
    that of its Euclidean distance from it.
    """
    points, classes = _space(head, features)
    ebv = np.asarray(geometry.normalise(points)) @ classes.T
    cosines = {"ebv": ebv}
    if isinstance(head, PrototypeHead) and head.frame.num_vast:
        cosines["vebv"] = np.asarray(head.frame.project(points)[1])
    statistics = {
        "distance": np.sqrt((2 - 2 * ebv.max(1)).clip(0)).mean(),
        "cosine": ebv.max(1).mean(),
        **{f"l2_{name}": np.linalg.norm(x, axis=1).mean() for name, x in cosines.items()},
    }
    shown = np.arange(len(ebv)) if truth is None else np.flatnonzero(truth < 3)
    shown = shown[:: 1 + len(shown) // _POINTS]
    arrays = {f"mean_{name}": x.mean(0) for name, x in cosines.items()} | {"three": ebv[shown, :3]}
    if truth is not None:
        arrays["three_truth"] = truth[shown]
    return {name: round(float(x), 4) for name, x in statistics.items()}, arrays


def collapse(head: Any, features: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Papyan, Han and Donoho's measures of neural collapse. Each is 0 when it is complete.

    variability   tr(Σ_within·Σ_between⁺)/K
    equinorm      the spread of the centred class means' lengths, over their mean
    equiangular   the mean |cosine + 1/(K − 1)| between centred class means
    self_duality  the mean 1 − cosine of each centred class mean with its centred class vector
    disagreement  the share of samples whose nearest class mean is not their predicted class
    """
    points, classes = _space(head, features)
    seen, labels, counts = np.unique(truth, return_inverse=True, return_counts=True)
    if (k := len(seen)) < 2:
        return {}
    means = (labels == np.arange(k)[:, None]).astype(np.float32) @ points / counts[:, None]
    centred = means - means.mean(0)
    lengths, units = np.linalg.norm(centred, axis=1), np.asarray(geometry.normalise(centred))
    if not lengths.any():
        return {}
    duals = np.asarray(geometry.normalise(classes[seen] - classes[seen].mean(0)))
    # With Σ_between = MᵀM/K, the trace is the mean of ‖(z − μ_y)·M⁺‖².
    residuals = (points - means[labels]) @ np.linalg.pinv(centred, rcond=1e-5)
    nearest = seen[(points @ means.T - np.square(means).sum(1) / 2).argmax(1)]
    measures = {
        "variability": np.square(residuals).sum(1).mean(),
        "equinorm": lengths.std() / lengths.mean(),
        "equiangular": np.abs(units @ units.T + 1 / (k - 1))[~np.eye(k, dtype=bool)].mean(),
        "self_duality": 1 - (units * duals).sum(1).mean(),
        "disagreement": np.mean(nearest != np.asarray(head(features).logits).argmax(1)),
    }
    return {name: round(float(x), 4) for name, x in measures.items()}
