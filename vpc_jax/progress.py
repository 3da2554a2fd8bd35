"""Progress bars that also suit a log file, and that only the leading process shows."""

import sys

import tqdm

from vpc_jax import mesh

_SECONDS_BETWEEN_LOG_LINES = 30


def bar(doing: str, total: int, unit: str = "image", done: int = 0, delay: float = 3) -> tqdm.tqdm:
    """Appears once the work has taken `delay` seconds."""
    return tqdm.tqdm(
        desc=doing,
        total=total,
        unit=unit,
        initial=done,
        delay=delay,
        mininterval=0.1 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOG_LINES,
        disable=not mesh.is_leader(),
    )
