"""ReAct, ASH and SCALE: the energy of the logits of a reshaped feature z."""

import functools
import math
from typing import Any

import numpy as np

from vpc_jax import scores
from vpc_jax.detectors.base import Kind, State
from vpc_jax.detectors.training_set import TrainingSet
from vpc_jax.errors import require

_PERCENTILES = {"percentile": (65, 70, 75, 80, 85, 90, 95)}


def _energy(state: State, z: Any) -> Any:
    return scores.energy(z @ state["weights"] + state["bias"])


def _order_statistic(parts: list[np.ndarray], rank: int) -> float:
    """The value at `rank` among all parts' values, ascending, exactly.

    A sample brackets it, and only what lies inside is sorted. np.partition on all of them takes
    seconds where many are equal, as a ReLU's zeros are.
    """
    count, rng = sum(map(len, parts)), np.random.default_rng(0)
    sample = np.sort(np.concatenate([rng.choice(x, 1 + len(x) // 256) for x in parts]))
    middle, margin = len(sample) * rank // count, 2 * math.isqrt(len(sample))
    for ends in (sample.take([middle - margin, middle + margin], mode="clip"), (-np.inf, np.inf)):
        below, inside = 0, []
        for x in parts:
            above = x >= ends[0]
            below += len(x) - int(np.count_nonzero(above))
            inside.append(x[above & (x <= ends[1])])
        if 0 <= rank - below < sum(map(len, inside)):
            break
    return float(np.sort(np.concatenate(inside))[rank - below])


def _fit_react(data: TrainingSet, percentile: float = 90.0) -> State:
    """Clips at that percentile of all training activations."""
    require(0 < percentile <= 100, "react needs a percentile above 0 and at most 100.")
    parts = [part.ravel() for part in data.sample_in_parts()]
    rank = round(percentile / 100 * (sum(map(len, parts)) - 1))
    return {"ceiling": _order_statistic(parts, rank)}


def _react(state: State, z: Any, f: Any) -> Any:
    return _energy(state, z.clip(max=state["ceiling"]))


def _fit_pruning(data: TrainingSet, percentile: float = 90.0) -> State:
    """Keeps the n = d − round(d·percentile/100) largest entries of each feature."""
    assert data.weights is not None
    dim = len(data.weights)
    kept = dim - round(dim * percentile / 100)
    require(0 < kept <= dim, f"A percentile of {percentile} keeps none of {dim} features.")
    return {"kept": kept}


def _pruned(variant: str, state: State, z: Any, f: Any) -> Any:
    """With s₁ the sum of z and s₂ that of its n largest entries:

    p keeps those entries, b sets them to s₁/n, s multiplies them by exp(s₁/s₂); the rest become 0.
    SCALE multiplies all of z by exp(s₁/s₂).
    """
    xp, n = scores.namespace(z), state["kept"]
    largest = xp.sort(z, axis=-1)[:, -n:]
    whole, part, least = z.sum(-1, keepdims=True), largest.sum(-1, keepdims=True), largest[:, :1]
    gain = xp.exp(whole / xp.where(part == 0, 1, part))
    if variant == "scale":
        return _energy(state, z * gain)
    tied, room = z == least, (largest == least).sum(-1, keepdims=True, dtype="int32")
    kept = (z > least) | (tied & (tied.cumsum(-1, dtype="int32") <= room))
    return _energy(state, kept * {"p": z, "b": whole / n, "s": z * gain}[variant])


def _pruning(variant: str, percentile: float) -> Kind:
    fit, score = (
        functools.partial(_fit_pruning, percentile=percentile),
        functools.partial(_pruned, variant),
    )
    return Kind(fit, score, "z", ("head", "sign"), _PERCENTILES)


REACT = Kind(_fit_react, _react, "z", ("head", "sample"), {"percentile": (85, 90, 95, 99)})
ASH_P, ASH_B, ASH_S = (_pruning(variant, 90.0) for variant in "pbs")
SCALE = _pruning("scale", 85.0)
