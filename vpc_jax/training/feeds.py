"""Brings each step its images: from device memory if they fit there, else from the hosts."""

import itertools
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.sharding import Mesh

from vpc_jax import mesh as meshes
from vpc_jax.data.images import View
from vpc_jax.data.source import Source


class Resident(NamedTuple):
    """A whole set on every device. Images are flat, which TPUs store without padding."""

    images: Array
    labels: Array

    def take(self, rows_among: Callable[[int], Array]) -> tuple[Array, Array]:
        rows = rows_among(len(self.labels))
        return self.images[rows], self.labels[rows]


class Feed:
    """One stream of training images. `inputs` yields what the step's `take` draws from."""

    def __init__(self, source: Source, view: View, mesh: Mesh) -> None:
        self.source = source
        pixels = source.read(np.arange(len(source)), view).reshape(len(source), -1)
        self._resident = meshes.replicate(Resident(pixels, source.labels), mesh)

    def inputs(self, rows: Callable[[int], np.ndarray], steps: range) -> Generator[Any, None, None]:
        yield from itertools.repeat(self._resident, len(steps))
