"""Gaussian kernel density estimates of millions of values, accumulated on a grid."""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np
import scipy.ndimage

# Each call gives the same chunks anew: flat values, and the cell that each belongs to.
Chunks = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]
_MARGIN = 4  # Bandwidths of grid beyond the outermost values.


@dataclasses.dataclass(frozen=True)
class Density:
    count: int
    mean: float
    std: float
    x: np.ndarray
    y: np.ndarray

    @property
    def mode(self) -> float:
        return float(self.x[self.y.argmax()])

    def at(self, x: np.ndarray) -> np.ndarray:
        return np.interp(x, self.x, self.y, left=0, right=0)


def estimate(chunks: Chunks, cells: int, points: int) -> list[Density | None]:
    """One density for each cell, with Scott's bandwidth σ·n^(−1/5); None where nothing varies.

    Two passes: one for the moments and the range, and one that shares each value between its two
    nearest grid points. The kernel is then applied to the grid.
    """
    moments, origin = np.zeros((3, cells)), None
    low, high = np.full(cells, np.inf), np.full(cells, -np.inf)
    for values, cell in chunks():
        values = values.astype(float)
        origin = values[0] if origin is None else origin
        np.minimum.at(low, cell, values)
        np.maximum.at(high, cell, values)
        values -= origin
        moments += [np.bincount(cell, weights, cells) for weights in (None, values, values**2)]
    count, varies = moments[0].clip(2), high > low
    mean = moments[1] / count
    std = np.sqrt((moments[2] - count * mean**2).clip(1e-300) / (count - 1))
    bandwidth = std * count**-0.2
    start = np.where(varies, low - _MARGIN * bandwidth, 0)
    step = np.where(varies, (high + _MARGIN * bandwidth - start) / (points - 1), 1)
    mass = np.zeros(cells * points)
    for values, cell in chunks():
        position = ((values - start[cell]) / step[cell]).clip(0, points - 1.000001)
        left = position.astype(np.intp)
        share, index = position - left, cell * points + left
        mass += np.bincount(index, 1 - share, len(mass)) + np.bincount(index + 1, share, len(mass))

    def smoothed(c: int, row: np.ndarray) -> Density:
        y = scipy.ndimage.gaussian_filter1d(
            row, bandwidth[c] / step[c], mode="constant", truncate=6
        )
        x = start[c] + step[c] * np.arange(points)
        return Density(
            int(count[c]), float(origin + mean[c]), float(std[c]), x, y / (count[c] * step[c])
        )

    rows = enumerate(mass.reshape(cells, points))
    return [smoothed(c, row) if varies[c] else None for c, row in rows]


def overlap(p: Density, q: Density) -> float:
    """∫ min(p, q), from 0 for densities that are apart to 1 for equal ones."""
    x = np.union1d(p.x, q.x)
    return float(np.trapezoid(np.minimum(p.at(x), q.at(x)), x))
