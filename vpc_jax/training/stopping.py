"""Turns SIGTERM and Ctrl-C into a stop after a checkpoint."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils

# JAX agrees on a count that must only grow, also from one run of a sweep to the next.
_CHECKS = itertools.count(1)


class Stopped(Exception):
    """Training saved and stopped on a signal."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. The same command resumes.")
        self.exit_status = 128 + signal_number


@contextlib.contextmanager
def watch() -> Iterator[Callable[[], int]]:
    """Yields a function to call each step: the signal to stop for, or 0, alike on all hosts."""
    if jax.process_count() > 1:  # JAX's distributed service owns SIGTERM.
        reached = multihost_utils.reached_preemption_sync_point
        yield lambda: signal.SIGTERM if reached(next(_CHECKS)) else 0
        return
    received = [0]
    main = threading.current_thread() is threading.main_thread()
    previous = {n: signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGINT) if main}

    def note(number: int, _: object) -> None:
        received[0] = number
        signal.signal(signal.SIGINT, previous[signal.SIGINT])  # A second Ctrl-C does not wait.

    for number in previous:
        signal.signal(number, note)
    try:
        yield lambda: received[0]
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
