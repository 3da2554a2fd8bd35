"""vpc_jax through its command line and `load`, with an empty compile cache. See run.py."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import timing

import vpc_jax
from vpc_jax import main

SCRATCH = tempfile.TemporaryDirectory()
RUN = Path(SCRATCH.name, "run")


def train(config, overrides):
    jax.config.update("jax_compilation_cache_dir", f"{SCRATCH.name}/cache")
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    if status := main.main([f"--config={config}", f"--workdir={RUN}", *flags]):
        sys.exit(status)
    return json.loads((RUN / "results.json").read_text())


def step(net, size, batch, steps, repeats, **_):
    data, test = f"{SCRATCH.name}/data.npz", f"{SCRATCH.name}/test.npz"
    for path, count in ((data, sum(batch)), (test, 20)):
        images, labels = timing.random_images(count, size), np.arange(count) % 10
        np.savez(path, images=images, labels=labels, class_names=list("0123456789"))
    overrides = {
        "model.name": net,
        "model.image_size": size,
        "data.train": data,
        "data.outliers": data,
        "data.test": test,
        "data.ood": {},
        "eval.detectors": "",
        "train.batch_size": batch[0],
        "train.outlier_batch_size": batch[1],
        "train.steps": steps * (repeats + 1),
        "train.log_every": steps,
        "train.learning_rate": 0.01,
    }
    train("bench", overrides)
    log = [json.loads(line) for line in (RUN / "metrics.jsonl").read_text().splitlines()]
    device = jax.devices()[0].memory_stats()
    return {
        "first_step_at": log[0]["time"],
        "images_per_s": statistics.median(row["images_per_s"] for row in log[-repeats:]),
        "peak_bytes": device["peak_bytes_in_use"] if device else timing.peak_host_bytes(),
        "scoring": timing.scoring(vpc_jax.load(RUN), size),
    }


def matmul(size):
    a = jax.random.normal(jax.random.key(0), (size, size), "bfloat16")
    product = jax.jit(lambda a: jax.numpy.dot(a, a, preferred_element_type="float32"))
    seconds = timing.median(lambda: product(a).block_until_ready(), 9)
    return {"flop_per_s": 2 * size**3 / seconds, "platform": jax.default_backend()}


def quality(config, overrides):
    results = train(config, overrides)
    sets = results["scores"][results["default_score"]]
    kept = {key: results[key] for key in ("train_seconds", "accuracy")}
    return {**kept, "fpr95": {name: figures["fpr95"] for name, figures in sets.items()}}


if __name__ == "__main__":
    timing.serve(sys.argv[1], step, matmul, quality)
