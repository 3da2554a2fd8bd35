"""The drift monitor: drift pulls each class's top logit along its axis, toward the origin."""

from typing import Any, NamedTuple

import numpy as np

from vpc_jax.detectors.training_set import finite
from vpc_jax.errors import require

_ENTRIES_AT_ONCE = 2**22


class Drift(NamedTuple):
    distance: float  # Wasserstein distance of the top logit within classes, by the window's shares.
    shift: float  # The window's mean less the reference's, likewise. Negative is toward the origin.
    p_value: float
    share_distance: float  # Total variation between the shares of the predicted classes.
    share_p_value: float
    coverage: float  # The share of the window whose class occurs in the reference.


def _distances(values: np.ndarray, in_window: np.ndarray) -> np.ndarray:
    """∫|F_window − F_reference| for ascending (n,) values and each row of (b, n) memberships."""
    size, below = in_window[0].sum(), in_window.cumsum(1)[:, :-1]
    gaps = below / size - (np.arange(1, len(values)) - below) / (len(values) - size)
    return np.abs(gaps) @ np.diff(values)


def _p_value(statistics: np.ndarray) -> float:
    """The first entry is the observed one. Values equal to it but for rounding count as equal."""
    return float(np.mean(statistics >= statistics[0] * (1 - 1e-9)))


def of_top_logits(
    reference: tuple[np.ndarray, np.ndarray],
    window: tuple[np.ndarray, np.ndarray],
    permutations: int = 999,
    seed: int = 0,
) -> Drift:
    """Each side is (predicted classes, top logits).

    Permutations stay within a class, so a change in class shares alone is not reported as drift.
    """
    rng, size = np.random.default_rng(seed), 1 + max(reference[0].max(), window[0].max())
    before, after = (np.bincount(side[0], minlength=size) for side in (reference, window))
    weights = after * (before > 0)
    require(weights.any(), "No predicted class of the window occurs in the reference data.")
    distances, shift = np.zeros(1 + permutations), 0.0
    for label in np.flatnonzero(weights):
        old, new = (tops[classes == label].astype(float) for classes, tops in (reference, window))
        order = np.argsort(values := np.concatenate([old, new]))
        weight, parts = (
            weights[label] / weights.sum(),
            1 + len(distances) * len(order) // _ENTRIES_AT_ONCE,
        )
        for rows in np.array_split(np.arange(len(distances)), min(parts, len(distances))):
            members = rng.permuted(np.tile(order >= len(old), (len(rows), 1)), axis=1)
            members[rows == 0] = order >= len(old)
            distances[rows] += weight * _distances(values[order], members)
        shift += weight * (new.mean() - old.mean())
    both = before + after
    counts = np.vstack([after, rng.multivariate_hypergeometric(both, len(window[0]), permutations)])
    variations = np.abs(counts / after.sum() - (both - counts) / before.sum()).sum(1) / 2
    return Drift(
        float(distances[0]),
        float(shift),
        _p_value(distances),
        float(variations[0]),
        _p_value(variations),
        float(weights.sum() / after.sum()),
    )


def drift(reference: Any, window: Any, permutations: int = 999, seed: int = 0) -> Drift:
    """Compares (n, K) logits of ID data with (m, K) logits of new, unlabelled data.

    >>> logits = np.random.default_rng(0).normal(size=(600, 3))
    >>> drift(logits[:300], 0.5 * logits[300:]).p_value
    0.001
    """
    old, new = finite("reference logits", reference), finite("window's logits", window)
    require(old.shape[1] == new.shape[1], "Reference and window must have the same classes.")
    return of_top_logits(
        (old.argmax(1), old.max(1)), (new.argmax(1), new.max(1)), permutations, seed
    )
