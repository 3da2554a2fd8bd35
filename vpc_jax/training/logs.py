"""The progress bar, metrics.jsonl, TensorBoard and profiles. Only the leading process writes."""

import contextlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import tensorboardX
import tqdm

from vpc_jax import files, mesh
from vpc_jax.run_folder import RunFolder

_FLUSH_SECONDS = 10
_STEPS_BEFORE_PROFILE = 5


class Logs:
    """Files are written whole and never appended to, so they can lie in an object store."""

    def __init__(self, folder: RunFolder, start: int, total: int, overview: str) -> None:
        self._folder, self._flushed = folder, time.monotonic()
        # Steps after the checkpoint will be done again.
        self._rows = [row for row in folder.load_metrics() if row["step"] <= start]
        self._staging = tempfile.TemporaryDirectory()
        self._board = tensorboardX.SummaryWriter(self._staging.name, purge_step=start + 1)
        self._board.add_text("parameters", f"```\n{overview}\n```", start + 1)
        self._bar = tqdm.tqdm(
            desc="train", total=total, initial=start, unit="step", disable=not mesh.is_leader()
        )

    def record(self, step: int, values: dict[str, Any]) -> None:
        self._rows.append({"step": step, **values, "time": round(time.time(), 3)})
        for name, value in values.items():
            self._board.add_scalar(name, value, step)
        self._bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
        self._bar.update(step - self._bar.n)
        # The wait grows with the file, so that rewriting it stays a fixed share of the run.
        if time.monotonic() - self._flushed > _FLUSH_SECONDS + len(self._rows) / 100:
            self.flush()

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
def profiling(folder: RunFolder, start: int, steps: int) -> Iterator[Callable[[int, Any], None]]:
    """Yields a function to call with each finished step and its outputs. It traces `steps`."""
    first = start + _STEPS_BEFORE_PROFILE
    with contextlib.ExitStack() as trace:

        def after(step: int, outputs: Any) -> None:
            if steps and mesh.is_leader() and step in (first, first + steps):
                jax.block_until_ready(outputs)
                trace.close()
                if step == first:
                    trace.enter_context(jax.profiler.trace(str(folder)))

        yield after
