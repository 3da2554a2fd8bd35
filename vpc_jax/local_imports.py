"""Lets a config file import the files beside it, and not their namesakes in another folder."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

# The folder of each file that is being run, and the modules that it found loaded.
_OPEN: list[tuple[Path, set[str]]] = []


def _take_modules(folder: Path, earlier: set[str]) -> dict[str, ModuleType]:
    """Removes from `sys.modules` what has been imported from `folder`, and returns it."""

    def lies_there(name: str) -> bool:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        places = (spec.submodule_search_locations or [spec.origin]) if spec else []
        return name not in earlier and any(Path(p).parent == folder for p in places if p)

    names = [name for name in list(sys.modules) if lies_there(name.partition(".")[0])]
    return {name: sys.modules.pop(name) for name in names}


@contextlib.contextmanager
def beside(path: Path) -> Iterator[None]:
    """As for a script, its folder comes first. Python would keep one module for each name."""
    folder = path.absolute().parent
    hidden = _take_modules(*_OPEN[-1]) if _OPEN else {}  # One config may load another.
    _OPEN.append((folder, set(sys.modules)))
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        _take_modules(*_OPEN.pop())  # First, since a package may look itself up on the path.
        sys.path.remove(str(folder))
        sys.modules.update(hidden)
