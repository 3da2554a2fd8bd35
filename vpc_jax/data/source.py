"""A set of images with random access, wherever they are stored."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from vpc_jax.data import arrays, images
from vpc_jax.errors import UserError, require

_FINGERPRINT_ROWS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """`pictures[i]` is an `images.Picture`. The source consists of the pictures at `rows`."""

    name: str
    pictures: Any
    rows: np.ndarray
    all_labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, name: str, pictures: Any, labels: Any = None, class_names: Any = None) -> "Source":
        if isinstance(pictures, np.ndarray):
            pictures = arrays.check_images(pictures, name)
        if class_names is not None:
            class_names = tuple(np.asarray(class_names).astype(str).ravel().tolist())
        return cls(name, pictures, np.arange(len(pictures)), labels, class_names)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> np.ndarray:
        """Labels (n,), or zeros for a source that has none."""
        return self.labels_at(np.arange(len(self)))

    def labels_at(self, indices: np.ndarray) -> np.ndarray:
        if self.all_labels is None:
            return np.zeros(len(indices), np.int32)
        return self.all_labels[self.rows[indices]]

    def subset(self, indices: np.ndarray) -> "Source":
        return dataclasses.replace(self, rows=self.rows[indices])

    def unlabelled(self) -> "Source":
        return dataclasses.replace(self, all_labels=None, class_names=None)

    def labelled(self, classes: Sequence[str] | None = None) -> "Source":
        """Checks the labels. Given a model's classes, renumbers them to match by name."""
        if self.all_labels is None:
            raise UserError(
                f"{self.name} has no labels. Use an .npz with 'labels', or a folder per class."
            )
        own = self.class_names or classes
        labels = arrays.check_labels(
            self.all_labels, len(self.pictures), own and len(own), self.name
        )  # type: ignore[arg-type]
        own = tuple(own or map(str, range(labels.max() + 1)))
        # A side that only numbers its classes has no names to match by.
        if classes is not None and own != tuple(classes):
            index = {name: i for i, name in enumerate(classes)}
            strangers = [own[i] for i in np.unique(labels) if own[i] not in index]
            if not strangers:
                labels = np.array([index.get(name, 0) for name in own], np.int32)[labels]
            else:
                require(
                    tuple(classes) == tuple(map(str, range(len(own)))),
                    f"{self.name} has classes that the training data lacks: "
                    f"{', '.join(strangers[:5])}. Use a set with the same classes.",
                )
        return dataclasses.replace(self, all_labels=labels, class_names=tuple(classes or own))

    def read(self, indices: np.ndarray, view: images.View) -> np.ndarray:
        """The test view of some images: → (len(indices), size, size, 3) uint8."""
        shape = (len(indices), view.size, view.size, 3)
        stored = getattr(self.pictures, "shape", ())[1:3]
        if stored == shape[1:3] and view.crop_fraction == 1:
            return np.broadcast_to(self.pictures[self.rows[indices]], shape)
        batch = np.empty(shape, np.uint8)
        for slot, index in enumerate(indices):
            batch[slot] = self.transform(index, lambda image: images.centre(image, view))
        return batch

    def transform(self, index: int, how: Callable[[Image.Image], np.ndarray]) -> np.ndarray:
        row = int(self.rows[index])
        try:
            return how(images.decode(self.pictures[row]))
        except images.DECODING_ERRORS as error:
            which = self.pictures.paths[row] if hasattr(self.pictures, "paths") else f"image {row}"
            raise UserError(
                f"Cannot read {which} of {self.name} ({type(error).__name__}). Mend or remove it."
            ) from error

    def fingerprint(self) -> str:
        """Tells data sets apart wherever they lie: the size, all labels and a sample of images."""
        digest = hashlib.sha256(self.labels.astype(np.int32).tobytes())
        for row in self.rows[:: max(1, len(self) // _FINGERPRINT_ROWS)]:
            digest.update(np.asarray(self.pictures[int(row)]).tobytes())
        return f"{len(self)} images, {digest.hexdigest()[:12]}"
