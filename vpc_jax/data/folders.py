"""Image files: a folder, or a list in OpenOOD's format."""

import functools
import os
import re
import unicodedata
from collections.abc import Collection, Iterator

import charset_normalizer
import numpy as np
from PIL import Image

from vpc_jax import progress
from vpc_jax.data import images, views
from vpc_jax.data.source import Source
from vpc_jax.errors import UserError, require

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst")
_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "Thumbs.db"}
_HIDDEN_FILES = ("._", ".DS_Store", ".trashed-", ".pending-")
# Pictures that cannot be decoded. They are listed, so that they fail aloud.
_UNDECODED = {".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2", ".jxl", ".svg"}
_LINE = re.compile(r"(?P<path>.+?)[\s,;\"]+(?:(?P<label>-?\d+)(?:[.,]0+)?|\{.*\})")
_NAMED_LINE = re.compile(r"(?P<path>.+\.\w{3,4})\"?(?:\s*[,;\t]\s*| +)\"?(?P<label>[^,;\t\"]+)")


@functools.cache
def _image_suffixes() -> set[str]:
    known = Image.registered_extensions()
    return {suffix for suffix, kind in known.items() if kind in images.FORMATS} | _UNDECODED


def _named_as_image(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _image_suffixes()


def is_image(path: str) -> bool:
    """By its name, or else by its content."""
    if _named_as_image(path) or not os.path.isfile(path):
        return _named_as_image(path)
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


def _path_and_label(line: str) -> tuple[str, int | str | None]:
    if match := _LINE.fullmatch(line):
        return match["path"], match["label"] and int(match["label"])
    match = _NAMED_LINE.fullmatch(line)
    if match and _named_as_image(match["path"]) and not _named_as_image(line):
        return match["path"], unicodedata.normalize("NFC", match["label"])
    return line, None


def _entries(path: str) -> Iterator[tuple[int, str, int | str | None]]:
    """Line number, image path and label. Titles and headings above the first image are passed."""
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    require(text is not None, f"{path} is not text. Save the list as UTF-8.")
    started = False
    for number, raw in enumerate(str(text).lstrip("\ufeff").splitlines(), 1):
        line = re.sub(r"^[\s,;\"]+|[\s,;\"]+$", "", raw)
        name, label = _path_and_label(line)
        name = name.replace('""', '"').replace("\\", "/")
        started = started or any(suffix in line.lower() for suffix in _image_suffixes())
        if line and started and (not line.startswith("#") or _named_as_image(name)):
            yield number, name, label


def open_list(path: str, directory: str = "") -> Source:
    """Each line is a path, then optionally a class's name or its number, which is −1 for OOD.

    Paths start at the list's folder, at `directory`, or at OpenOOD's image roots in either layout.
    """
    entries, here = list(_entries(path)), os.path.dirname(path)
    require(entries, f"{path} lists no images. Write one 'path label' on each line.")
    bases = [here, directory or ".", os.path.dirname(os.path.dirname(here))]
    roots = [os.path.join(b, r) for b in bases for r in ("", "images_classic", "images_largescale")]
    held = (r for _, name, _ in entries[:100] for r in roots if os.path.isfile(f"{r}/{name}"))
    root = next(held, here)
    paths = [os.path.abspath(os.path.join(root, name)) for _, name, _ in entries]
    require(
        any(map(os.path.isfile, paths[:100])),
        f"{path}, line {entries[0][0]}: {entries[0][1]} is not in {here} or in OpenOOD's image "
        "folders. Write 'path label' on each line, in that order and with no other column, and "
        "set data.dir to the images' root.",
    )
    first, _, example = entries[0]
    for number, _, label in entries:
        if type(label) is not type(example):
            raise UserError(
                f"{path}, line {number} has another form than line {first}. Write 'path label' on "
                "each line, and let the labels be all numbers or all names."
            )
    labels = np.array([-1 if label is None else label for _, _, label in entries])
    if isinstance(example, str):
        names, labels = np.unique(labels, return_inverse=True)
        return Source.of(path, paths, labels, names)
    return Source.of(path, paths, labels if (labels >= 0).any() else None)


def require_readable(source: Source) -> None:
    """Decodes every file once, so that all faulty ones are named before training starts."""
    failures: dict[int, str] = {}
    with progress.bar(f"check {source.name}", len(source)) as bar:
        for indices in np.array_split(np.arange(len(source)), 1 + len(source) // 256):
            source.read(indices, views.View(1), views.one_pixel, failures=failures)
            bar.update(len(indices))
    source.refuse(failures)
