"""Runs vpc_jax and the PyTorch peer in turn, each in a fresh process, and prints the ratios.

    python benchmarks/run.py --peer-python=PYTHON [--data=DATA]

The peer needs torch, torchvision, timm and pytorch-ood. --data adds the time to quality.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import heading, row

from vpc_jax import config as configs
from vpc_jax import metrics

# Image size, and ID images + outliers a step. Networks with a target come first.
NETWORKS = {
    "wrn40_2": (32, [128, 256]),
    "resnet18": (32, [128, 256]),
    "resnet9_16": (32, [128, 256]),
    "densenet121": (32, [128, 256]),
    "resnet50": (224, [64, 64]),
    "vit_b16": (224, [64, 64]),
}
CPU_BATCH = {"resnet18": [32, 64], "densenet121": [16, 32], "resnet50": [8, 8], "vit_b16": [4, 4]}
COMPILED = ("wrn40_2", "resnet18")
PLAIN = ("wrn40_2", "resnet9_16")
FAR = ("svhn", "textures", "places", "mnist")
GPU_MINUTES = 7.8


class Runner:
    def __init__(self, peer_python):
        self.pythons = {"ours": sys.executable, "peer": peer_python}
        self.deadline = None

    def __call__(self, side, job, **arguments):
        """The job's result, or None if the time limit came first."""
        script, began = Path(__file__).with_name(f"{side}.py"), time.time()
        command = [self.pythons[side], script, json.dumps({"job": job, **arguments})]
        limit = None if self.deadline is None else max(self.deadline - began, 0)
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=limit)
        except subprocess.TimeoutExpired:
            return None
        if done.returncode:
            sys.exit(f"{side} failed at {job} {arguments}:\n{done.stderr[-3000:]}")
        result = json.loads(done.stdout.splitlines()[-1])
        if "first_step_at" in result:
            result["start_seconds"] = result.pop("first_step_at") - began
        return result


def compare(net, what, ours, peer, higher_is_better=True):
    lead = ours / peer if higher_is_better else peer / ours
    row(net, what, f"{ours:,.1f}", f"{peer:,.1f}", f"{lead:.2f}")


def speed(run, networks, gpu):
    heading("network", "measure", "ours", "peer", "our lead")
    for net in networks:
        size, batch = NETWORKS[net]
        batch = batch if gpu else CPU_BATCH.get(net, batch)
        steps = 30 if gpu else 5 if net.startswith("resnet9") else 1
        job = {"net": net, "size": size, "batch": batch, "steps": steps, "repeats": 3}
        ours, tuned = run("ours", "step", **job), run("peer", "step", mode="tuned", **job)
        if not (ours and tuned):
            row(net, "not measured within the time limit", "", "", "")
            continue
        peers = {"tuned": tuned}
        for mode in ["compiled"] * (net in COMPILED) if gpu else ["plain"] * (net in PLAIN):
            peers[mode] = run("peer", "step", mode=mode, **job)
        for mode, peer in peers.items():
            what = f"step of {batch[0]} + {batch[1]}, images/s, {mode} peer"
            if peer:
                compare(net, what, ours["images_per_s"], peer["images_per_s"])
            else:
                row(net, f"{what}: not measured within the time limit", "", "", "")
        rates = (side["images_per_s"] * tuned["flop_per_image"] / 1e9 for side in (ours, tuned))
        compare(net, "step, GFLOP/s", *rates)
        for count, rate in ours["scoring"].items():
            compare(net, f"scoring at batch {count}, images/s", rate, tuned["scoring"][count])
        compare(net, "start to first step, s", ours["start_seconds"], tuned["start_seconds"], False)
        compare(net, "peak memory, MB", ours["peak_bytes"] / 1e6, tuned["peak_bytes"] / 1e6, False)


def peer_quality(run, data, seed):
    with tempfile.TemporaryDirectory() as scratch:
        result = run("peer", "quality", data=data, seed=seed, scores_file=f"{scratch}/scores.npz")
        if result:
            scores = dict(np.load(f"{scratch}/scores.npz"))
            test = scores.pop("test")
            result["fpr95"] = {k: 100 * metrics.fpr95(test, x) for k, x in scores.items()}
        return result


def quality(run, data, seeds, paper):
    """Each seed runs every recipe in turn. The first recipe is the one to beat."""

    def ours(config, **overrides):
        settings = {"data.dir": data, **overrides}
        return lambda seed: run(
            "ours", "quality", config=config, overrides={**settings, "seed": seed}
        )

    if paper:
        recipe = {"model.name": "wrn40_2", "train.epochs": 150, "train.learning_rate": 0.07}
        fast = configs.load("cifar10_fast")
        recipes = {
            "the paper's recipe": ours("bench", **recipe),
            "cifar10_fast's recipe": ours(
                "bench_fast", **{key: fast[key] for key in ("model.name", "train.epochs")}
            ),
        }
    else:
        twice = 2 * configs.load("bench_fast").train.epochs
        recipes = {
            "peer": lambda seed: peer_quality(run, data, seed),
            "bench_fast": ours("bench_fast"),
            "bench_fast, twice the epochs": ours("bench_fast", **{"train.epochs": twice}),
        }
    sets, figures = (*FAR, "cifar100"), {name: [] for name in recipes}
    heading("recipe", "seed", "seconds", "accuracy", "far mean", *sets, "share of the time")

    def show(name, seed, values, reference):
        row(name, seed, *(f"{value:.1f}" for value in values), f"{values[0] / reference[0]:.2f}")

    for seed in range(seeds):
        for name, recipe in recipes.items():
            if not (result := recipe(seed)):
                return row(name, seed, "not measured within the time limit")
            fpr = [result["fpr95"][name] for name in sets]
            figures[name].append(
                [result["train_seconds"], result["accuracy"], np.mean(fpr[:4]), *fpr]
            )
            show(name, seed, figures[name][-1], next(iter(figures.values()))[-1])
    means = {name: np.mean(rows, axis=0) for name, rows in figures.items()}
    for name, values in means.items():
        show(name, "mean", values, next(iter(means.values())))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--networks", nargs="*", default=list(NETWORKS), choices=NETWORKS)
    parser.add_argument("--data", help="the folder of the real-image benchmark")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--paper", action="store_true", help="race the paper's 150 epochs instead")
    parser.add_argument("--minutes", type=float, help="time limit; by default under 8 on a GPU")
    parser.add_argument("--as-gpu", action="store_true", help="run the GPU's jobs on any device")
    flags = parser.parse_args()
    run, began = Runner(flags.peer_python), time.time()
    rates = {side: run(side, "matmul", size=4096) for side in run.pythons}
    platform = rates["ours"]["platform"]
    gpu = platform != "cpu" or flags.as_gpu
    if minutes := flags.minutes or (GPU_MINUTES if gpu and not flags.paper else None):
        run.deadline = began + 60 * minutes
    for side, rate in rates.items():
        speed_of_product = f"{rate['flop_per_s'] / 1e9:,.0f} GFLOP/s"
        print(f"bfloat16 matrix product on {platform}, {side}: {speed_of_product}")
    if flags.networks:
        speed(run, flags.networks, gpu)
    if flags.data:
        quality(run, flags.data, flags.seeds, flags.paper)


if __name__ == "__main__":
    main()
