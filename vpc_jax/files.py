"""Whole-or-nothing file writes, to a disk or to an object store."""

import contextlib
import csv
import io
import json
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeAlias

from etils import epath

from vpc_jax.errors import UserError, require

Path: TypeAlias = epath.Path


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block ends well."""
    if "://" in os.fspath(path):  # An object appears only when its upload is complete.
        with tempfile.TemporaryFile() as staged:
            yield staged
            staged.seek(0)
            path.write_bytes(staged.read())
        return
    # A name of its own, since the jobs of a sweep write the same tables.
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: bytes | str) -> None:
    with writing(path) as file:
        file.write(encoded(content) if isinstance(content, str) else content)


def encoded(text: str) -> bytes:
    """UTF-8. A byte of a file name that is not text becomes an escape such as \\udcff."""
    return text.encode(errors="backslashreplace")


def csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return encoded(text.getvalue())


def output_path(name: str) -> Path:
    """Where a command's --output goes. Its folder is made."""
    path = Path(name if "://" in name else os.path.abspath(os.path.expanduser(name)))
    require(not path.is_dir(), f"{name} is a folder. Give --output a file name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def as_json(value: Any) -> Any:
    """The value as it would read back from a JSON file."""
    return json.loads(json.dumps(value))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from error
