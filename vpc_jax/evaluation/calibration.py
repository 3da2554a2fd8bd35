"""Conformal p-values, which hold a false-alarm rate on new ID images."""

import math

import numpy as np

from vpc_jax.errors import require
from vpc_jax.scores import namespace


def p_values(sorted_calibration: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(1 + #{calibration ≥ score}) / (n + 1): (n,) ascending, (m,) → (m,).

    For an ID image that is exchangeable with the calibration images, P(p ≤ a) ≤ a.
    """
    count = len(sorted_calibration)
    return (1 + count - namespace(scores).searchsorted(sorted_calibration, scores)) / (count + 1)


def threshold(sorted_calibration: np.ndarray, false_alarm_rate: float) -> float:
    """The score above which the p-value is at most the rate."""
    needed, count = images_needed(false_alarm_rate), len(sorted_calibration)
    require(
        count >= needed,
        f"A false-alarm rate of {false_alarm_rate} needs {needed} calibration images, and this "
        f"run has {count}. Ask for a higher rate, or train in a new workdir with more images, a "
        "higher data.calibration_fraction or a data.calibration.",
    )
    ranks = np.count_nonzero(np.arange(1, count + 1) / (count + 1) <= false_alarm_rate)
    return float(sorted_calibration[-max(int(ranks), 1)])


def images_needed(false_alarm_rate: float) -> int:
    """With fewer calibration images than this, no p-value can reach the rate."""
    require(
        0 < false_alarm_rate < 1,
        f"The false-alarm rate must lie between 0 and 1, such as 0.05, not {false_alarm_rate}.",
    )
    return math.ceil(1 / false_alarm_rate) - 1
