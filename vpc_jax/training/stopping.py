"""Turns SIGTERM and Ctrl-C into a stop after a checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils


class Stopped(Exception):
    """Training saved and stopped on a signal."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. The same command resumes.")
        self.exit_status = 128 + signal_number


@contextlib.contextmanager
def watch() -> Iterator[Callable[[int], int]]:
    """Yields step → the signal to stop for, or 0. All processes get it at the same step."""
    if jax.process_count() > 1:  # JAX's distributed service owns SIGTERM.
        yield lambda step: signal.SIGTERM * multihost_utils.reached_preemption_sync_point(step)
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
        yield lambda step: received[0]
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
