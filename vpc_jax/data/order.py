"""Which images make the batch of a step: a function of the seed and the step alone.

Everything here runs on NumPy arrays on a host and on JAX arrays inside the step, with the same
result, and nothing depends on the number of hosts or devices.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from vpc_jax.hashing import mix

MAX_DRAWS = 2**32  # Positions in a stream are uint32.
_ROUNDS = 24


def rows(seed: Any, step: Any, batch_size: int, count: int) -> Any:
    """The rows of a step's batch: uint32 (), () → uint32 (batch_size,), each below `count`.

    The stream is one fresh permutation of the rows after another, cut into batches. Each is a
    swap-or-not shuffle (Hoang, Morris and Rogaway), which gives any entry without the others.
    """
    position = step * np.uint32(batch_size) + np.arange(batch_size, dtype=np.uint32)
    size = np.uint32(count)
    row, key = position % size, mix(mix(position // size) + seed)
    rounds = mix(key + mix(np.arange(1, _ROUNDS + 1, dtype=np.uint32))[:, None])

    def swap_or_not(row: Any, round_key: Any) -> tuple[Any, None]:
        partner = (round_key % size + size - row) % size
        larger = row.clip(partner)
        swap = mix(larger ^ round_key) & 1  # The same coin for both of the pair.
        return swap * partner + (1 - swap) * row, None

    if isinstance(row, np.ndarray):
        for round_key in rounds:
            row, _ = swap_or_not(row, round_key)
        return row
    return lax.scan(swap_or_not, row, rounds)[0]


class Stream(NamedTuple):
    """One stream of batches, drawn through a sampling table of rows if it has one."""

    seed: Any
    batch_size: int
    table: Any = None
    start: int = 0  # The step of the first table. Each is drawn in full before the next comes.

    def rows(self, step: Any, count: int) -> Any:
        if self.table is None:
            return rows(self.seed, step, self.batch_size, count)
        return self.table[
            rows(self.seed, step - np.uint32(self.start), self.batch_size, len(self.table))
        ]


def stream_seeds(seed: int) -> np.ndarray:
    """Unrelated seeds for the ID stream, the outlier stream and everything else: → uint32 (3,)."""
    return np.random.SeedSequence(seed).generate_state(3)


def interleave(inliers: Any, outliers: Any) -> Any:
    """(a, ...), (b, ...) → (a + b, ...), in gcd(a, b) groups that each hold both in ratio.

    On any number of devices that divides a and b, no image leaves its device.
    """
    groups, xp = math.gcd(len(inliers), len(outliers)), inliers.__array_namespace__()
    parts = [x.reshape(groups, len(x) // groups, *x.shape[1:]) for x in (inliers, outliers)]
    return xp.concatenate(parts, axis=1).reshape(-1, *inliers.shape[1:])


def separate(mixed: Any, num_inliers: int) -> tuple[Any, Any]:
    """The inverse of `interleave`."""
    num_outliers, shape = len(mixed) - num_inliers, mixed.shape[1:]
    groups = math.gcd(num_inliers, num_outliers)
    grouped, cut = mixed.reshape(groups, len(mixed) // groups, *shape), num_inliers // groups
    return (
        grouped[:, :cut].reshape(num_inliers, *shape),
        grouped[:, cut:].reshape(num_outliers, *shape),
    )
