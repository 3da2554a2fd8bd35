"""A trained run as a function from images to classes and decisions."""

import os
from typing import NamedTuple

import jax
import numpy as np

from vpc_jax import mesh
from vpc_jax.data.images import View
from vpc_jax.data.source import Source
from vpc_jax.errors import require
from vpc_jax.evaluation import calibration
from vpc_jax.evaluation.scorer import Scorer, Settings
from vpc_jax.run_folder import RunFolder


class Prediction(NamedTuple):
    """One entry per image."""

    labels: np.ndarray  # Indices into `Predictor.class_names`.
    scores: np.ndarray  # Higher for OOD.
    p_values: np.ndarray
    is_ood: np.ndarray
    confidence: np.ndarray  # The softmax probability of the label.


class Predictor:
    def __init__(self, folder: RunFolder, batch_size: int) -> None:
        description, results = folder.load_description(), folder.read(folder.results)
        self.class_names, self.score = list(description.class_names), results["default_score"]
        self._calibration = np.sort(folder.load_scores()["calibration"][self.score])
        self._scorer = Scorer(
            folder.load_model(),
            View(description.image_size, description.crop_fraction),
            Settings(**results["score_settings"]),
            batch_size,
            mesh.create(jax.local_devices()),
        )

    def __call__(self, images: np.ndarray, false_alarm_rate: float = 0.05) -> Prediction:
        """Takes uint8 images of any size: (n, h, w, 3), or (n, h, w) if grey."""
        needed, held = calibration.images_needed(false_alarm_rate), len(self._calibration)
        require(
            held >= needed,
            f"A false-alarm rate of {false_alarm_rate} needs {needed} calibration images, and this "
            f"run has {held}. Ask for a higher rate, or train with more in data.calibration.",
        )
        columns = self._scorer(Source.of("The input", np.asarray(images)))
        scores = columns[self.score]
        p = calibration.p_values(self._calibration, scores)
        return Prediction(columns["label"], scores, p, p <= false_alarm_rate, columns["confidence"])


def load(run: str | os.PathLike[str], batch_size: int = 256) -> Predictor:
    """Opens a finished run folder. Its data and its config file are not needed."""
    return Predictor(RunFolder(run), batch_size)
