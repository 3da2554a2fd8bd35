"""Post-hoc detectors on plain arrays from any framework. Scores are higher for OOD.

>>> rng = np.random.default_rng(0)
>>> features, labels = rng.normal(size=(500, 8)), rng.integers(3, size=500)
>>> detector = fit("mahalanobis", features, labels)
>>> bool(detector(features + 10).min() > detector(features).max())
True
"""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from vpc_jax import files
from vpc_jax.detectors import distances, from_logits, neighbours, proxy, shaping
from vpc_jax.detectors.base import Detector, Kind
from vpc_jax.detectors.training_set import TrainingSet, finite
from vpc_jax.errors import UserError, require, require_known

KINDS: dict[str, Kind] = {
    "msp": from_logits.MSP,
    "max_logit": from_logits.MAX_LOGIT,
    "energy": from_logits.ENERGY,
    "gen": from_logits.GEN,
    "mahalanobis": distances.MAHALANOBIS,
    "relative_mahalanobis": distances.RELATIVE_MAHALANOBIS,
    "knn": neighbours.KNN,
    "nnguide": neighbours.NNGUIDE,
    "react": shaping.REACT,
    "ash_p": shaping.ASH_P,
    "ash_b": shaping.ASH_B,
    "ash_s": shaping.ASH_S,
    "scale": shaping.SCALE,
    "vim": distances.VIM,
    "fdbd": distances.FDBD,
    "nci": distances.NCI,
    "proxy": proxy.PROXY,
    "hopfield": neighbours.HOPFIELD,
}
_BATCH = 8192
_SAMPLE = 50_000

__all__ = ["KINDS", "Detector", "TrainingSet", "fit", "fit_on", "load", "save"]


def fit_on(name: str, data: TrainingSet, **settings: Any) -> Detector:
    """Fits on what a `TrainingSet` has gathered, which any number of detectors can share."""
    kind = KINDS[name]
    for key in settings:
        require_known(f"setting of {name}", key, kind.defaults)
    require("head" not in kind.needs or data.weights is not None, f"{name} needs weights=.")
    state = kind.fit(data, **settings)
    if data.weights is not None and ("head" in kind.needs or "f" in kind.reads):
        state |= {"weights": data.weights, "bias": data.bias, "dim": len(data.weights)}
    elif "z" in kind.reads:
        state["dim"] = data.dim
    arrays = {k: x for k, x in state.items() if isinstance(x, np.ndarray)}
    state |= {k: np.ascontiguousarray(x, np.float32) for k, x in arrays.items()}
    return Detector(name, kind, {**kind.defaults, **settings}, state)


def _batches(*columns: Any) -> Iterator[tuple[Any, ...]]:
    counts = {len(x) for x in columns if x is not None}
    require(len(counts) == 1, "Features, labels and logits must have the same number of rows.")
    for start in range(0, max(counts), _BATCH):
        yield tuple(x if x is None else x[start : start + _BATCH] for x in columns)


def fit(
    name: str,
    features: Any = None,
    labels: Any = None,
    *,
    logits: Any = None,
    weights: Any = None,
    bias: Any = None,
    outliers: Any = None,
    sample_size: int = 0,
    **settings: Any,
) -> Detector:
    """Fits a detector of `KINDS` on ID training features (N, d) and labels (N,).

    `features` may instead be an iterable of (features, labels) batches, which is read once.
    `weights` (K, d) and `bias` (K,) are the classifier's last layer. Fits that need single features
    see a random `sample_size` of them: by default all for KNN, and 50,000 for the others.
    `proxy` takes only `logits`, of ID data that the model was not trained on.
    """
    require_known("detector", name, KINDS)
    needs = set(KINDS[name].needs) - {"sign"}
    if weights is not None:
        weights = finite("weights", weights).T
        bias = np.zeros(weights.shape[1], "f") if bias is None else np.asarray(bias, np.float32)
        require(bias.shape == weights.shape[1:], "weights must be (K, d), and bias (K,).")
    data = TrainingSet(needs, sample_size or (2**62 if name == "knn" else _SAMPLE), weights, bias)
    if outliers is not None:
        data.outliers = finite("outliers", outliers)
    if "held_out" in needs and logits is not None:
        data.held_out_logits = finite("logits", logits)
    if needs - {"head", "held_out"}:
        require(features is not None, f"{name} needs the training features.")
        for batch in _batches(features, labels, logits) if hasattr(features, "shape") else features:
            require(
                hasattr(batch, "shape") or (isinstance(batch, tuple | list) and len(batch) <= 3),
                "Give the features as one array, or as batches: arrays or (features, labels).",
            )
            data.add(*([batch] if hasattr(batch, "shape") else batch))
        require(data.count, f"{name} needs the training features, and got none.")
        require(weights is None or len(weights) == data.dim, "weights must have shape (K, d).")
    return fit_on(name, data, **settings)


def save(detectors: Mapping[str, Detector], path: str | os.PathLike[str]) -> None:
    """Writes named detectors to one safetensors file."""
    arrays = {f"{n}/{key}": x for n, d in detectors.items() for key, x in d.arrays.items()}
    arrays |= {f"{n}/": np.frombuffer(d.header().encode(), np.uint8) for n, d in detectors.items()}
    files.write(files.Path(path), safetensors.numpy.save(arrays))


def load(path: str | os.PathLike[str]) -> dict[str, Detector]:
    try:
        arrays = safetensors.numpy.load(files.Path(path).read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged. Fit its detectors again.") from error
    found = {}
    for prefix in sorted(key for key in arrays if key.endswith("/")):
        header = json.loads(arrays.pop(prefix).tobytes())
        own = {key[len(prefix) :]: x for key, x in arrays.items() if key.startswith(prefix)}
        name, state = header["name"], header["state"] | own
        found[prefix[:-1]] = Detector(name, KINDS[name], header["settings"], state)
    return found
