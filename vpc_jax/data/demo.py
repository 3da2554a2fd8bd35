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
# Photo columns. Training outliers and test OOD share no pixel.
_PHOTO_PARTS = {"outliers": (slice(0, 384), 4000), "photos": (slice(384, None), 500)}


def _photo_patches(columns: slice, count: int) -> np.ndarray:
    photos = np.stack(datasets.load_sample_images().images)[:, :, columns]
    highs = (len(photos), photos.shape[1] - _PATCH, photos.shape[2] - _PATCH)
    corners = np.random.default_rng(0).integers(highs, size=(count, 3))
    return np.stack([photos[p, y : y + _PATCH, x : x + _PATCH] for p, y, x in corners])


def load(part: str) -> Source:
    """`train` and `test` are digits 0 to 5, `unseen` is 6 to 9; the rest are photo patches."""
    require_known("demo source", part, ["train", "test", "unseen", *_PHOTO_PARTS])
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
