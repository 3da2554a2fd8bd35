"""A digest of a user's own code and the values that it reaches.

Runs are named and resumed by it. So it must not depend on the process, on comments, or on the
inside of a library.
"""

import ast
import dataclasses
import enum
import functools
import hashlib
import inspect
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Set
from typing import Any

import jax
import numpy as np

VERSION = 2  # Saved with a run. Raise it if the same code gets another digest.
_PLAIN = (types.NoneType, int, float, complex, str, bytes, range, slice, enum.Enum, np.generic)


def _is_library(value: types.FunctionType | types.ModuleType | type) -> bool:
    name = value.__name__ if inspect.ismodule(value) else value.__module__ or ""
    if inspect.isfunction(value):
        path = value.__code__.co_filename
    elif module := (value if inspect.ismodule(value) else sys.modules.get(name)):
        path = getattr(module, "__file__", None) or ""
    else:  # A config file is run, and not imported.
        return False
    roots = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    return name.split(".")[0] in ("vpc_jax", *sys.builtin_module_names) or path.startswith(roots)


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


def _function_parts(function: types.FunctionType) -> list[Any]:
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    if _is_library(function):
        return [part for part in closure if not isinstance(part, Mapping)]  # Caches change.
    names = sorted(_names(function.__code__))
    reached = [function.__globals__[n] for n in names if n in function.__globals__]
    opened = set()
    for module in filter(inspect.ismodule, reached):  # The list grows, for `package.module.name`.
        if module not in opened and not _is_library(module):
            opened.add(module)
            reached += [vars(module)[n] for n in names if n in vars(module)]
    return [*closure, function.__defaults__, function.__kwdefaults__, *reached]


def _is_written(name: str, member: Any) -> bool:
    """Whether a member of a class is its author's, and not added by Python or a decorator."""
    if inspect.isfunction(member):
        return not (_is_library(member) or member.__code__.co_filename.startswith("<"))
    return not (name.startswith("__") or name.startswith("_abc_"))


def _parts(value: Any) -> list[Any]:
    """What a value is made of."""
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Set):  # Its order changes with the process.
        return sorted(map(of, value))
    if isinstance(value, os.PathLike | np.dtype):
        return [str(value)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type):
        if _is_library(value):
            return [value.__name__]
        return [value.__bases__, {k: x for k, x in vars(value).items() if _is_written(k, x)}]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if not _is_library(type(value)):
        return [getattr(value, "__dict__", None), type(value)]
    if dataclasses.is_dataclass(value):
        return [getattr(value, "__dict__", None), vars(type(value)).get("__call__")]
    return []


def _describe(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str]:
    """`seen` holds on to each object, or a later one could take over its id."""
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif id(value) in seen:
        yield f"#{seen[id(value)][0]}"
    elif not inspect.ismodule(value):
        seen[id(value)] = len(seen), value
        if isinstance(value, np.ndarray | jax.Array):
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            yield np.asarray(jax.random.key_data(value) if is_key else value).tobytes().hex()
        elif isinstance(value, types.FunctionType):
            yield value.__name__ if _is_library(value) else _source(value)
        for part in _parts(value):
            yield from _describe(part, seen)


def of(value: Any) -> str:
    return hashlib.sha256("\n".join(_describe(value, {})).encode()).hexdigest()[:12]
