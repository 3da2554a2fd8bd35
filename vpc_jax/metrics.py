"""Detection metrics as fractions, exact under ties. Scores are (n,) and higher for OOD.

A NaN among the scores gives NaN.
"""

from collections.abc import Callable, Iterable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from vpc_jax.errors import require


def _share_accepted(positives: Array, negatives: Array) -> Array:
    threshold = positives[-(-95 * len(positives) // 100) - 1]
    return (negatives <= threshold).mean()


def _share_below(xp: ModuleType, a: Array, b: Array) -> Array:
    below, not_above = (xp.searchsorted(a, b, side=side) / len(a) for side in ("left", "right"))
    return (below + not_above).mean() / 2


def _average_precision(xp: ModuleType, positives: Array, negatives: Array) -> Array:
    true = xp.searchsorted(positives, positives, side="right")
    return (true / (true + xp.searchsorted(negatives, positives, side="right"))).mean()


# Each takes the array library, the ascending ID scores a, and the ascending OOD scores b.
_FORMULAS: dict[str, Callable[..., Array]] = {
    "fpr95": lambda xp, a, b: _share_accepted(a, b),
    "auroc": _share_below,
    "aupr_in": _average_precision,
    "aupr_out": lambda xp, a, b: _average_precision(xp, -b[::-1], -a[::-1]),
    "fpr95_ood_positive": lambda xp, a, b: _share_accepted(-b[::-1], -a),
}


def every(
    id_scores: ArrayLike, ood_scores: ArrayLike, names: Iterable[str] = tuple(_FORMULAS)
) -> dict[str, Array]:
    """Several metrics from one sort, in jax.numpy only under a transform.

    NumPy keeps float64 scores apart where float32 would tie them, and needs no compilation for
    each new pair of set sizes.
    """
    xp = jnp if any(isinstance(x, jax.core.Tracer) for x in (id_scores, ood_scores)) else np
    a, b = (xp.asarray(x) for x in (id_scores, ood_scores))
    require(
        a.ndim == b.ndim == 1 and a.size and b.size,
        f"Scores must be two non-empty vectors, got shapes {a.shape} and {b.shape}.",
    )
    a, b = (xp.sort(x.astype(float)) for x in (a, b))
    has_nan = xp.isnan(a[-1]) | xp.isnan(b[-1])
    return {name: xp.where(has_nan, xp.nan, _FORMULAS[name](xp, a, b))[()] for name in names}


def _one(name: str, id_scores: ArrayLike, ood_scores: ArrayLike) -> Array:
    return every(id_scores, ood_scores, [name])[name]


def fpr95(id_scores: ArrayLike, ood_scores: ArrayLike) -> Array:
    """The share of OOD accepted at the lowest threshold that accepts 95% of ID, ties included.

    >>> float(fpr95(id_scores=np.arange(100), ood_scores=np.array([50, 94, 95, 200])))
    0.5
    """
    return _one("fpr95", id_scores, ood_scores)


def fpr95_ood_positive(id_scores: ArrayLike, ood_scores: ArrayLike) -> Array:
    """The share of ID rejected when 95% of OOD is rejected: OpenOOD's and pytorch-ood's FPR95."""
    return _one("fpr95_ood_positive", id_scores, ood_scores)


def auroc(id_scores: ArrayLike, ood_scores: ArrayLike) -> Array:
    """P(OOD score > ID score) + P(tie)/2."""
    return _one("auroc", id_scores, ood_scores)


def aupr_in(id_scores: ArrayLike, ood_scores: ArrayLike) -> Array:
    """Average precision with ID as the positive class."""
    return _one("aupr_in", id_scores, ood_scores)


def aupr_out(id_scores: ArrayLike, ood_scores: ArrayLike) -> Array:
    """Average precision with OOD as the positive class."""
    return _one("aupr_out", id_scores, ood_scores)


ALL = {metric.__name__: metric for metric in (fpr95, auroc, aupr_in, aupr_out, fpr95_ood_positive)}
