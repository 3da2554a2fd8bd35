"""What shapes training, so that a run folder is resumed only by the run that it holds."""

import ast
import dataclasses
import functools
import hashlib
import inspect
import json
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from vpc_jax import config as configs
from vpc_jax.data.roles import Roles


def _is_library(module: str | None, path: str) -> bool:
    roots = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return (module or "").split(".")[0] == "vpc_jax" or path.startswith(roots)


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return set(code.co_names).union(*nested)


def _source(function: types.FunctionType) -> str:
    """The function's source without comments or layout; its bytecode if it has no file."""
    code = function.__code__
    try:
        module = ast.parse("".join(inspect.findsource(code)[0]))
    except OSError:
        return code.co_code.hex() + repr([c for c in code.co_consts if not inspect.iscode(c)])
    return "\n".join(
        ast.unparse(node)
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
        == code.co_firstlineno
    )


def _describe(value: Any, seen: set[int]) -> Iterator[str]:
    """The user's own code and the values that it reaches, as text."""
    if value is None or isinstance(value, bool | int | float | str | np.generic):
        yield repr(value)
        return
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[Any] = []
    if isinstance(value, np.ndarray | jax.Array):
        yield np.asarray(value).tobytes().hex()
    elif isinstance(value, Mapping):
        parts = [part for item in value.items() for part in item]
    elif isinstance(value, tuple | list):
        parts = list(value)
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, types.MethodType):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, types.FunctionType):
        parts = [cell.cell_contents for cell in value.__closure__ or ()]
        if _is_library(value.__module__, value.__code__.co_filename):
            yield value.__name__
            parts = [part for part in parts if not isinstance(part, Mapping)]  # Caches change.
        else:
            yield _source(value)
            names = sorted(_names(value.__code__))
            reached = [value.__globals__[n] for n in names if n in value.__globals__]
            for module in filter(inspect.ismodule, list(reached)):
                if not _is_library(
                    module.__name__, getattr(module, "__file__", None) or sys.prefix
                ):
                    reached += [vars(module)[n] for n in names if n in vars(module)]
            parts += [value.__defaults__, value.__kwdefaults__, *reached]
    elif hasattr(value, "__wrapped__"):
        parts = [value.__wrapped__]
    elif dataclasses.is_dataclass(value) or not _is_library(*_origin(type(value))):
        parts = [getattr(value, "__dict__", None), vars(type(value)).get("__call__")]
    for part in parts:
        yield from _describe(part, seen)


def _origin(cls: type) -> tuple[str, str]:
    if cls.__module__ == "builtins":
        return "vpc_jax", ""
    return cls.__module__, getattr(sys.modules.get(cls.__module__), "__file__", None) or ""


def code_digest(value: Any) -> str:
    return hashlib.sha256("\n".join(_describe(value, set())).encode()).hexdigest()[:12]


def settings(config: Any) -> dict[str, Any]:
    """The dotted keys that shape training, apart from its data."""
    name = config.method.name
    shaping = {
        key: value
        for key, value in configs.flatten(config)
        if not key.startswith((*configs.FREE_ON_RESUME, "data."))
        and (not key.startswith("method.") or key.startswith(("method.name", f"method.{name}.")))
    }
    if name in config.method.custom:
        shaping[f"the source of method.custom.{name}"] = code_digest(config.method.custom[name])
    return shaping


def of(config: Any, data: Roles) -> dict[str, Any]:
    """Dotted keys and values, as they read back from JSON. Data counts by its content."""
    shaping = settings(config)
    val = data.val if config.train.keep_best else None
    for role, source in (("train", data.train), ("outliers", data.outliers), ("val", val)):
        shaping[f"data.{role}"] = source.fingerprint() if source else None
    return json.loads(json.dumps(shaping, default=code_digest))


def differences(saved: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """One phrase per change. A key that the saved run predates counts as having its default."""
    defaults = json.loads(json.dumps(dict(configs.flatten(configs.default()))))
    options = f"method.{current['method.name']}."  # A custom method has only those that are set.
    current = {key: None for key in saved if key.startswith(options)} | dict(current)
    before = {key: saved.get(key, defaults.get(key)) for key in current}
    notes = {"data.train": " (not counting those held out for calibration and validation)"}
    return [
        f"{key} was {before[key]!r}, now {value!r}{notes.get(key, '')}"
        for key, value in current.items()
        if before[key] != value
    ]
