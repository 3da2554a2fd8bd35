"""From each image's scores to the figures of results.json."""

import importlib.metadata
import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

from vpc_jax import metrics, threads
from vpc_jax.evaluation import calibration
from vpc_jax.evaluation.scorer import NOT_SCORES

Columns = Mapping[str, np.ndarray]
FALSE_ALARM_RATES = (0.01, 0.05, 0.1)


def percent(fraction: Any) -> float:
    return round(100 * float(fraction), 4)


def accuracy(columns: Columns) -> float:
    return percent(np.mean(columns["label"] == columns["truth"]))


def intervals(inliers: Columns, ood: Columns, resamples: int) -> dict[str, dict[str, list[float]]]:
    """score → metric → the 95% percentile interval in percent, resampling both sets."""

    def of(score: str) -> dict[str, list[float]]:
        rng, sides = np.random.default_rng(0), (inliers[score], ood[score])
        pairs = ([rng.choice(x, len(x)) for x in sides] for _ in range(resamples))
        bounds = np.percentile(
            [list(metrics.every(*pair).values()) for pair in pairs], [2.5, 97.5], 0
        )
        return {
            name: list(map(percent, pair)) for name, pair in zip(metrics.ALL, bounds.T, strict=True)
        }

    names = [score for score in inliers if score not in NOT_SCORES and resamples]
    return dict(zip(names, threads.each(of, names), strict=True))


def detection(inliers: Columns, sets: Mapping[str, Columns]) -> dict[str, Any]:
    """score → OOD set → metric, in percent."""
    return {
        score: {
            name: {k: percent(x) for k, x in metrics.every(inliers[score], ood[score]).items()}
            for name, ood in sets.items()
        }
        for score in inliers
        if score not in NOT_SCORES
    }


def false_alarms(calibration_scores: np.ndarray, test_scores: np.ndarray) -> dict[str, float]:
    """The asked rate → the percentage of test images flagged, for each rate within reach."""
    p = calibration.p_values(np.sort(calibration_scores), test_scores)
    return {
        str(rate): percent(np.mean(p <= rate))
        for rate in FALSE_ALARM_RATES
        if len(calibration_scores) >= calibration.images_needed(rate)
    }


def versions() -> dict[str, str]:
    libraries = ("vpc-jax", "jax", "jaxlib", "flax", "optax", "numpy", "pillow")
    installed = {
        name: found.version
        for name in libraries
        for found in importlib.metadata.distributions(name=name)
    }
    return {"python": platform.python_version(), **installed}
