"""Logit geometry of a model: on named sets, and on mixtures that lead away from ID."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vpc_jax.analysis import logits as populations
from vpc_jax.data.source import Source
from vpc_jax.data.views import View
from vpc_jax.errors import require
from vpc_jax.evaluation.scorer import Scorer

_MIXED_IMAGES = 500


def _outputs(scorer: Scorer, source: Source) -> dict[str, np.ndarray]:
    return scorer.columns("analyze", source, ["logits", "truth"])


def geometry(scorer: Scorer, inliers: Source, ood: Mapping[str, Source]) -> dict[str, Any]:
    known = _outputs(scorer, inliers)
    strange = {name: _outputs(scorer, source)["logits"] for name, source in ood.items()}
    return populations.geometry(known["logits"], known["truth"], strange)


def mixes(scorer: Scorer, inliers: Source) -> dict[str, list[dict[str, float]]]:
    """The mean top logit and distance from the origin along t·x + (1 − t)·other, t = 0, 0.1, … 1.

    `other` is an image of another class, or N(0, 1) noise in normalised pixels.
    """
    rng, chosen = np.random.default_rng(0), inliers.sample(_MIXED_IMAGES)
    x, labels = chosen.read(np.arange(len(chosen)), scorer.view)
    require(np.ptp(labels), f"Mixing needs two classes, and {inliers.name} has one.")
    partners = [rng.choice(np.flatnonzero(labels != label)) for label in labels]
    mean, std = (255 * np.float32(values) for values in (scorer.model.mean, scorer.model.std))
    others = {
        "classes": x[partners],
        "noise": mean + std * rng.standard_normal(x.shape, np.float32),
    }
    as_given = scorer.but(view=View(scorer.view.size))

    def measure(t: float, other: np.ndarray) -> dict[str, float]:
        blend = np.float32(t) * x + np.float32(1 - t) * other
        f = _outputs(as_given, Source("mixed", blend, np.arange(len(x))))["logits"]
        length = np.linalg.norm(f, axis=1)
        return {"t": t, "top_logit": float(f.max(1).mean()), "distance": float(length.mean())}

    return {kind: [measure(i / 10, other) for i in range(11)] for kind, other in others.items()}
