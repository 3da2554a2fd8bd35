"""How work on the host shares its cores."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import threadpoolctl

_libraries = functools.cache(threadpoolctl.ThreadpoolController)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because a fork has none of its parent's threads."""
    return ThreadPoolExecutor(min(16, os.cpu_count() or 1))


def one_for_blas() -> Any:
    """A context for NumPy between XLA's calls on a CPU, whose cores idle BLAS threads spin on."""
    return _libraries().limit(limits=1, user_api="blas")


def each(work: Callable[[Any], Any], items: Sequence[Any], threaded: bool = True) -> list[Any]:
    """[work(item) for item in items], for Pillow and NumPy, which release the interpreter's lock.

    `work` must not itself call this.
    """
    if not threaded or len(items) < 2:
        return list(map(work, items))
    return list(_pool(os.getpid()).map(work, items))
