"""Which images of an OOD set are scored, and how the sets are grouped."""

import dataclasses
import hashlib
import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vpc_jax import metrics
from vpc_jax.data.source import Source

NAMES = ("whole", "paper", "openood")
NEAR = ("cifar10", "cifar100", "tin", "tiny_imagenet", "ssb_hard", "ninco")
CONVENTIONS = {
    "scores": "higher for OOD",
    "fpr95": "share of OOD accepted when 95% of ID is accepted",
    "fpr95_ood_positive": "share of ID rejected when 95% of OOD is rejected",
    "aupr": "average precision",
}


@dataclasses.dataclass(frozen=True)
class Protocol:
    """The keys of `config.eval` that decide what is measured."""

    protocol: str = "whole"
    sample_seed: int = 0
    near: Sequence[str] = NEAR
    bootstrap: int = 200

    def choose(self, source: Source, num_test: int) -> Source:
        """`paper` keeps a fifth as many images as the ID test set has, and at least 2,000.

        They are ranked by a hash of the seed and their name, so no listing order matters.
        """
        count = max(2000, num_test // 5)
        if self.protocol != "paper" or len(source) <= count:
            return source
        paths = [source.path(index) for index in range(len(source))]
        root = len(os.path.commonpath(paths)) if source.has_files else 0
        ranks = [
            hashlib.sha256(os.fsencode(f"{self.sample_seed} {p[root:]}")).digest() for p in paths
        ]
        return source.subset(np.sort(np.argsort(ranks)[:count]))

    def groups(self, scores: Mapping[str, Any]) -> dict[str, Any]:
        """Under `openood`: score → near and far → metric, as plain means over the sets."""
        if self.protocol != "openood":
            return {}

        def means(sets: Mapping[str, Any], near: bool) -> dict[str, float]:
            rows = [row for name, row in sets.items() if (name in self.near) == near]
            return {m: round(statistics.fmean(r[m] for r in rows), 4) for m in metrics.ALL if rows}

        return {
            score: {
                group: row for group in ("near", "far") if (row := means(sets, group == "near"))
            }
            for score, sets in scores.items()
        }
