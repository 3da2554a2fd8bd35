"""What a post-hoc detector is made of, and how a fitted one is run and stored."""

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from vpc_jax import mesh as meshes
from vpc_jax.detectors.training_set import finite, matrix
from vpc_jax.errors import require

State = dict[str, Any]  # Arrays and plain numbers.
_CHUNK = 1024
_PADDED_SIZES = (8, 256, _CHUNK)  # Few shapes, and so few compilations.


@dataclasses.dataclass(frozen=True)
class Kind:
    """`fit(training_set, **settings)` gives the state; `score(state, z, f)` gives (n,) scores.

    `score` takes NumPy or JAX arrays. `reads` has "z" if it looks at features, and "f" for logits.
    `needs` are those of `TrainingSet`, and "head" for a linear classifier's weights. Only searches
    through a bank repay compilation, and they are `compiled`.
    """

    fit: Callable[..., State]
    score: Callable[[State, Any, Any], Any]
    reads: str
    needs: tuple[str, ...] = ()
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    compiled: bool = False

    @property
    def defaults(self) -> dict[str, Any]:
        return {
            p.name: p.default for p in list(inspect.signature(self.fit).parameters.values())[1:]
        }


@dataclasses.dataclass(frozen=True, eq=False)
class Detector:
    """A fitted detector. Its scores are higher for OOD."""

    name: str
    kind: Kind
    settings: Mapping[str, Any]
    state: State

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {key: x for key, x in self.state.items() if isinstance(x, np.ndarray)}

    @property
    def numbers(self) -> State:
        return {key: x for key, x in self.state.items() if not isinstance(x, np.ndarray)}

    def header(self) -> str:
        return json.dumps({"name": self.name, "settings": self.settings, "state": self.numbers})

    def traced(self, features: Any, logits: Any, arrays: State | None = None) -> Any:
        """The score as a pure JAX function."""
        with jax.default_matmul_precision("highest"):
            state = {**self.numbers, **jax.tree.map(jax.numpy.asarray, arrays or self.arrays)}
            return self.kind.score(state, features, logits)

    @functools.cached_property
    def _on_devices(self) -> Callable[[Any, Any], Any]:
        """Each of this host's devices holds the bank, and scores its share of the rows."""
        mesh = meshes.create(jax.local_devices())
        arrays = jax.device_put(self.arrays, meshes.replicated(mesh))
        compiled = jax.jit(self.traced)

        def score(z: np.ndarray, f: Any) -> np.ndarray:
            size = next(size for size in _PADDED_SIZES if size >= len(z))
            rows = np.arange(size + -size % mesh.size) % len(z)
            padded = jax.device_put(jax.tree.map(lambda x: x[rows], (z, f)), meshes.split(mesh))
            return np.asarray(compiled(*padded, arrays))[: len(z)]

        return score

    def _chunk(self, z: Any, f: Any) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # What comes out is checked instead.
            if "f" in self.kind.reads and f is None:
                f = z @ self.state["weights"]
                f += self.state["bias"]
                finite("features", f)  # Fewer numbers, and any NaN or infinity of z shows in them.
            elif z is not None:
                finite("features", z)
            if self.kind.compiled:
                return self._on_devices(z, f)
            return self.kind.score(self.state, z, f)

    def __call__(self, features: Any = None, logits: Any = None) -> np.ndarray:
        """(n, d) features, (n, K) logits or both, from any framework → (n,) float32."""
        reads, dim = self.kind.reads, self.state.get("dim")
        f = finite("logits", logits) if "f" in reads and logits is not None else None
        z = None
        if "z" in reads or f is None:
            require(features is not None, f"{self.name} needs features.")
            z = matrix("features", features)
            require(dim in (None, z.shape[1]), f"Features have {z.shape[1]} columns, not {dim}.")
            require(
                f is not None or "f" not in reads or "weights" in self.state,
                f"{self.name} needs logits=, or the classifier's weights= when it is fitted.",
            )
        counts = {len(x) for x in (z, f) if x is not None}
        require(len(counts) == 1, "Features and logits must have the same number of rows.")
        chunks = (slice(start, start + _CHUNK) for start in range(0, max(counts), _CHUNK))
        parts = [self._chunk(*(x if x is None else x[c] for x in (z, f))) for c in chunks]
        result = np.concatenate(parts, dtype=np.float32)
        require(np.isfinite(result).all(), f"{self.name} gives scores that are not finite here.")
        return result
