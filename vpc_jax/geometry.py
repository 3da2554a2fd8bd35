"""Fixed equiangular prototypes, computed without a matrix."""

import dataclasses
import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from vpc_jax.errors import require, require_known


def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """a·b in full float32, which accelerators do not give by default."""
    return jnp.dot(a, b, precision="highest")


def norm(x: ArrayLike) -> Array:
    """‖x‖₂ over the last axis, with gradient 0 at x = 0: (..., n) → (...)."""
    squares = jnp.square(jnp.asarray(x, jnp.float32)).sum(-1)
    zero = squares == 0
    return jnp.where(zero, 0.0, jnp.sqrt(jnp.where(zero, 1.0, squares)))


def divide_by_length(x: Array, length: Array) -> Array:
    """x / length, leaving x as it is where the length is 0: (..., n), (...) → (..., n)."""
    return x / jnp.where(length == 0, 1.0, length)[..., None]


def normalise(x: ArrayLike) -> Array:
    """x / ‖x‖₂ over the last axis, in float32. Zero stays zero."""
    x = jnp.asarray(x, jnp.float32)
    return divide_by_length(x, norm(x))


def _simplex(x: Array) -> Array:
    """Inner products with the n vectors √(n/(n − 1))·(eᵢ − 1/n): (..., n) → (..., n)."""
    n = x.shape[-1]
    return math.sqrt(n / (n - 1)) * (x - x.mean(-1, keepdims=True)) if n else x


@dataclasses.dataclass(frozen=True)
class Frame:
    """K class prototypes (EBVs) and V vast ones (VEBVs), as unit vectors in R^dim.

    `joint` is one simplex of N = K + V vectors, each pair at inner product −1/(N − 1). `block`
    is a simplex of K and a simplex of V in orthogonal subspaces. `dim` defaults to N rounded up
    to a multiple of 128.

    >>> frame = Frame(num_classes=10, num_vast=1000)
    >>> ebv, vebv = frame.cosines(frame.matrix()[:, 3])
    >>> frame.dim, int(ebv.argmax()), vebv.shape
    (1024, 3, (1000,))
    """

    num_classes: int
    num_vast: int = 1000
    kind: str = "joint"
    dim: int = 0

    def __post_init__(self) -> None:
        require_known("frame kind", self.kind, ["joint", "block"])
        require(self.num_classes >= 2, f"A frame needs 2 classes or more, not {self.num_classes}.")
        require(self.num_vast >= 0, f"num_vast must be 0 or more, not {self.num_vast}.")
        require(
            (self.kind, self.num_vast) != ("block", 1),
            "A block frame cannot have num_vast=1: a simplex needs 2 vectors or more.",
        )
        if not self.dim:
            object.__setattr__(self, "dim", 128 * math.ceil(self.size / 128))
        require(
            self.dim >= self.size,
            f"dim={self.dim} cannot hold {self.size} exactly equiangular vectors "
            f"({self.num_classes} classes + {self.num_vast} vast). Use dim={self.size} or more.",
        )

    @property
    def size(self) -> int:
        return self.num_classes + self.num_vast

    def project(self, x: ArrayLike) -> tuple[Array, Array]:
        """Inner products with the prototypes, in O(dim): (..., dim) → (..., K), (..., V)."""
        x = jnp.asarray(x, jnp.float32)
        require(x.shape[-1:] == (self.dim,), f"Expected shape (..., {self.dim}), got {x.shape}.")
        k = self.num_classes
        if self.kind == "block":
            return _simplex(x[..., :k]), _simplex(x[..., k : self.size])
        products = _simplex(x[..., : self.size])
        return products[..., :k], products[..., k:]

    def cosines(self, features: ArrayLike) -> tuple[Array, Array]:
        """Cosines with the prototypes: (..., dim) → (..., K), (..., V)."""
        return self.project(normalise(features))

    def class_prototypes(self) -> Array:
        """The EBVs as rows: (K, dim). The frame's matrix is symmetric, so they are projections."""
        rows = jnp.concatenate(self.project(jnp.eye(self.num_classes, self.dim)), axis=-1)
        return jnp.pad(rows, [(0, 0), (0, self.dim - self.size)])

    def matrix(self) -> Array:
        """The prototypes as columns, for inspection: (dim, K + V)."""
        return jnp.concatenate(self.project(jnp.eye(self.dim)), axis=-1)
