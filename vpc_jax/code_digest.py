"""A digest of a user's own code and the values that it reaches.

Runs are named and resumed by it. So it must not depend on the process, on comments, or on the
inside of a library.
"""

import argparse
import ast
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from vpc_jax import config as configs

VERSION = 2  # Saved with a run. Raise it if the same code gets another digest.
_PLAIN = (types.NoneType, int, float, complex, str, bytes, range, slice, enum.Enum, np.generic)
_LIBRARIES = {"vpc_jax", "jax", "flax", "optax", *sys.builtin_module_names}  # Wherever they lie.
# Where jit, custom_vjp, custom_jvp, property and cached_property keep their functions.
_WRAPPED = ("__wrapped__", "fwd", "bwd", "jvp", "fget", "func")


def _is_library(value: types.FunctionType | types.ModuleType | type) -> bool:
    name = value.__name__ if inspect.ismodule(value) else value.__module__ or ""
    if inspect.isfunction(value):
        path = value.__code__.co_filename
    else:  # A config file is run and not imported, so its classes have no module.
        path = getattr(sys.modules.get(name), "__file__", None) or ""
    return (
        name.split(".")[0] in _LIBRARIES
        or path.startswith(sysconfig.get_path("stdlib") + os.sep)
        or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    )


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
    closure = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # A name that only some branches set.
            closure.append(cell.cell_contents)
    if _is_library(function):  # Its caches change with use.
        return [part for part in closure if not isinstance(part, Mapping)]
    names, opened = sorted(_names(function.__code__)), set()
    reached = [function.__globals__[n] for n in names if n in function.__globals__]
    for module in filter(inspect.ismodule, reached):  # The list grows, for `package.module.name`.
        if module not in opened and not _is_library(module):
            opened.add(module)
            reached += [vars(module)[n] for n in names if n in vars(module)]
    return [*closure, function.__defaults__, function.__kwdefaults__, *reached]


def _is_written(name: str, member: Any) -> bool:
    """Whether a member of a class is its author's, and not added by Python or a library."""
    if inspect.isfunction(inner := inspect.unwrap(member)):
        return not (_is_library(inner) or inner.__code__.co_filename.startswith("<"))
    return not name.startswith(("__", "_abc_"))


def _class_parts(cls: type) -> list[Any]:
    if _is_library(cls):
        return [cls.__name__]
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    members = {name: x for name, x in vars(cls).items() if _is_written(name, x)}
    return [cls.__bases__, members, *((field.default, field.default_factory) for field in fields)]


def _attributes(value: Any) -> list[Any]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    slotted = {field.name: getattr(value, field.name, None) for field in fields}
    return [part for item in getattr(value, "__dict__", slotted).items() for part in item]


def _is_run_config(group: ConfigDict) -> bool:
    """A run compares its own config key by key, and lets some keys change."""
    whole = configs.default()
    groups = (whole[key.split(".")[0]] for key in configs.FREE_ON_RESUME)
    return any(set(group) == set(known) for known in (whole, *groups))


def _order(key: Any) -> str:
    """A set, and a dict that is made from one, has another order in each process."""
    return repr(key) if isinstance(key, (*_PLAIN, tuple)) else getattr(key, "__qualname__", "")


def _contents(value: Any) -> list[Any]:
    """What a container or a library's object holds."""
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=_order) for part in (key, value[key])]
    if isinstance(value, Sequence):  # The lengths tell [[1, 2], [3]] from [[1], [2, 3]].
        return [*value, *(len(part) for part in value if isinstance(part, tuple | list))]
    if isinstance(value, Set):
        return sorted(value, key=_order)
    if isinstance(value, np.ndarray | jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        x = np.asarray(jax.random.key_data(value) if is_key else value, order="C")
        return [x.shape, x.tolist() if x.dtype.hasobject else hashlib.sha256(x.tobytes()).digest()]
    if isinstance(value, ConfigDict):
        return [] if _is_run_config(value) else [dict(value.items())]
    if isinstance(value, types.SimpleNamespace | argparse.Namespace):
        return [vars(value)]
    if isinstance(value, os.PathLike | np.dtype):
        return [str(value)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if not _is_library(type(value)):
        return []
    if dataclasses.is_dataclass(value):
        return [*_attributes(value), vars(type(value)).get("__call__")]
    arrays = [leaf for leaf in jax.tree.leaves(value) if leaf is not value]  # As of an nnx layer.
    names = ("__name__", *_WRAPPED) if callable(value) else _WRAPPED
    return [*arrays, *(getattr(value, name) for name in names if hasattr(value, name))]


def _describe(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str]:
    """`seen` holds on to each object, or a later one could take over its id."""
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif id(value) in seen:
        yield f"#{seen[id(value)][0]}"
    elif not inspect.ismodule(value):
        seen[id(value)] = len(seen), value
        if isinstance(value, types.FunctionType):
            yield value.__name__ if _is_library(value) else _source(value)
            parts = _function_parts(value)
        elif isinstance(value, type):
            parts = _class_parts(value)
        else:
            own = [] if _is_library(type(value)) else [*_attributes(value), type(value)]
            parts = [*_contents(value), *own]
        for part in parts:
            yield from _describe(part, seen)


def of(value: Any) -> str:
    """Take it once, right after loading: it reads the source files, and values change with use."""
    return hashlib.sha256("\n".join(_describe(value, {})).encode()).hexdigest()[:12]
