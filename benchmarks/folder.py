"""configs/folder.py on ten CIFAR-100 classes as PNG files, with forty others as strangers.

python benchmarks/folder.py DATA dev|test [--config.KEY=VALUE ...]

`dev` (classes 0 to 49) is for choosing settings, and `test` (50 to 99) for reporting.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import child, heading, row

from vpc_jax import metrics
from vpc_jax.evaluation import calibration
from vpc_jax.run_folder import RunFolder

data, part, *overrides = sys.argv[1:]
first, per_class = {"dev": (0, 40), "test": (50, 100)}[part]
known = range(first, first + 50, 5)
train, test = (dict(np.load(f"{data}/cifar100_{split}.npz")) for split in ("train", "test"))


def pick(split, classes, count):
    return [split["images"][split["labels"] == label][:count] for label in classes]


with tempfile.TemporaryDirectory() as scratch:
    for label, images in zip(known, pick(train, known, per_class), strict=True):
        (folder := Path(scratch, "mine", train["class_names"][label])).mkdir(parents=True)
        for index, image in enumerate(images):
            Image.fromarray(image).save(folder / f"{index}.png")
    others = sorted(set(range(first, first + 50)) - set(known))
    np.save(f"{scratch}/fresh.npy", np.concatenate(pick(test, known, per_class)))
    np.save(f"{scratch}/strangers.npy", np.concatenate(pick(test, others, 10)))
    run, command = RunFolder(f"{scratch}/run"), ["-m", "vpc_jax.main"]
    seconds, _ = child(
        *command,
        "--config=folder",
        f"--workdir={run}",
        f"--config.data.train={scratch}/mine",
        *overrides,
    )
    child(
        *command,
        "eval",
        f"--workdir={run}",
        *(f"--ood={n}={scratch}/{n}.npy" for n in ("fresh", "strangers")),
    )
    results, scores = json.loads(run.results.read_text()), run.load_scores()

default = results["default_score"]
print(f"{10 * per_class} images, {seconds:.0f} s, accuracy {results['accuracy']}, by {default}")
heading("score", "AUROC", "FPR95")
for name in results["scores"]:
    pair = scores["ood/fresh"][name], scores["ood/strangers"][name]
    row(name, *(f"{100 * metric(*pair):.1f}" for metric in (metrics.auroc, metrics.fpr95)))

held, fresh, strangers = (
    scores[key][default] for key in ("calibration", "ood/fresh", "ood/strangers")
)
rng = np.random.default_rng(0)
splits = [np.split(rng.permutation([*held, *fresh]), [len(held)]) for _ in range(1000)]
heading(
    "asked", "fresh ID flagged", "standard error", "mean over 1,000 new splits", "strangers caught"
)
for rate in (r for r in (0.01, 0.05, 0.1) if calibration.images_needed(r) <= len(held)):
    limit = calibration.threshold(np.sort(held), rate)
    again = [np.mean(new > calibration.threshold(np.sort(old), rate)) for old, new in splits]
    figures = np.mean(fresh > limit), np.std(again), np.mean(again), np.mean(strangers > limit)
    row(f"{rate:.0%}", *(f"{x:.1%}" for x in figures))
