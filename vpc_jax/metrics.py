"""Detection metrics as fractions, exact under ties. Scores are (n,) and higher for OOD.

A NaN among the scores gives NaN.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from vpc_jax.errors import require


class Metric(Protocol):
    def __call__(self, id_scores: ArrayLike, ood_scores: ArrayLike) -> Array: ...


def _on_sorted(formulas: list[Any], id_scores: ArrayLike, ood_scores: ArrayLike) -> list[Array]:
    """Runs each `formula(xp, id, ood)`, with xp = jax.numpy only under a transform.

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
    return [xp.where(xp.isnan(a[-1]) | xp.isnan(b[-1]), xp.nan, f(xp, a, b))[()] for f in formulas]


def _metric(formula: Callable[..., Array]) -> Metric:
    def metric(id_scores: ArrayLike, ood_scores: ArrayLike) -> Array:
        return _on_sorted([formula], id_scores, ood_scores)[0]

    functools.update_wrapper(metric, formula)
    vars(metric)["formula"] = vars(metric).pop("__wrapped__")  # help() should show this signature.
    return metric


def _share_accepted(positives: Array, negatives: Array) -> Array:
    threshold = positives[-(-95 * len(positives) // 100) - 1]
    return (negatives <= threshold).mean()


def _average_precision(xp: ModuleType, positives: Array, negatives: Array) -> Array:
    true = xp.searchsorted(positives, positives, side="right")
    return (true / (true + xp.searchsorted(negatives, positives, side="right"))).mean()


@_metric
def fpr95(xp: ModuleType, a: Array, b: Array) -> Array:
    """The share of OOD accepted at the lowest threshold that accepts 95% of ID, ties included.

    >>> float(fpr95(id_scores=np.arange(100), ood_scores=np.array([50, 94, 95, 200])))
    0.5
    """
    return _share_accepted(a, b)


@_metric
def fpr95_ood_positive(xp: ModuleType, a: Array, b: Array) -> Array:
    """The share of ID rejected when 95% of OOD is rejected: OpenOOD's and pytorch-ood's FPR95."""
    return _share_accepted(-b[::-1], -a)


@_metric
def auroc(xp: ModuleType, a: Array, b: Array) -> Array:
    """P(OOD score > ID score) + P(tie)/2."""
    below, not_above = (xp.searchsorted(a, b, side=side) / len(a) for side in ("left", "right"))
    return (below + not_above).mean() / 2


@_metric
def aupr_in(xp: ModuleType, a: Array, b: Array) -> Array:
    """Average precision with ID as the positive class."""
    return _average_precision(xp, a, b)


@_metric
def aupr_out(xp: ModuleType, a: Array, b: Array) -> Array:
    """Average precision with OOD as the positive class."""
    return _average_precision(xp, -b[::-1], -a[::-1])


ALL: dict[str, Metric] = {
    "fpr95": fpr95,
    "auroc": auroc,
    "aupr_in": aupr_in,
    "aupr_out": aupr_out,
    "fpr95_ood_positive": fpr95_ood_positive,
}


def every(id_scores: ArrayLike, ood_scores: ArrayLike) -> dict[str, Array]:
    """All of the above, from one sort."""
    formulas = [vars(metric)["formula"] for metric in ALL.values()]
    return dict(zip(ALL, _on_sorted(formulas, id_scores, ood_scores), strict=True))
