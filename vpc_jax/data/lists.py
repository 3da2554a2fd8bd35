"""Lists of image files, in OpenOOD's format or as a spreadsheet saves them."""

import csv
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import charset_normalizer
import numpy as np

from vpc_jax.data.folders import image_suffixes, named_as_image
from vpc_jax.data.source import Source
from vpc_jax.errors import UserError, require

SUFFIXES = (".txt", ".csv", ".tsv", ".lst")
_PATH_HEADINGS = ("path", "filepath", "file", "filename", "image")
_LABEL_HEADINGS = ("label", "class")
# A line comes without its outer quotes.
_NOT_A_NAME = r"(?:(?P<number>-?\d+)(?:[.,]0+)?|\{.*\})"
_FILE = r"(?P<path>.+\.\w{3,4})\"?"
_CELLS = re.compile(
    _FILE
    + r" *(?P<gap>[,;\t]) *(?:\"(?P<quoted>(?:[^\"]|\"\")+)|(?P<label>(?:(?!(?P=gap))[^\"])+))"
)
_NUMBERED = re.compile(r"(?P<path>.+?)[\s,;\"]+" + _NOT_A_NAME)
_NAMED = re.compile(_FILE + r" +\"?(?P<label>[^,;\t\"]+)")


class _Entry(NamedTuple):
    line: int
    path: str
    label: int | str | None


def _path_and_label(line: str) -> tuple[str, int | str | None]:
    def names_a_class(match: re.Match[str] | None) -> bool:
        return bool(match and named_as_image(match["path"]) and not named_as_image(line))

    if (cells := _CELLS.fullmatch(line)) and names_a_class(cells):
        label = (cells["quoted"] or cells["label"]).replace('""', '"').strip()
        if not re.fullmatch(_NOT_A_NAME, label):
            return cells["path"], unicodedata.normalize("NFC", label)
    if numbered := _NUMBERED.fullmatch(line):
        return numbered["path"], numbered["number"] and int(numbered["number"])
    if (named := _NAMED.fullmatch(line)) and names_a_class(named):
        return named["path"], unicodedata.normalize("NFC", named["label"])
    return line, None


def _is_heading(entry: _Entry, folders: set[str], labels: set[int | str]) -> bool:
    """For a line above the first image's. It may instead be a row whose name lacks its suffix."""
    if "/" in entry.path and entry.path.partition("/")[0] in folders:
        return False
    if isinstance(entry.label, int):  # "Table 1" is a title, and "img7 1" is not.
        return not (entry.label in labels and re.search(r"\d$", entry.path))
    cells = re.split(r"\"?[,;\t] *\"?", entry.path)
    return len(cells) == 1 or cells[-1] not in labels


def _by_heading(path: str, lines: list[str]) -> Iterator[str]:
    """The lines as 'path label', where a heading says that the columns are others."""
    for start, gap in itertools.product(range(min(len(lines), 10)), ",;\t"):
        names = [re.sub(r"[\W_]", "", cell).lower() for cell in lines[start].rstrip(gap).split(gap)]
        kinds = (_PATH_HEADINGS, _LABEL_HEADINGS)
        columns = [next((names.index(n) for n in kind if n in names), -1) for kind in kinds]
        if -1 not in columns and (columns, len(names)) != ([0, 1], 2):
            break
    else:
        yield from lines
        return
    yield from [""] * (start + 1)
    reader = csv.reader(lines[start + 1 :], delimiter=gap, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(row[len(names) :]):
                raise csv.Error("it has more cells than the heading")
            name, label = ("".join(row[i : i + 1]).replace('"', '""') for i in columns)
            yield f'{name}\t"{label}"' if name else label
    except csv.Error as error:
        where = f"{path}, line {start + 1 + reader.line_num}"
        raise UserError(f"{where}: {error}. Check the quotes up to there.") from error


def _entries(path: str) -> list[_Entry]:
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    require(text is not None, f"{path} is not text. Save the list as UTF-8.")
    above, rows = list[_Entry](), list[_Entry]()
    for number, raw in enumerate(_by_heading(path, str(text).lstrip("\ufeff").splitlines()), 1):
        line = re.sub(r"^[\s,;\"]+|[\s,;\"]+$", "", raw)
        name, label = _path_and_label(line)
        name = name.replace('""', '"').replace("\\", "/")
        if line and (not line.startswith(("#", "```")) or named_as_image(name)):
            started = rows or any(suffix in line.lower() for suffix in image_suffixes())
            (rows if started else above).append(_Entry(number, name, label))
    folders = {row.path.partition("/")[0] for row in rows}
    labels = {row.label for row in rows if row.label is not None}
    return [entry for entry in above if not _is_heading(entry, folders, labels)] + rows


def _labels(path: str, entries: list[_Entry]) -> tuple[np.ndarray | None, list[str] | None]:
    """Numbers, with −1 where there is none, and the classes' names if the list has them."""
    labelled = [entry for entry in entries if entry.label not in (None, -1)]
    if not labelled:
        return None, None
    first = labelled[0]
    odd = next((entry for entry in labelled if type(entry.label) is not type(first.label)), first)
    require(
        odd is first,
        f"{path}, line {odd.line} has another form than line {first.line}. Write 'path label' on "
        "each line, and let the labels be all numbers or all names.",
    )
    if isinstance(first.label, int):
        numbers = np.array([-1 if entry.label is None else entry.label for entry in entries])
        return numbers if (numbers >= 0).any() else None, None
    names = sorted({str(entry.label) for entry in labelled})
    index: dict[object, int] = {name: i for i, name in enumerate(names)}
    return np.array([index.get(entry.label, -1) for entry in entries]), names


def open_list(path: str, directory: str = "") -> Source:
    """Each line is a path, then optionally a class's name or its number, which is −1 for OOD.

    Paths start at the list's folder, at `directory`, or at OpenOOD's image roots in either layout.
    """
    entries, here = _entries(path), os.path.dirname(path)
    require(entries, f"{path} lists no images. Write one 'path label' on each line.")
    bases = [here, directory or ".", os.path.dirname(os.path.dirname(here))]
    roots = [os.path.join(b, r) for b in bases for r in ("", "images_classic", "images_largescale")]
    held = (r for _, name, _ in entries[:100] for r in roots if os.path.isfile(f"{r}/{name}"))
    root = next(held, here)
    paths = [os.path.abspath(os.path.join(root, name)) for _, name, _ in entries]
    require(
        any(map(os.path.isfile, paths[:100])),
        f"{path}, line {entries[0].line}: {entries[0].path} is not in {here} or in OpenOOD's image "
        "folders. Write 'path label' on each line, or head the columns 'path' and 'label', and "
        "set data.dir to the images' root.",
    )
    return Source.of(path, paths, *_labels(path, entries))
