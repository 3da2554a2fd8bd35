"""Image files in folders."""

import functools
import os
import unicodedata
from collections.abc import Collection, Iterator

import numpy as np
from PIL import Image

from vpc_jax import progress
from vpc_jax.data import images, views
from vpc_jax.data.source import Source
from vpc_jax.errors import require

_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "Thumbs.db"}
_HIDDEN_FILES = ("._", ".DS_Store", ".trashed-", ".pending-")
# Pictures that cannot be decoded. They are listed, so that they fail aloud.
_UNDECODED = {".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2", ".jxl", ".svg"}


@functools.cache
def image_suffixes() -> set[str]:
    known = Image.registered_extensions()
    return {suffix for suffix, kind in known.items() if kind in images.FORMATS} | _UNDECODED


def named_as_image(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in image_suffixes()


def is_image(path: str) -> bool:
    """By its name, or else by its content."""
    if named_as_image(path) or not os.path.isfile(path):
        return named_as_image(path)
    try:
        with Image.open(path, formats=[kind for kind in images.FORMATS if kind != "TGA"]):
            return True
    except Image.UnidentifiedImageError:
        return False
    except (OSError, ValueError, Image.DecompressionBombError):
        return True  # It may be one, and will get its own error.


def _walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Follows links, except those that lead back up."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name in _LITTER or entry.name.startswith(_HIDDEN_FILES):
            continue
        if not entry.is_dir():
            yield from filter(is_image, [entry.path])
        elif not entry.name.startswith("."):
            yield from _walk(entry.path, above | {real})


def _class_name(folder: str) -> str:
    """macOS decomposes accents, and Linux allows bytes that are not text."""
    return unicodedata.normalize("NFC", os.fsencode(folder).decode(errors="backslashreplace"))


def open_folder(root: str, without: Collection[str] = ()) -> Source:
    """All images below `root`. If each lies in a sub-folder, that folder's name is its class."""
    start = len(os.path.join(root, ""))
    found = [(path, path[start:].rpartition(os.sep)[0].split(os.sep)[0]) for path in _walk(root)]
    paths = [path for path, top in found if top not in without]
    require(paths, f"{root} holds no images.")
    names, labels = np.unique(
        [_class_name(top) for _, top in found if top not in without], return_inverse=True
    )
    return Source.of(root, paths, labels, names) if names[0] else Source.of(root, paths)


def require_readable(source: Source) -> None:
    """Decodes every file once, so that all faulty ones are named before training starts."""
    failures: dict[int, str] = {}
    with progress.bar(f"check {source.name}", len(source)) as bar:
        for indices in np.array_split(np.arange(len(source)), 1 + len(source) // 256):
            source.read(indices, views.View(1), views.one_pixel, failures=failures)
            bar.update(len(indices))
    source.refuse(failures)
