"""A set of images with random access, wherever they are stored."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vpc_jax import threads
from vpc_jax.data import arrays, images, views
from vpc_jax.errors import UserError, require

_FINGERPRINT_ROWS = 256


class Records:
    """A store that keeps each label with its picture, so that labels cost a read."""

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, rows: np.ndarray) -> tuple[list[images.Picture], np.ndarray]:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """The pictures at `rows`. `pictures` is an array, a list of `images.Picture`, or `Records`.

    `all_labels` has each picture's label. For `Records` it maps a stored label to ours.
    `features`, one for each of `rows`, stand in for the images under a frozen backbone.
    """

    name: str
    pictures: Any
    rows: np.ndarray
    all_labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None
    features: tuple[np.ndarray, np.ndarray] | None = None  # With their labels.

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
    def known_labels(self) -> np.ndarray | None:
        """Labels (n,), if they can be had without reading the images."""
        if self.all_labels is None or isinstance(self.pictures, Records):
            return None
        return self.all_labels[self.rows]

    @property
    def has_files(self) -> bool:
        return isinstance(self.pictures, list) and isinstance(self.pictures[0], str)

    def path(self, index: int) -> str:
        """An image's file, or else its row number."""
        row = self.rows[index]
        picture = self.pictures[row] if isinstance(self.pictures, list) else None
        return picture if isinstance(picture, str) else str(row)

    def subset(self, indices: np.ndarray) -> "Source":
        features = self.features and (self.features[0][indices], self.features[1][indices])
        return dataclasses.replace(self, rows=self.rows[indices], features=features)

    def whole(self) -> "Source":
        """The source that this is a subset of."""
        return Source(self.name, self.pictures, np.arange(len(self.pictures)))

    def sample(self, count: int) -> "Source":
        """At most `count` images, the same ones each time."""
        return self.subset(np.sort(np.random.default_rng(0).permutation(len(self))[:count]))

    def unlabelled(self) -> "Source":
        return dataclasses.replace(self, all_labels=None, class_names=None)

    def labelled(self, classes: Sequence[str] | None = None) -> "Source":
        """Checks the labels. Given a model's classes, renumbers them to match by name."""
        if self.all_labels is None:
            paths = self.pictures if self.has_files else []
            loose = [path for path in paths if os.path.dirname(path) == self.name]
            require(
                len(loose) in (0, len(paths)),
                f"Move each image into its class's sub-folder, or away: {', '.join(loose[:5])}",
            )
            raise UserError(
                f"{self.name} has no labels. Use an .npz with 'labels', or a folder in which "
                "every image lies in the sub-folder of its class."
            )
        if self.has_files and (bare := np.flatnonzero(self.all_labels == -1)).size:
            raise UserError(
                f"{self.name} has no label for {self.pictures[bare[0]]}. Write 'path label' on "
                "each line, with no other column."
            )
        own = self.class_names or classes
        count = len(self.all_labels if isinstance(self.pictures, Records) else self.pictures)
        labels = arrays.check_labels(self.all_labels, count, len(own or ()), self.name)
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

    def fetch(self, indices: np.ndarray) -> tuple[Any, np.ndarray]:
        """Undecoded pictures, and int32 labels, which are zeros if the source has none."""
        rows = keys = self.rows[indices]
        pictures: Any
        if isinstance(self.pictures, Records):
            pictures, keys = self.pictures.read(rows)
        elif isinstance(self.pictures, np.ndarray):
            pictures = arrays.take(self.pictures, rows)
        else:
            pictures = [self.pictures[row] for row in rows]
        if self.all_labels is None:
            return pictures, np.zeros(len(rows), np.int32)
        require((keys >= 0).all(), f"{self.name} has images without a label. Use another split.")
        return pictures, self.all_labels[keys].ravel().astype(np.int32)

    def read(
        self,
        indices: np.ndarray,
        view: views.View,
        render: Callable[..., np.ndarray] = views.centre,
        *,
        draws: np.ndarray | None = None,
        failures: dict[int, str] | None = None,
        threaded: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pixels (n, size, size, 3) uint8 from `render(picture, view)`, and labels.

        A random `render` also gets its row of `draws`. With `failures`, an unreadable image is
        black and its cause is entered there by index; otherwise it is an error.
        """
        pictures, labels = self.fetch(indices)
        shape = (len(indices), view.size, view.size, 3)
        has_size = getattr(pictures, "shape", ())[1:3] == shape[1:3]
        if has_size and view.crop_fraction == 1 and draws is None:
            return np.broadcast_to(pictures, shape), labels
        pixels, causes = np.zeros(shape, np.uint8), {} if failures is None else failures

        def fill(slot: int) -> None:
            try:
                pixels[slot] = render(
                    pictures[slot], view, *([] if draws is None else [draws[slot]])
                )
            except images.Unreadable as cause:
                causes[int(indices[slot])] = str(cause)

        threads.each(fill, range(len(indices)), threaded)
        if failures is None:
            self.refuse(causes)
        return pixels, labels

    def inputs(
        self, indices: np.ndarray, view: views.View, failures: dict[int, str] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """What a model gets, with labels: the features if they are known, else the test view."""
        if self.features:
            return self.features[0][indices], self.features[1][indices]
        return self.read(indices, view, failures=failures)

    def refuse(self, failures: dict[int, str]) -> None:
        named = [f"\n  {self.path(i)}: {cause}" for i, cause in sorted(failures.items())[:50]]
        require(
            not failures,
            f"{len(failures)} of the images in {self.name} cannot be used. Mend or remove:"
            + "".join(named),
        )

    def fingerprint(self) -> str:
        """Tells data sets apart wherever they lie: the size, the labels and a sample of images."""
        pictures, labels = self.fetch(np.arange(0, len(self), 1 + len(self) // _FINGERPRINT_ROWS))
        known = self.known_labels
        digest = hashlib.sha256((labels if known is None else known).astype(np.int32).tobytes())
        for picture in pictures:
            is_file = isinstance(picture, str)
            digest.update(Path(picture).read_bytes() if is_file else np.asarray(picture).tobytes())
        return f"{len(self)} images, {digest.hexdigest()[:12]}"
