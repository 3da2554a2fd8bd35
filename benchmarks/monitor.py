"""The drift monitor's power and the proxy detector's catch, on a run of configs/bench.py.

python benchmarks/monitor.py RUN DATA

2,000 ID test images are the reference and fit the proxy. The other 8,000 are measured.
"""

import sys

import numpy as np
from timing import heading, row

from vpc_jax import detectors, metrics, scores
from vpc_jax.analysis.drift import drift
from vpc_jax.data.source import Source
from vpc_jax.evaluation.predictor import scorer_of
from vpc_jax.run_folder import RunFolder

TRIALS, WINDOW = 100, 500
scorer, rng = scorer_of(RunFolder(sys.argv[1])), np.random.default_rng(0)


def read(name):
    return np.load(f"{sys.argv[2]}/{name}.npz")["images"]


def logits(images):
    return scorer(Source.of("x", np.uint8(images.round().clip(0, 255))), True)["logits"]


def flagged(*parts):
    """The share of windows with p ≤ 0.05. Each part is (logits, rows in a window)."""
    windows = (
        np.vstack([rng.choice(f, n, replace=False) for f, n in parts]) for _ in range(TRIALS)
    )
    return f"{np.mean([drift(reference, w, 199).p_value <= 0.05 for w in windows]):.0%}"


held, fresh = np.split(read("cifar10_test"), [2000])
reference, inliers = logits(held), logits(fresh)
sets = {n: logits(read(f"ood_{n}")) for n in ("svhn", "textures", "places", "mnist", "cifar100")}
heading(f"window of {WINDOW}", "flagged")
row("no drift", flagged((inliers, WINDOW)))
for sigma in (5, 10, 15):
    row(
        f"noise, σ = {sigma}/255",
        flagged((logits(fresh + rng.normal(0, sigma, fresh.shape)), WINDOW)),
    )
for name, ood in sets.items():
    row(f"20% {name}", flagged((inliers, 4 * WINDOW // 5), (ood, WINDOW // 5)))

proxy = detectors.fit("proxy", logits=reference)
heading("set", "proxy AUROC", "MaxLogit AUROC", "flagged at 0.5")
row("ID", "", "", f"{np.mean(proxy(logits=inliers) > 0.5):.0%}")
for name, ood in sets.items():
    pair = (
        metrics.auroc(s(inliers), s(ood)) for s in (lambda f: proxy(logits=f), scores.max_logit)
    )
    row(name, *(f"{100 * x:.1f}" for x in pair), f"{np.mean(proxy(logits=ood) > 0.5):.0%}")
