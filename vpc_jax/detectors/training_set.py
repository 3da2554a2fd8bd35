"""What detectors are fitted on: moments and a bounded sample, gathered in one pass."""

from collections.abc import Collection
from typing import Any

import numpy as np
import scipy.sparse

from vpc_jax import scores
from vpc_jax.errors import require

_PART = 1024  # Rows that stay in the processor's cache.


def matrix(name: str, x: Any) -> np.ndarray:
    """Any framework's (n, d) array as float32."""
    x = np.asarray(x, np.float32)
    require(x.ndim == 2 and x.size, f"The {name} must have shape (n, d), not {x.shape}.")
    return x


def finite(name: str, x: Any) -> np.ndarray:
    """A `matrix` without NaN or infinity."""
    x = matrix(name, x)
    require(np.isfinite(x).all(), f"The {name} hold NaN or infinity. Check the model.")
    return x


class TrainingSet:
    """Takes batches through `add`, and keeps only what `needs` names.

    "mean"     the mean feature
    "classes"  each class's mean
    "scatter"  second moments
    "sample"   at most `sample_size` features, drawn uniformly
    "logits"   the largest logit and the logsumexp of each of those
    "sign"     `lowest`, which is below 0 if any feature is
    """

    def __init__(
        self,
        needs: Collection[str],
        sample_size: int,
        weights: np.ndarray | None = None,
        bias: np.ndarray | None = None,
    ) -> None:
        self.needs, self.sample_size, self.weights, self.bias = needs, sample_size, weights, bias
        self.count, self.dim, self.lowest = 0, 0, 0.0
        self.outliers: np.ndarray | None = None  # Features, for the detectors that need them.
        self.held_out_logits: np.ndarray | None = None  # Of ID data that was not trained on.
        self._counts = np.zeros(1, np.int64)
        self._parts: list[dict[str, np.ndarray]] = []
        self._rng = np.random.default_rng(0)

    def add(self, features: Any, labels: Any = None, logits: Any = None) -> None:
        z = matrix("features", features)
        with np.errstate(invalid="ignore"):  # The mean is finite only if each entry is.
            (mean,) = finite("features", np.full((1, len(z)), 1 / len(z), np.float32) @ z)
        if not self.count:
            self.dim, self._origin = z.shape[1], mean  # Moments about it lose no digits.
            self._sum, self._sums = np.zeros(self.dim), np.zeros((0, self.dim))
            self._scatter: Any = 0.0
        require(z.shape[1] == self.dim, f"Features have {z.shape[1]} columns, not {self.dim}.")
        self.count += len(z)
        if "sign" in self.needs:
            self.lowest = min(self.lowest, z.min())
        if "scatter" in self.needs or "classes" in self.needs:
            # Only whitening looks at the smallest eigenvalues, which float32 would blur.
            centred = np.subtract(z, self._origin, dtype="d" if "classes" in self.needs else "f")
            self._sum += centred.sum(0, dtype=float)
            self._scatter += np.float64(centred.T @ centred) if "scatter" in self.needs else 0
        elif "mean" in self.needs:
            self._sum += len(z) * (mean.astype(float) - self._origin)
        if labels is not None:
            labels = self._count(labels, len(z))
        if "classes" in self.needs:
            require(labels is not None, "This detector needs the training labels.")
            member = scipy.sparse.csr_array(
                (np.ones(len(z)), (labels, np.arange(len(z)))), (len(self._counts), len(z))
            )
            grown = len(self._counts) - len(self._sums)
            self._sums = np.pad(self._sums, [(0, grown), (0, 0)]) + member @ centred
        if "sample" in self.needs:
            self._offer(z, logits)

    def _count(self, labels: Any, rows: int) -> np.ndarray:
        labels = np.asarray(labels)
        require(
            labels.shape == (rows,) and labels.dtype.kind in "iu" and labels.min() >= 0,
            f"Labels must be {rows} whole numbers from 0 up, one for each feature.",
        )
        counts = np.bincount(labels, minlength=len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._counts = counts
        return labels

    def _offer(self, z: np.ndarray, logits: Any) -> None:
        """The sample is the rows with the lowest of their random keys."""
        part = {"key": self._rng.random(len(z)), "features": z}
        if "logits" in self.needs:
            require(
                logits is not None or self.weights is not None,
                "This detector needs the classifier's weights, or the training logits.",
            )
            f = z @ self.weights + self.bias if logits is None else finite("logits", logits)
            part |= {"top": f.max(1), "logsumexp": -np.asarray(scores.energy(f))}
        self._parts.append(part)
        if sum(len(p["key"]) for p in self._parts) > 1.5 * self.sample_size:
            self._prune()

    def _prune(self) -> None:
        if len(self._parts) > 1:
            self._parts = [{k: np.concatenate([p[k] for p in self._parts]) for k in self._parts[0]}]
        if len(keys := self._parts[0]["key"]) > self.sample_size:
            kept = np.sort(np.argpartition(keys, self.sample_size)[: self.sample_size])
            self._parts = [{name: x[kept] for name, x in self._parts[0].items()}]

    def sample(self, column: str = "features") -> np.ndarray:
        self._prune()
        return self._parts[0][column]

    def sample_in_parts(self, column: str = "features") -> list[np.ndarray]:
        """The same rows, without the copy that joins them."""
        if sum(len(part["key"]) for part in self._parts) > self.sample_size:
            self._prune()
        parts = (part[column] for part in self._parts)
        return [x[start : start + _PART] for x in parts for start in range(0, len(x), _PART)]

    @property
    def num_classes(self) -> int:
        return max(1, int(np.count_nonzero(self._counts)))

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sum / self.count

    @property
    def class_means(self) -> np.ndarray:
        """(K, d), of the classes that occur."""
        seen = self._counts > 0
        return self._origin + self._sums[seen] / self._counts[seen, None]

    @property
    def covariance(self) -> np.ndarray:
        shift = self._sum / self.count
        return self._scatter / self.count - np.outer(shift, shift)

    @property
    def within_covariance(self) -> np.ndarray:
        """(1/N)·Σᵢ (zᵢ − μ_yᵢ)(zᵢ − μ_yᵢ)ᵀ."""
        scaled = self._sums / np.sqrt(np.maximum(self._counts, 1))[:, None]
        return (self._scatter - scaled.T @ scaled) / self.count
