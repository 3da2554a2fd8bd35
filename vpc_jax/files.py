"""Whole-or-nothing file writes, to a disk or to an object store."""

import json
import os
from typing import Any

from etils import epath

from vpc_jax.errors import UserError

Path = epath.Path


def write(path: Path, content: bytes | str) -> None:
    data = content.encode() if isinstance(content, str) else content
    if "://" in os.fspath(path):  # An object appears only when its upload is complete.
        path.write_bytes(data)
        return
    partial = path.with_name(f".{path.name}.partial")
    with open(partial, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(partial, path)


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from error
