"""Outlier mining for any method: train on the outliers that look most like ID."""

from typing import Any

import numpy as np

from vpc_jax.methods.base import Refresh, Survey, in_parts


def hardest(score: str, keep: float, inner: Refresh | None = None) -> Refresh:
    """Scores 1/keep times as many random outliers as an epoch needs, and keeps the lowest.

    `inner` is the method's own refresh. It still updates the method's state.
    """

    def refresh(survey: Survey, state: Any) -> tuple[Any, np.ndarray]:
        if inner:
            state, _ = inner(survey, state)
        count = min(survey.num_outliers, round(survey.num_draws / keep))
        candidates = np.sort(survey.rng.choice(survey.num_outliers, count, replace=False))
        seen = map(survey.outliers, in_parts(candidates))
        # A fitted detector's score does not exist yet.
        scores = np.concatenate([columns.get(score, columns["energy"]) for columns in seen])
        ranked = candidates[np.argsort(scores, kind="stable")]
        return state, np.resize(ranked[: max(1, round(keep * count))], survey.num_draws)

    return refresh
