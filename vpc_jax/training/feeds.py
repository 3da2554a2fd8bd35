"""Brings each step its images: from device memory if they fit there, else from the hosts."""

import contextlib
import dataclasses
import functools
import gc
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.sharding import Mesh

from vpc_jax import mesh as meshes
from vpc_jax import runtime
from vpc_jax.data import views
from vpc_jax.data.order import Stream
from vpc_jax.data.source import Source
from vpc_jax.errors import UserError

_READ_AT_ONCE = 1024


class Resident(NamedTuple):
    """A whole set on every device. Images are flat, which TPUs store without padding."""

    images: Any
    labels: Any

    def take(self, rows_among: Callable[[int], Array]) -> tuple[Array, Array]:
        rows = rows_among(len(self.labels))
        return self.images[rows], self.labels[rows]


class Streamed(NamedTuple):
    """One batch, split over the devices. The hosts have already chosen its rows."""

    images: Any
    labels: Any

    def take(self, rows_among: Callable[[int], Array]) -> tuple[Array, Array]:
        return self.images, self.labels


@dataclasses.dataclass(frozen=True)
class Reader:
    """Maps a step to this host's share of its batch, or to the error that prevents that."""

    source: Source
    view: views.View
    min_area: float
    stream: Stream
    own: slice
    threaded: bool

    def __call__(self, step: int) -> Streamed | UserError:
        rows = self.stream.rows(np.uint32(step), len(self.source))[self.own]
        render, draws = views.quick_centre, None
        if self.min_area < 1:
            rng = np.random.default_rng([self.stream.seed, step])
            draws = rng.random((self.stream.batch_size, 4))[self.own]
            render = functools.partial(views.random_crop, min_area=self.min_area)
        try:
            pixels, labels = self.source.read(
                rows, self.view, render, draws=draws, threaded=self.threaded
            )
        except UserError as error:  # Raised in a worker, it would arrive inside a traceback.
            return error
        return Streamed(pixels.reshape(len(rows), -1), labels)


def _serve_parent(*_: int) -> None:
    """A worker outlasts a signal to its whole process group, but never its parent."""
    runtime.keep_freed_memory()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=leave_with_parent, daemon=True).start()


@dataclasses.dataclass
class Feed:
    """One set of training images. `inputs` yields what the step's `take` draws from."""

    source: Source
    view: views.View
    mesh: Mesh
    resident_gb: float = 2.0
    workers: int = 0  # 0 leaves the number to us.
    min_area: float = 1.0  # Below 1, hosts take a random crop of each picture at its full size.

    def __post_init__(self) -> None:
        self._resident, count = None, len(self.source)
        if self.source.features:
            self._resident = meshes.replicate(Resident(*self.source.features), self.mesh)
        elif self.min_area == 1 and count * 3 * self.view.size**2 <= self.resident_gb * 1e9:
            pixels = np.empty((count, 3 * self.view.size**2), np.uint8)
            labels = np.empty(count, np.int32)
            for rows in np.array_split(np.arange(count), 1 + count // _READ_AT_ONCE):
                part, labels[rows] = self.source.read(rows, self.view, views.quick_centre)
                pixels[rows] = part.reshape(len(rows), -1)
            self._resident = meshes.replicate(Resident(pixels, labels), self.mesh)

    def inputs(self, stream: Stream, steps: range) -> Generator[Any, None, None]:
        if self._resident is not None:
            yield from itertools.repeat(self._resident, len(steps))
            return
        import grain

        # Arrays need no decoding, and each worker process would get its own copy of them.
        in_process = isinstance(self.source.pictures, np.ndarray) or len(steps) == 1
        own = meshes.own_rows(stream.batch_size, self.mesh)
        reader = Reader(self.source, self.view, self.min_area, stream, own, in_process)
        batches = grain.MapDataset.range(steps.start, steps.stop).map(reader)
        ready = batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=2))
        if not in_process:  # ID images and outliers share the host's cores.
            workers = min(self.workers or max(1, (os.cpu_count() or 1) // 2), len(steps))
            ready = ready.mp_prefetch(grain.MultiprocessingOptions(workers), _serve_parent)
        on_device = grain.experimental.ThreadPrefetchIterDataset(
            ready.map(self._to_device), prefetch_buffer_size=2
        )
        try:
            with contextlib.closing(iter(on_device)) as iterator:
                yield from iterator
        finally:
            gc.collect()  # Grain leaves its last batch of shared memory in a reference cycle.

    def _to_device(self, batch: Streamed | UserError) -> Streamed:
        if isinstance(batch, UserError):
            raise batch
        # A copy, because a CPU device would keep the worker's shared memory.
        return meshes.assemble(Streamed(*map(np.array, batch)), self.mesh)
