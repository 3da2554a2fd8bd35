"""Random bits as a pure function of counters, the same in NumPy and in JAX.

A few integer operations fuse into the code around them, where a Threefry draw of the same size
costs as much as a convolution on a CPU.
"""

from typing import TypeVar

import numpy as np
from jax import Array

Words = TypeVar("Words", np.ndarray, Array)


def mix(x: Words) -> Words:
    """MurmurHash3's finaliser, a bijection on uint32 in which each bit affects all others."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
