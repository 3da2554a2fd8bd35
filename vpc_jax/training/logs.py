"""The progress bar, metrics.jsonl, TensorBoard and profiles. Only the leading process writes."""

import collections
import contextlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import tensorboardX
from clu import parameter_overview

from vpc_jax import files, mesh, progress
from vpc_jax.run_folder import RunFolder

_FLUSH_SECONDS = 10
_STEPS_BEFORE_PROFILE = 5
_STEPS_IN_FLIGHT = 2  # Enough to keep a device busy.


class Logs:
    """Files are written whole and never appended to, so they can lie in an object store."""

    def __init__(self, folder: RunFolder, start: int, total: int, params: Any) -> None:
        self._folder, self._flushed = folder, time.monotonic()
        # Steps after the checkpoint will be done again.
        self._rows = [row for row in folder.load_metrics() if row["step"] <= start]
        self._staging = tempfile.TemporaryDirectory()
        self._board = tensorboardX.SummaryWriter(self._staging.name, purge_step=start + 1)
        overview = parameter_overview.get_parameter_overview(params, include_stats=False)
        self._board.add_text("parameters", f"```\n{overview}\n```", start + 1)
        if start and mesh.is_leader():
            print(f"Resuming from step {start:,}.", flush=True)
        self._bar = progress.bar("train", total, "step", done=start, delay=0)
        self._images, self._recorded = 0, time.monotonic()  # Since the last row, and its time.
        self._in_flight: collections.deque[Any] = collections.deque()

    def count(self, images: int, outputs: Any) -> None:
        """Notes a step that has been started, and waits for an earlier one.

        JAX would queue dozens, and the bar and the answer to a signal would lag by as many.
        """
        self._in_flight.append(outputs)
        if len(self._in_flight) > _STEPS_IN_FLIGHT:
            jax.block_until_ready(self._in_flight.popleft())
        self._images += images
        self._bar.update()

    def row(self, terms: dict[str, Any]) -> dict[str, float]:
        """Waits for the step's loss terms, and adds the rate since the last row."""
        values = {name: float(value) for name, value in terms.items()}
        return {
            **values,
            "images_per_s": round(self._images / (time.monotonic() - self._recorded), 1),
        }

    def record(self, step: int, values: dict[str, Any]) -> None:
        self._rows.append({"step": step, **values, "time": round(time.time(), 3)})
        for name, value in values.items():
            self._board.add_scalar(name, value, step)
        self._bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
        # The wait grows with the file, so that rewriting it stays a fixed share of the run.
        if time.monotonic() - self._flushed > _FLUSH_SECONDS + len(self._rows) / 100:
            self.flush()
        self._images, self._recorded = 0, time.monotonic()

    def flush(self) -> None:
        self._flushed = time.monotonic()
        if not mesh.is_leader():
            return
        files.write(self._folder.metrics, "".join(json.dumps(row) + "\n" for row in self._rows))
        self._board.flush()
        for events in Path(self._staging.name).iterdir():
            files.write(self._folder.path / events.name, events.read_bytes())

    def close(self) -> None:
        self._bar.close()
        self._board.close()
        self.flush()
        self._staging.cleanup()


@contextlib.contextmanager
def profiling(folder: RunFolder, left: range, steps: int) -> Iterator[Callable[[int, Any], None]]:
    """Yields a function to call with each finished step and its outputs. It traces `steps`.

    `left` are the steps still to do. The first is never traced, since it compiles.
    """
    first = left.start + max(1, min(_STEPS_BEFORE_PROFILE, len(left) - steps))
    with contextlib.ExitStack() as trace:

        def after(step: int, outputs: Any) -> None:
            if steps and mesh.is_leader() and step in (first, first + steps):
                jax.block_until_ready(outputs)
                trace.close()
                if step == first:
                    trace.enter_context(jax.profiler.trace(str(folder)))

        yield after
