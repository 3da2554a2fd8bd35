"""Real images that ship with scikit-learn, for a run that needs no download.

The digits are the UCI optical recognition set (Alpaydin and Kaynak). The two photos are by
danielbuechele and vultilion, under CC BY 2.0.
"""

import numpy as np
from sklearn import datasets

from vpc_jax.data.source import Source
from vpc_jax.errors import require_known

_ID_DIGITS = 6
_PATCH = 32
_TOY = ["toy_train", "toy_test", "toy_ood"]
# Photo columns. Training outliers and test OOD share no pixel.
_PHOTO_PARTS = {"outliers": (slice(0, 384), 4000), "photos": (slice(384, None), 500)}


def _photo_patches(columns: slice, count: int) -> np.ndarray:
    photos = np.stack(datasets.load_sample_images().images)[:, :, columns]
    highs = (len(photos), photos.shape[1] - _PATCH, photos.shape[2] - _PATCH)
    corners = np.random.default_rng(0).integers(highs, size=(count, 3))
    return np.stack([photos[p, y : y + _PATCH, x : x + _PATCH] for p, y, x in corners])


def _toy(part: str) -> Source:
    """Points in the plane as plain images: red is x, green is y. Two classes, and OOD between."""
    rng = np.random.default_rng(_TOY.index(part))
    labels = np.arange(1000) % 2
    centres = [[0, 0]] if part == "toy_ood" else np.array([[-2, -2], [2, 2]])[labels]
    points = np.pad(centres + rng.normal(0, 0.4, (len(labels), 2)), [(0, 0), (0, 1)])
    pixels = (127.5 + 25.5 * points).round().astype(np.uint8)
    return Source.of(f"demo:{part}", np.tile(pixels[:, None, None], (1, 4, 4, 1)), labels)


def load(part: str) -> Source:
    """`train` and `test` are digits 0 to 5, and `unseen` is 6 to 9."""
    require_known("demo source", part, ["train", "test", "unseen", *_PHOTO_PARTS, *_TOY])
    if part in _TOY:
        return _toy(part)
    name = f"demo:{part}"
    if part in _PHOTO_PARTS:
        return Source.of(name, _photo_patches(*_PHOTO_PARTS[part]))
    digits = datasets.load_digits()
    pixels, labels = (digits.images * 255 / 16).round().astype(np.uint8), digits.target
    if part == "unseen":
        return Source.of(name, pixels[labels >= _ID_DIGITS])
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels < _ID_DIGITS))
    rows = rows[: len(rows) // 4] if part == "test" else rows[len(rows) // 4 :]
    return Source.of(name, pixels[rows], labels[rows])
