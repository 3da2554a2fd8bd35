"""From each image's scores to the figures of results.json."""

import importlib.metadata
import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

from vpc_jax import metrics
from vpc_jax.evaluation import calibration
from vpc_jax.evaluation.scorer import NOT_SCORES

Columns = Mapping[str, np.ndarray]
FALSE_ALARM_RATES = (0.01, 0.05, 0.1)


def percent(fraction: Any) -> float:
    return round(100 * float(fraction), 4)


def detection(inliers: Columns, sets: Mapping[str, Columns]) -> dict[str, Any]:
    """score → OOD set → metric, in percent."""
    return {
        score: {
            name: {k: percent(f(inliers[score], ood[score])) for k, f in metrics.ALL.items()}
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
