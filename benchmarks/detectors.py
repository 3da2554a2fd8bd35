"""Our post-hoc detectors against pytorch-ood's: agreement, then speed with compilation included.

python benchmarks/detectors.py RUN DATA      # needs pytorch-ood

RUN is configs/bench.py with method.name=ce, and DATA is its folder.
"""

import functools
import sys
import time
import tracemalloc

import jax
import numpy as np
import peer_networks
import torch
from pytorch_ood import detector as peers
from scipy.stats import spearmanr
from timing import heading, row, timed

from vpc_jax import detectors, runtime
from vpc_jax.data import roles
from vpc_jax.detectors import odin
from vpc_jax.evaluation import fitting, predictor
from vpc_jax.run_folder import RunFolder

# Where the two libraries' defaults differ, both get these.
SETTINGS = {
    "nnguide": {"k": 10, "share": 1.0},
    "vim": {"dim": 64},
    "knn": {"k": 50},
    "gen": {"top": 1000},
}


def linear(weights, bias):
    layer = torch.nn.Linear(*weights.shape[::-1]).requires_grad_(False)
    layer.weight.data, layer.bias.data = torch.tensor(weights), torch.tensor(bias)
    return layer


def peer_suite(encoder, head):
    """Name → a function that builds it. Shaping acts on the pooled feature, as in OpenOOD."""
    model = torch.nn.Sequential(encoder, head)
    maps = (lambda x: encoder(x)[..., None, None]), (lambda x: head(x.flatten(1)))
    return {
        "msp": lambda: peers.MaxSoftmax(model),
        "max_logit": lambda: peers.MaxLogit(model),
        "energy": lambda: peers.EnergyBased(model),
        "gen": lambda: peers.GEN(model),
        "mahalanobis": lambda: peers.Mahalanobis(encoder),
        "relative_mahalanobis": lambda: peers.RMD(encoder),
        "knn": lambda: peers.KNN(encoder, k=50),
        "nnguide": lambda: peers.NNGuide(encoder, head, k=10),
        "react": lambda: peers.ReAct(*maps),
        **{f"ash_{v}": lambda v=v: peers.ASH(*maps, f"ash-{v}", 0.9) for v in "pbs"},
        "scale": lambda: peers.SCALE(*maps, 0.85),
        "vim": lambda: peers.ViM(encoder, 64, head.weight, head.bias),
        "fdbd": lambda: peers.fDBD(encoder, head),
        "nci": lambda: peers.NCI(encoder, head, 1e-4),
    }


@torch.no_grad()
def theirs(build, head, z, y, queries):
    peer, (z, y, queries) = build(), map(torch.from_numpy, (z, y, queries))
    if hasattr(peer, "predict_logits"):
        return peer.predict_logits(head(queries))
    if hasattr(peer, "predict_feature_maps"):
        if isinstance(peer, peers.ReAct):
            peer.fit_feature_maps(z[..., None, None], y)
        return peer.predict_feature_maps(queries.clone()[..., None, None])
    peer.fit_features(z, y)
    return peer.predict_features(queries)


def ours(name, weights, bias, z, y, queries):
    return detectors.fit(name, z, y, weights=weights, bias=bias, **SETTINGS.get(name, {}))(queries)


def agreement(scorer, data):
    train, sets = scorer(data.train.sample(20_000), True), (data.test, *data.ood.values())
    queries = np.concatenate([scorer(source.sample(1000), True)["features"] for source in sets])
    weights, bias = scorer.head.class_weights()
    head, arrays = linear(weights.T, bias), (train["features"], np.int64(train["truth"]), queries)
    heading("detector", "rank correlation")
    for name, build in peer_suite(torch.nn.Identity(), head).items():
        pair = ours(name, weights.T, bias, *arrays), theirs(build, head, *arrays)
        row(name, f"{spearmanr(*pair)[0]:.5f}")
    # ODIN needs one model in both frameworks: the head, with the features as its input.
    own = odin.score(lambda x: x / 255 @ weights + bias, 255 * queries, **odin.DEFAULTS)
    row("odin", f"{spearmanr(own, peers.ODIN(head)(torch.tensor(queries)))[0]:.5f}")


