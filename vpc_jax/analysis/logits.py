"""The three populations of logits.

ID-in is the true class's logit of each correctly classified ID sample, ID-out the other logits of
those samples, and OOD every logit of an OOD set.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from vpc_jax.analysis import density
from vpc_jax.analysis.density import Density
from vpc_jax.data.arrays import check_labels
from vpc_jax.errors import UserError, require

_VALUES_AT_ONCE = 2**21
_POOLED_POINTS, _CELL_POINTS, _CURVE_POINTS = 8192, 512, 200
_CELLS_WITH_CURVES = 6


class Population(NamedTuple):
    pooled: Density
    cells: list[Density | None]


def _checked(name: str, logits: Any, classes: int | None = None) -> np.ndarray:
    x = np.asarray(logits)
    require(
        x.ndim == 2 and len(x) and x.shape[1] >= 2 and x.dtype.kind in "fiu",
        f"{name} must be numbers of shape (samples, 2 or more classes), not {x.dtype} {x.shape}.",
    )
    require(classes in (None, x.shape[1]), f"{name} has {x.shape[1]} columns, not {classes}.")
    finite = np.isfinite(x.min(1)) & np.isfinite(x.max(1))
    require(finite.all(), f"{name} holds NaN or infinity, first in row {finite.argmin()}.")
    require(np.ptp(x, axis=1).any(), f"{name} is constant across the classes, so it has no shape.")
    return x


def _pieces(rows: np.ndarray, classes: int) -> list[np.ndarray]:
    return np.array_split(rows, min(len(rows), 1 + len(rows) * classes // _VALUES_AT_ONCE))


def _population(name: str, logits: np.ndarray, rows: np.ndarray, keep: Any = None) -> Population:
    """The entries of those rows for which `keep(rows, cells)` holds, or all of them."""
    cells = np.arange(logits.shape[1])

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in _pieces(rows, len(cells)):
            values, cell = logits[part], np.broadcast_to(cells, (len(part), len(cells)))
            kept = keep(part[:, None], cells) if keep else ...
            yield values[kept].ravel(), cell[kept].ravel()

    (pooled,) = density.estimate(lambda: ((v, 0 * c) for v, c in chunks()), 1, _POOLED_POINTS)
    if pooled is None:
        raise UserError(f"The {name} logits are constant, so they have no density.")
    return Population(pooled, density.estimate(chunks, len(cells), _CELL_POINTS))


def _curve(d: Density) -> dict[str, list[float]]:
    visible = d.x[d.y > 1e-3 * d.y.max()]
    x = np.linspace(visible[0], visible[-1], _CURVE_POINTS)
    return {"x": x.tolist(), "y": d.at(x).tolist()}


def _summary(population: Population) -> dict[str, Any]:
    pooled, cells = population
    keys = ("mode", "mean", "std", "count")
    return {
        **{key: getattr(pooled, key) for key in keys},
        "curve": _curve(pooled),
        "cells": {key: [cell and getattr(cell, key) for cell in cells] for key in keys},
        "cell_curves": [cell and _curve(cell) for cell in cells[:_CELLS_WITH_CURVES]],
    }


def _overlaps(pairs: Mapping[str, tuple[Population, Population]]) -> tuple[dict, dict]:
    """Pooled, and by cell."""
    pooled = {name: density.overlap(a.pooled, b.pooled) for name, (a, b) in pairs.items()}
    return pooled, {
        name: [p and q and density.overlap(p, q) for p, q in zip(a.cells, b.cells, strict=True)]
        for name, (a, b) in pairs.items()
    }


def _distance(logits: np.ndarray) -> dict[str, float]:
    lengths = np.sqrt(np.einsum("nk,nk->n", logits, logits, dtype=float))
    return {"mean": float(lengths.mean()), "std": float(lengths.std())}


def _alignment(logits: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """The cosine of each class's mean logit vector with its own axis."""
    sums = np.zeros((logits.shape[1],) * 2)
    for part in _pieces(np.arange(len(logits)), len(sums)):
        np.add.at(sums, labels[part], logits[part].astype(float))
    lengths = np.linalg.norm(sums, axis=1)
    cosines = [float(x / n) if n else None for x, n in zip(np.diag(sums), lengths, strict=True)]
    return {"mean": float(np.mean([c for c in cosines if c is not None])), "classes": cosines}


def geometry(logits: Any, labels: Any, ood: Mapping[str, Any]) -> dict[str, Any]:
    """The content of geometry.json, from (n, K) ID logits, their labels, and (m, K) OOD logits."""
    logits = _checked("logits", logits)
    classes = logits.shape[1]
    labels = check_labels(np.asarray(labels), len(logits), classes, "The ID data")
    ood = {name: _checked(f"OOD set '{name}'", x, classes) for name, x in ood.items()}
    correct = np.flatnonzero(logits.argmax(1) == labels)
    require(
        len(correct) >= 2,
        f"{len(correct)} of {len(logits)} ID samples are classified correctly, so ID-in is empty "
        "or a single value. Check that the labels number the classes as the model does.",
    )
    id_in = _population("ID-in", logits, correct, lambda rows, cells: labels[rows] == cells)
    id_out = _population("ID-out", logits, correct, lambda rows, cells: labels[rows] != cells)
    overlaps, by_cell = _overlaps({"id_in/id_out": (id_in, id_out)})
    sets = {}
    for name, x in ood.items():
        population = _population(f"OOD set '{name}'", x, np.arange(len(x)))
        sets[name] = {**_summary(population), "distance": _distance(x)}
        pairs = {
            f"id_in/ood_{name}": (id_in, population),
            f"id_out/ood_{name}": (id_out, population),
        }
        for total, new in zip((overlaps, by_cell), _overlaps(pairs), strict=True):
            total.update(new)
    return {
        "classes": classes,
        "accuracy": 100 * len(correct) / len(logits),
        "id_in": _summary(id_in),
        "id_out": _summary(id_out),
        "ood": sets,
        "overlaps": overlaps,
        "cell_overlaps": by_cell,
        "axis_alignment": _alignment(logits, labels),
        "id_distance": _distance(logits),
        # Softmax ignores a shift of all logits, so the clusters may sit around this, not 0.
        "offset": float(logits.mean(dtype=float)),
    }


def headline(found: Mapping[str, Any]) -> dict[str, float]:
    """The modes and the ID-in/OOD overlap, as means over the OOD sets."""
    figures = {"id_in": found["id_in"]["mode"], "id_out": found["id_out"]["mode"]}
    if sets := found["ood"]:
        figures["ood"] = float(np.mean([row["mode"] for row in sets.values()]))
        figures["overlap"] = float(
            np.mean([found["overlaps"][f"id_in/ood_{name}"] for name in sets])
        )
    return {**figures, "alignment": found["axis_alignment"]["mean"]}
