"""Detectors built on moments of the training features: Mahalanobis, ViM, fDBD and NCI."""

from typing import Any

import numpy as np

from vpc_jax import scores
from vpc_jax.detectors.base import Kind, State
from vpc_jax.detectors.training_set import TrainingSet
from vpc_jax.errors import require, require_known

_NULL = 1e-10  # A share of the largest eigenvalue that float32 features cannot resolve.
_TINY = 1e-30


def _squares(x: Any) -> Any:
    return scores.namespace(x).einsum("nd,nd->n", x, x)


def _whitening(covariance: np.ndarray, shrinkage: float) -> np.ndarray:
    """A with A·Aᵀ = Σ⁺. It is found from the correlations, so no channel's scale matters."""
    variances = np.diag(covariance)
    covariance = (1 - shrinkage) * covariance + shrinkage * variances.mean() * np.eye(
        len(variances)
    )
    spread = np.sqrt(np.diag(covariance).clip(0))
    live = spread > _NULL * spread.max()
    require(live.any(), "The training features do not vary, so distances mean nothing.")
    inverse = np.divide(1, spread, np.zeros_like(spread), where=live)
    values, vectors = np.linalg.eigh(covariance * np.outer(inverse, inverse))
    kept = values > _NULL * values[-1]
    return inverse[:, None] * vectors[:, kept] / np.sqrt(values[kept])


def _fit_mahalanobis(data: TrainingSet, shrinkage: float = 0.0) -> State:
    """minₖ (z − μₖ)ᵀΣ⁺(z − μₖ), with Σ shared by the classes and shrunk toward a sphere."""
    require(0 <= shrinkage <= 1, "shrinkage must be from 0 to 1.")
    whitening = _whitening(data.within_covariance, shrinkage)
    centres = (data.class_means - data.mean) @ whitening
    halves = _squares(centres) / 2
    return {"mean": data.mean, "whitening": whitening, "centres": centres, "halves": halves}


def _mahalanobis(state: State, z: Any, f: Any) -> Any:
    u = (z - state["mean"]) @ state["whitening"]
    nearest = (u @ state["centres"].T - state["halves"]).argmax(-1)
    return _squares(u - state["centres"][nearest])  # Anew, since the expanded form cancels.


def _fit_relative(data: TrainingSet, shrinkage: float = 0.0) -> State:
    """That distance, less the one under a single Gaussian for all classes."""
    return {**_fit_mahalanobis(data, shrinkage), "pooled": _whitening(data.covariance, shrinkage)}


def _relative(state: State, z: Any, f: Any) -> Any:
    return _mahalanobis(state, z, f) - _squares((z - state["mean"]) @ state["pooled"])


def _residual(state: State, z: Any) -> Any:
    return _squares((z - state["origin"]) @ state["residual"]) ** 0.5


def _fit_vim(data: TrainingSet, dim: int = 0) -> State:
    """α·ρ − logsumexp(f), where ρ is the length of z outside `dim` principal directions.

    A `dim` of 0 is 256, or d/2 where d is no more than that.
    """
    dim = dim or (256 if data.dim > 256 else data.dim // 2)
    require(0 < dim < data.dim, f"vim needs a dim from 1 to {data.dim - 1}, below d; not {dim}.")
    assert data.weights is not None
    origin = -np.linalg.lstsq(data.weights.T.astype(float), data.bias, rcond=1e-6)[0]  # type: ignore[arg-type]
    moment = data.covariance + np.outer(data.mean - origin, data.mean - origin)
    state = {
        "origin": np.float32(origin),
        "residual": np.float32(np.linalg.eigh(moment)[1][:, :-dim]),
    }
    length = np.concatenate([_residual(state, z) for z in data.sample_in_parts()]).mean()
    top = np.concatenate(data.sample_in_parts("top")).mean()
    return {**state, "alpha": float(top / max(length, _TINY))}


def _vim(state: State, z: Any, f: Any) -> Any:
    return state["alpha"] * _residual(state, z) + scores.energy(f)


def _fit_fdbd(data: TrainingSet, centre: str = "mean") -> State:
    """−Σₖ (f_c − fₖ)/‖w_c − wₖ‖ ÷ ‖z − centre‖: the distances to the decision boundaries."""
    require_known("fdbd centre", centre, ["mean", "zero"])
    assert data.weights is not None
    products = data.weights.T.astype(float) @ data.weights.astype(float)
    gaps = np.sqrt((np.diag(products)[:, None] + np.diag(products) - 2 * products).clip(0))
    inverse = np.divide(1, gaps, np.zeros_like(gaps), where=gaps > 0)
    return {"mean": data.mean * (centre == "mean"), "inverse_gaps": inverse}


def _fdbd(state: State, z: Any, f: Any) -> Any:
    margins, inverse = f.max(-1, keepdims=True) - f, state["inverse_gaps"][f.argmax(-1)]
    total = scores.namespace(z).einsum("nk,nk->n", margins, inverse)
    return -total / (_squares(z - state["mean"]) + _TINY) ** 0.5


def _fit_nci(data: TrainingSet, alpha: float = 1e-4) -> State:
    """−w_c·(z − μ)/‖z − μ‖ − α‖z‖₁."""
    assert data.weights is not None
    return {"mean": data.mean, "rows": data.weights.T, "alpha": alpha}


def _nci(state: State, z: Any, f: Any) -> Any:
    centred = z - state["mean"]
    along = scores.namespace(z).einsum("nd,nd->n", state["rows"][f.argmax(-1)], centred)
    return -along / (_squares(centred) + _TINY) ** 0.5 - state["alpha"] * abs(z).sum(-1)


MAHALANOBIS = Kind(_fit_mahalanobis, _mahalanobis, "z", ("classes", "scatter"))
RELATIVE_MAHALANOBIS = Kind(_fit_relative, _relative, "z", ("classes", "scatter"))
VIM = Kind(
    _fit_vim,
    _vim,
    "zf",
    ("head", "scatter", "sample", "logits"),
    {"dim": (4, 16, 32, 64, 128, 256, 512, 1000)},
)
FDBD = Kind(_fit_fdbd, _fdbd, "zf", ("head", "mean"), {"centre": ("mean", "zero")})
NCI = Kind(_fit_nci, _nci, "zf", ("head", "mean"), {"alpha": (1e-4, 1e-3, 1e-2, 0.1)})