def made_up(count, classes):
    rng = np.random.default_rng(0)
    centres, y = rng.standard_normal((classes, 512), np.float32), np.arange(count) % classes
    z = (centres[y] + rng.standard_normal((count, 512), np.float32)).clip(0)
    return centres / 50, np.zeros(classes, np.float32), z, y, z[:10_000] + np.float32(0.1)


def in_turn(*sides):
    """Each side's best of up to 25 cold calls. They alternate, since a machine's speed drifts."""
    times = [[] for _ in sides]
    for _ in range(25):
        for work, seconds in zip(sides, times, strict=True):
            if sum(seconds) < 8:
                jax.clear_caches()
                time.sleep(0.2)  # The other side's threads go idle.
                seconds.append(timed(work)[0])
    return map(min, times)


def speed():
    heading("detector", "classes", "ours, ms", "peer, ms", "our lead")
    for classes in (100, 1000):
        weights, bias, *arrays = made_up(50_000, classes)
        for name, build in peer_suite(torch.nn.Identity(), head := linear(weights, bias)).items():
            if (name == "mahalanobis") == (classes == 1000):
                own, peer = in_turn(
                    functools.partial(ours, name, weights, bias, *arrays),
                    functools.partial(theirs, build, head, *arrays),
                )
                row(name, classes, f"{1000 * own:.1f}", f"{1000 * peer:.1f}", f"{peer / own:.2f}")


def growth():
    heading("detector", "training rows", "seconds", "peak NumPy MB beyond the input")
    for count in (50_000, 500_000):
        arrays = made_up(count, 100)
        for name in ("mahalanobis", "vim", "knn"):
            jax.clear_caches()
            tracemalloc.start()
            seconds, _ = timed(lambda: ours(name, *arrays))  # noqa: B023
            row(name, count, f"{seconds:.2f}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}")
            tracemalloc.stop()


def suite(folder, data):
    """Fit on the training images and score the test images, with the same network on each side."""

    def own():
        jax.clear_caches()
        settings = {name: SETTINGS.get(name, {}) for name in detectors.KINDS}
        scorer = predictor.scorer_of(folder)
        fitting.fit(scorer, data, fitting.Plan([], True, settings, 50_000, False))[0](data.test)

    def batches(source):
        pixels, labels = map(torch.tensor, source.read(np.arange(len(source)), view))
        x = (pixels.movedim(3, 1) / 64.0 - 2).contiguous(memory_format=torch.channels_last)
        return list(zip(x.split(256), labels.long().split(256), strict=True))

    view = predictor.scorer_of(folder).view
    net = peer_networks.build("resnet9_16").eval().to(memory_format=torch.channels_last)
    train, test = batches(data.train), batches(data.test)

    @torch.no_grad()
    def peer():
        for build in peer_suite(net[:-1], net[-1]).values():
            detector = build()
            if detector.requires_fit:
                detector.fit(train)
            torch.cat([detector(x) for x, _ in test])

    seconds = timed(own)[0], timed(peer)[0]
    heading("whole suite from images", "ours, s", "peer, s", "our lead")
    row("", *(f"{x:.1f}" for x in seconds), f"{seconds[1] / seconds[0]:.1f}")


if __name__ == "__main__":
    runtime.keep_freed_memory()
    folder, parts = (
        RunFolder(sys.argv[1]),
        sys.argv[3:] or ["agreement", "speed", "growth", "suite"],
    )
    data = roles.assign({**folder.read(folder.config)["data"], "dir": sys.argv[2], "outliers": ""})
    jobs = {
        "agreement": lambda: agreement(predictor.scorer_of(folder), data),
        "speed": speed,
        "growth": growth,
        "suite": lambda: suite(folder, data),
    }
    for part in parts:
        jobs[part]()
