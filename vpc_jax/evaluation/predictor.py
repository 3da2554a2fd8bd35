"""A trained run as a function from images to classes and decisions."""

import io
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from PIL import Image

from vpc_jax import detectors
from vpc_jax import mesh as meshes
from vpc_jax.data import arrays
from vpc_jax.data.images import Picture, Unreadable, decode
from vpc_jax.data.source import Source
from vpc_jax.data.sources import open_source
from vpc_jax.data.views import View
from vpc_jax.errors import require
from vpc_jax.evaluation import calibration
from vpc_jax.evaluation.scorer import BATCH_SIZE, Scorer, Settings
from vpc_jax.run_folder import RunFolder


class Prediction(NamedTuple):
    """One entry per image."""

    labels: np.ndarray  # Indices into `Predictor.class_names`.
    scores: np.ndarray  # Higher for OOD.
    p_values: np.ndarray
    is_ood: np.ndarray
    confidence: np.ndarray  # The softmax probability of the label.


def scorer_of(
    folder: RunFolder,
    scores: Collection[str] = (),
    batch_size: int = BATCH_SIZE,
    mesh: Mesh | None = None,
) -> Scorer:
    """A finished run's model, with those of its fitted detectors that are among `scores`."""
    description, results = folder.load_description(), folder.read(folder.results)
    view = View(description.image_size, description.crop_fraction)
    settings = Settings(**results["score_settings"])
    wanted = [name for name in results["detectors"] if name in scores]
    saved = detectors.load(folder.detectors) if wanted else {}
    require(
        all(
            name in saved and saved[name].settings == results["detectors"][name] for name in wanted
        ),
        f"{folder.detectors} does not match results.json. Repeat the run's training command.",
    )
    return Scorer(folder.load_model(), view, settings, batch_size, mesh or meshes.create()).but(
        detectors={name: saved[name] for name in wanted},
        odin=results["odin"] if "odin" in scores else None,
    )


def _as_picture(image: Any) -> Picture:
    if isinstance(image, str | bytes | os.PathLike):
        return os.fspath(image)
    if isinstance(image, Image.Image):  # Now, since Pillow cannot load one file in two threads.
        try:
            image = decode(image)
        except Unreadable as cause:
            return cause
        except AssertionError:  # How Pillow reports it.
            return Unreadable("its file was closed before it was loaded")
    require(
        isinstance(image, Sequence | Image.Image) or hasattr(image, "__array__"),
        f"The input holds a {type(image).__name__}. Give paths, bytes, Pillow images or arrays.",
    )
    return arrays.check_images(np.asarray(image)[None], "An image of the input")[0]


def _as_source(images: Any) -> Source:
    if isinstance(images, Source):
        return images
    if isinstance(images, str | os.PathLike):
        return open_source(os.fspath(images)).unlabelled()
    if isinstance(images, Image.Image | bytes | io.IOBase):
        images = [images]
    require(not isinstance(images, Iterator), "The input is an iterator. Pass list(input).")
    if isinstance(images, np.ndarray) and images.dtype.kind in "UO":
        images = list(images)
    if isinstance(images, Sequence):
        require(images, "The input holds no images.")
        return Source.of("the input", [_as_picture(image) for image in images])
    return Source.of("the input", np.asanyarray(images))


class Predictor:
    def __init__(self, folder: RunFolder, batch_size: int) -> None:
        self.class_names = list(folder.load_description().class_names)
        self.score = folder.read(folder.results)["default_score"]
        self.calibration = np.sort(folder.load_scores()["calibration"][self.score])
        self.scorer = scorer_of(
            folder, [self.score], batch_size, meshes.create(jax.local_devices())
        )

    def decide(self, columns: Any, threshold: float) -> Prediction:
        """From a `Scorer`'s columns, as NumPy or JAX arrays."""
        scores = columns[self.score]
        p = calibration.p_values(self.calibration, scores)
        return Prediction(columns["label"], scores, p, scores > threshold, columns["confidence"])

    def stream(
        self, images: Any, false_alarm_rate: float = 0.05, failures: dict[int, str] | None = None
    ) -> Iterator[Prediction]:
        """Predictions batch by batch, in constant memory.

        An unreadable image raises a UserError, unless `failures` is given. Then its cause is
        entered there under its index, and its entries in the prediction mean nothing.
        """
        threshold = calibration.threshold(self.calibration, false_alarm_rate)
        batches = self.scorer.stream(_as_source(images), failures)
        return (self.decide(columns, threshold) for columns in batches)

    def __call__(self, images: Any, false_alarm_rate: float = 0.05) -> Prediction:
        """Takes uint8 images (n, h, w, 3) or (n, h, w) of any size, the path of a source, or a list
        of paths, encoded files, Pillow images or single arrays.
        """
        parts = zip(*self.stream(images, false_alarm_rate), strict=True)
        return Prediction(*map(np.concatenate, parts))


def load(run: str | os.PathLike[str], batch_size: int = BATCH_SIZE) -> Predictor:
    """Opens a finished run folder. Its data and its config file are not needed."""
    return Predictor(RunFolder(run), batch_size)
