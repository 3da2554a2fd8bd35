"""Gives each image one role: training, validation, calibration or test."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from vpc_jax.data import downloads
from vpc_jax.data.source import Source
from vpc_jax.data.sources import open_ready
from vpc_jax.errors import require

_SINGLE = ("train", "test", "outliers", "val", "calibration")
_LEAST_CALIBRATION = 19  # What a false-alarm rate of 5% needs.
_MOST_REPEATS = 20
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_CLASSES_SHOWN = 12


@dataclasses.dataclass(frozen=True)
class Roles:
    train: Source
    outliers: Source | None
    val: Source | None  # May choose checkpoints and settings.
    calibration: Source  # Neither trains nor chooses. It `is` the test set where that serves.
    test: Source
    ood: Mapping[str, Source]
    ood_val: Mapping[str, Source]


def _named(names: Mapping[str, str], directory: str) -> dict[str, Source]:
    return {k: open_ready(name, directory).unlabelled() for k, name in names.items() if name}


def open_named(names: Mapping[str, str], directory: str = "") -> dict[str, Source]:
    """Opens OOD sets. An empty source switches its set off."""
    downloads.ensure(names.values(), directory)
    return _named(names, directory)


def source_names(keys: Mapping[str, Any]) -> list[str]:
    """All sources in the keys of `config.data`."""
    return [*(keys[role] for role in _SINGLE), *keys["ood"].values(), *keys["ood_val"].values()]


def assign(keys: Mapping[str, Any]) -> Roles:
    """Opens and checks every source. Takes the keys of `config.data`.

    A held-out role that has no source is split off the training data, the same for every seed.
    Without `test`, the validation data is reported on in its place.
    """
    train, test, outliers, val, calibration = (keys[role] for role in _SINGLE)
    require(train, "Set data.train to a labelled source, as in --config.data.train=FOLDER.")
    require(test or val or keys["val_fraction"], "Set data.test to a labelled source.")
    downloads.ensure(source_names(keys), directory := keys["dir"])
    whole = open_ready(train, directory).labelled()
    classes, labels = whole.class_names or (), whole.known_labels
    require(
        len(classes if labels is None else np.unique(labels)) >= 2,
        f"{whole.name} has one class. Training needs two.",
    )
    require(
        not {name.lower() for name in classes} <= _SPLITS,
        f"{whole.name} holds the splits {' and '.join(classes)}, where classes should be. Point "
        "data.train and data.test at the folders that hold one sub-folder for each class.",
    )
    sets = {"train": whole}
    if test:
        sets["test"] = open_ready(test, directory).labelled(classes)
    if val:
        sets["val"] = open_ready(val, directory).labelled(classes)
    if calibration:
        sets["calibration"] = open_ready(calibration, directory).unlabelled()

    prints = {role: source.unlabelled().fingerprint() for role, source in sets.items()}
    for role, other in (("calibration", "train"), ("calibration", "val"), ("val", "test")):
        require(
            role not in prints or prints[role] != prints.get(other),
            f"data.{role} and data.{other} are the same images. Give data.{role} its own, or "
            f"leave it empty and set data.{role}_fraction.",
        )
    if calibration and prints["calibration"] == prints.get("test"):
        sets["calibration"] = sets["test"]

    spare = np.random.default_rng(0).permutation(len(whole))
    if labels is not None:  # The last image of each class is never held out.
        spare = np.delete(
            spare, len(spare) - 1 - np.unique(labels[spare[::-1]], return_index=True)[1]
        )
    trains = np.ones(len(whole), bool)
    for role in ("calibration", "val"):
        if (fraction := keys[f"{role}_fraction"]) and role not in sets:
            least = min(_LEAST_CALIBRATION, len(spare) // 2) if role == "calibration" else 1
            held, spare = np.split(spare, [max(least, round(fraction * len(whole)))])
            require(len(held), f"{whole.name} has too few images to hold some out. Add more.")
            sets[role], trains[held] = whole.subset(np.sort(held)), False
    reported = sets.get("test") or sets["val"]
    return Roles(
        train=whole.subset(np.flatnonzero(trains)),
        outliers=open_ready(outliers, directory).unlabelled() if outliers else None,
        val=sets.get("val"),
        calibration=sets.get("calibration", reported),
        test=reported,
        ood=_named(keys["ood"], directory),
        ood_val=_named(keys["ood_val"], directory),
    )


def summary(data: Roles) -> str:
    """What a run is about to train on, so that a wrong folder shows at once."""
    names, labels = data.train.class_names or (), data.train.known_labels
    shown, empty = list(names[:_CLASSES_SHOWN]), 0
    if labels is not None:
        counts = np.bincount(labels, minlength=len(names))
        empty = int((counts == 0).sum())
        smallest = np.argsort(counts, kind="stable")[:_CLASSES_SHOWN]
        shown = [f"{names[i]} ({counts[i]:,})" for i in sorted(smallest)]
    more = ", ..." if len(names) > len(shown) else ""
    sizes = {role: getattr(data, role) for role in ("train", "outliers", "calibration", "test")}
    lines = [
        f"{len(names):,} classes: {', '.join(shown)}{more}",
        "Images: " + ", ".join(f"{role} {len(x):,}" for role, x in sizes.items() if x),
    ]
    if empty:
        lines.append(
            f"Classes without an image: {empty:,}. Numbers as labels count the classes from 0; "
            "to use other numbers as names, put a letter in front."
        )
    if (count := len(data.calibration)) < _LEAST_CALIBRATION:
        lines.append(
            f"With {count} calibration images the lowest false-alarm rate is 1/{count + 1}. "
            f"The default of 0.05 needs {_LEAST_CALIBRATION}; add images to reach it."
        )
    return "\n".join(lines)


def balanced(source: Source) -> Source:
    """Repeats the images of small classes, up to 20 times, toward the size of the largest."""
    labels = source.features[1] if source.features else source.known_labels
    require(labels is not None, f"train.balance needs all labels of {source.name} at once.")
    counts = np.bincount(labels)  # type: ignore[arg-type]
    repeats = np.minimum(np.round(counts.max() / counts.clip(1)), _MOST_REPEATS).astype(int)
    return source.subset(np.repeat(np.arange(len(source)), repeats[labels]))
