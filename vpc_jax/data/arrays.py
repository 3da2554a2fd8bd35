"""Reading and checking image arrays: .npz, memory-mapped .npy, and SVHN's .mat."""

import contextlib
import mmap
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io

from vpc_jax.errors import UserError, require

SUFFIXES = (".npz", ".npy", ".mat")
MAX_CLASSES = 100_000
_MAPPED_FROM = 2**24  # Bytes from which an .npz is unpacked to a temporary file, not to memory.


def read(path: str) -> dict[str, np.ndarray]:
    """The file's `images`, and its `labels` and `class_names` if it has them. Unchecked."""
    with _reading(path):
        if path.lower().endswith(".mat"):
            return _svhn(scipy.io.loadmat(path), path)
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return {"images": content}
        with content:
            found = ", ".join(content.files)
            require("images" in content, f"{path} has no array named 'images'. It has: {found}.")
            others = {k: content[k] for k in ("labels", "class_names") if k in content}
            if content.zip.getinfo("images.npy").file_size < _MAPPED_FROM:
                return {"images": content["images"], **others}
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                unpacked = content.zip.extract("images.npy", scratch)
                return {"images": np.load(unpacked, mmap_mode="r"), **others}


def read_all(path: str) -> dict[str, np.ndarray]:
    """Every array of an .npz."""
    require(os.path.isfile(path), f"{path} does not exist. Check the path.")
    with _reading(path):
        content = np.load(path, mmap_mode="r")
        require(not isinstance(content, np.ndarray), f"{path} is one array. Save it by np.savez.")
        with content:
            return dict(content)


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (
        OSError,
        ValueError,
        TypeError,
        EOFError,
        IndexError,
        NotImplementedError,
        zipfile.BadZipFile,
        zlib.error,
        scipy.io.matlab.MatReadError,
    ) as error:
        if getattr(error, "errno", None):  # The system's fault, such as a full disk.
            raise
        cause = (
            "it holds Python objects or is not an array file" if "pickle" in str(error) else error
        )
        raise UserError(
            f"Cannot read {path}: {cause}. Save it again as plain number and string arrays."
        ) from error


def take(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """images[rows]. The pages of a mapped file go back to the system's cache afterwards."""
    taken = np.asarray(images[rows])
    if hasattr(mapping := getattr(images, "_mmap", None), "madvise"):
        mapping.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]
    return taken


def _svhn(content: dict[str, Any], path: str) -> dict[str, np.ndarray]:
    require(
        "X" in content and content["X"].ndim == 4,
        f"{path} needs SVHN's layout: X of shape (height, width, channels, n), and optionally y.",
    )
    arrays = {"images": np.moveaxis(content["X"], -1, 0)}
    if "y" in content:
        y = content["y"]
        # SVHN writes the digit 0 as 10. A file with a 0 or an 11 does not follow that rule.
        arrays["labels"] = y % 10 if y.size and y.min() >= 1 and y.max() <= 10 else y
    return arrays


def _whole(values: np.ndarray) -> bool:
    kind = values.dtype.kind
    return kind in "iub" or (kind == "f" and bool((np.mod(values, 1) == 0).all()))


def check_images(images: np.ndarray, origin: str) -> np.ndarray:
    """Returns the images as uint8 (n, h, w, 1 or 3), or says why they are not that."""
    shape = images.shape
    if images.ndim == 3:
        require(
            shape[2] > 4 or min(shape[:2]) <= 4,
            f"{origin} has shape {shape}, which looks like one image. Give a batch, such as "
            "image[None], and turn RGBA into RGB.",
        )
        images = images[..., None]
    require(
        images.ndim == 4 and images.shape[-1] in (1, 3) and min(images.shape[1:3]) > 3,
        f"{origin} has shape {shape}. Images must be (n, height, width, 3), with channels last, "
        "or (n, height, width) if grey, and at least 4 pixels a side.",
    )
    require(len(images), f"{origin} holds no images.")
    if images.dtype == np.uint8:
        return images
    require(
        _whole(images) and images.min() >= 0 and 1 < images.max() <= 255,
        f"{origin} holds {images.dtype} values whose scale is not clear. Pixels must be whole "
        "numbers from 0 to 255; from [0, 1], use (255 * images).round().astype('uint8').",
    )
    return images.astype(np.uint8)


def check_labels(labels: np.ndarray, count: int, classes: int, origin: str) -> np.ndarray:
    """Returns the labels as int32 (count,), or says why they are not in 0..classes − 1."""
    require(
        labels.shape in ((count,), (count, 1)),
        f"{origin} has {count} images but labels of shape {labels.shape}. Give one number each.",
    )
    require(_whole(labels), f"{origin} has {labels.dtype} labels. They must be whole numbers.")
    labels = labels.reshape(-1).astype(np.int64)
    top = (classes or MAX_CLASSES) - 1
    bad = np.flatnonzero((labels < 0) | (labels > top))
    if bad.size:
        raise UserError(
            f"{origin} has label {labels[bad[0]]} in row {bad[0]}, which is out of range. "
            f"Labels must be from 0 to {top}."
        )
    return labels.astype(np.int32)
