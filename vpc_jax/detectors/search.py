"""Chooses a detector's settings on validation data."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vpc_jax import metrics
from vpc_jax.errors import UserError, require


def best_settings(
    grid: Mapping[str, Sequence[Any]], score: Callable[[dict[str, Any]], Sequence[np.ndarray]]
) -> dict[str, Any]:
    """Maximises the mean AUROC. `score(settings)` gives ID scores, then each OOD set's.

    Returns `chosen`, everything `tried`, and the settings whose choice lies `at_edge` of the grid.
    Settings that the data rules out, such as a k above the number of images, are left out.
    """
    tried: list[dict[str, Any]] = []
    for values in itertools.product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        try:
            inliers, *sets = score(settings)
        except UserError:
            continue
        auroc = np.mean([metrics.auroc(inliers, ood) for ood in sets])
        tried.append({"settings": settings, "auroc": round(100 * float(auroc), 4)})
    require(tried, f"No setting in {dict(grid)} fits this data.")
    chosen = max(tried, key=lambda row: row["auroc"])["settings"]
    ranges = {key: [row["settings"][key] for row in tried] for key in grid}
    at_edge = [
        key
        for key, seen in ranges.items()
        if not isinstance(chosen[key], str) and chosen[key] in (min(seen), max(seen))
    ]
    return {"chosen": chosen, "at_edge": at_edge, "tried": tried}
