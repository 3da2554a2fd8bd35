"""Detectors that search a bank of training features: KNN, NNGuide and Hopfield Boosting's."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vpc_jax import geometry, memories, scores
from vpc_jax.detectors.base import Kind, State
from vpc_jax.detectors.training_set import TrainingSet
from vpc_jax.errors import require

_PIECE = 65_536  # Rows of the bank in one product.
_GROUP = 32


def _unit(z: np.ndarray) -> np.ndarray:
    return z / (np.sqrt(np.einsum("nd,nd->n", z, z)) + np.float32(1e-10))[:, None]


def _bank(rows: np.ndarray, k: int) -> State:
    """(N, d) → equal pieces (P, m, d), filled up with zeros."""
    require(0 < k <= len(rows), f"k must be from 1 to the bank's {len(rows)} rows, not {k}.")
    pieces = -(-len(rows) // max(_PIECE, 2 * k))
    padded = np.pad(rows, [(0, -len(rows) % (pieces * _GROUP)), (0, 0)])
    return {"bank": padded.reshape(pieces, -1, rows.shape[1]), "count": len(rows), "k": k}


def _largest(products: Array, k: int, real: Any, filling: int) -> Array:
    """The k largest among the first `real` entries of each row, which at most `filling` follow.

    They lie in the k groups with the largest maxima, apart from groups that hold filling.
    """
    (n, m), wanted = products.shape, k + -(-filling // _GROUP)
    columns = jnp.arange(m)
    if m > 2 * wanted * _GROUP:
        groups = products.reshape(n, m // _GROUP, _GROUP)
        best = lax.top_k(groups.max(2), wanted)[1][..., None]
        products = jnp.take_along_axis(groups, best, 1).reshape(n, -1)
        columns = (_GROUP * best + jnp.arange(_GROUP)).reshape(n, -1)
    return lax.top_k(jnp.where(columns < real, products, -jnp.inf), k)[0]


def top_products(state: State, z: Array) -> Array:
    """The k largest inner products of ẑ with the bank, exactly: (n, d) → (n, k), descending."""
    unit, (pieces, m, _) = geometry.normalise(z), state["bank"].shape
    k, count = state["k"], state["count"]

    def search(piece: Array, start: Any) -> Array:
        return _largest(unit @ piece.T, k, count - start, pieces * m - count)

    if pieces == 1:
        return search(state["bank"][0], 0)
    found = lax.map(lambda pair: search(*pair), (state["bank"], m * jnp.arange(pieces)))
    return lax.top_k(lax.collapse(found.swapaxes(0, 1), 1, 3), k)[0]


def _fit_knn(data: TrainingSet, k: int = 0) -> State:
    """The squared distance from ẑ to its k-th nearest unit training feature.

    A `k` of 0 is 50, or a tenth of the bank's rows per class if that is less.
    """
    rows = _unit(data.sample())
    return _bank(rows, k or min(50, max(1, len(rows) // (10 * data.num_classes))))


def _knn(state: State, z: Array, f: Any) -> Array:
    return 2 - 2 * top_products(state, z)[:, -1]


def _fit_nnguide(data: TrainingSet, k: int = 100, share: float = 0.01) -> State:
    """The energy, times the mean of the k largest products of ẑ with a bank of lse(fᵢ)·ẑᵢ.

    The bank is a random `share` of the training set, and at least 2k rows if there are so many.
    """
    require(0 < share <= 1, "nnguide needs a share above 0 and at most 1.")
    rows = np.argsort(data.sample("key"))[: max(2 * k, round(share * data.count))]
    bank = _unit(data.sample()[rows]) * data.sample("logsumexp")[rows, None]
    return _bank(bank, min(k, len(bank)))


def _nnguide(state: State, z: Array, f: Array) -> Array:
    return scores.energy(f) * top_products(state, z).mean(-1)


def _fit_hopfield(data: TrainingSet, beta: float = 4.0) -> State:
    """A_O − A_X, with memories X of ID features and O of outliers; see `memories`."""
    require(data.outliers is not None and beta > 0, "hopfield needs outliers, and beta above 0.")
    head = memories.random_head(data.dim)
    inliers, outliers = (
        np.asarray(memories.embed(head, z)) for z in (data.sample(), data.outliers)
    )
    return {**head, "inliers": inliers, "outliers": outliers, "beta": beta}


def _hopfield(state: State, z: Array, f: Any) -> Array:
    queries = memories.embed(state, z)
    return -memories.contrast(queries, state["inliers"], state["outliers"], state["beta"])


KNN = Kind(_fit_knn, _knn, "z", ("sample",), {"k": (1, 10, 50, 100, 200, 500, 1000)}, True)
NNGUIDE = Kind(_fit_nnguide, _nnguide, "zf", ("sample", "logits"), {"k": (10, 30, 100, 300)}, True)
HOPFIELD = Kind(_fit_hopfield, _hopfield, "z", ("sample", "outliers"), compiled=True)
