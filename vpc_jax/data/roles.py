"""Gives each image one role: training, validation, calibration or test."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from vpc_jax.data.source import Source
from vpc_jax.data.sources import open_source
from vpc_jax.errors import require


@dataclasses.dataclass(frozen=True)
class Roles:
    train: Source
    outliers: Source | None
    val: Source | None  # May choose checkpoints and settings.
    calibration: Source  # Neither trains nor chooses. It `is` the test set where that serves.
    test: Source
    ood: Mapping[str, Source]
    ood_val: Mapping[str, Source]


def open_named(names: Mapping[str, str], directory: str = "") -> dict[str, Source]:
    """Opens OOD sets. An empty source switches its set off."""
    return {k: open_source(name, directory).unlabelled() for k, name in names.items() if name}


def assign(
    *,
    dir: str,
    train: str,
    test: str,
    outliers: str,
    val: str,
    calibration: str,
    val_fraction: float,
    calibration_fraction: float,
    ood: Mapping[str, str],
    ood_val: Mapping[str, str],
) -> Roles:
    """Opens and checks every source. Takes the keys of `config.data`.

    A held-out role that has no source is split off the training data, the same for every seed.
    """
    require(train and test, "Set data.train and data.test to labelled sources.")
    whole = open_source(train, dir).labelled()
    classes = whole.class_names or ()
    require(len(np.unique(whole.labels)) >= 2, f"{whole.name} has one class. Training needs two.")
    sets = {"train": whole, "test": open_source(test, dir).labelled(classes)}
    if val:
        sets["val"] = open_source(val, dir).labelled(classes)
    if calibration:
        sets["calibration"] = open_source(calibration, dir).unlabelled()

    prints = {role: source.unlabelled().fingerprint() for role, source in sets.items()}
    for role, other in (("calibration", "train"), ("calibration", "val"), ("val", "test")):
        require(
            role not in prints or prints[role] != prints.get(other),
            f"data.{role} and data.{other} are the same images. Give data.{role} its own, or "
            f"leave it empty and set data.{role}_fraction.",
        )
    if prints.get("calibration") == prints["test"]:
        sets["calibration"] = sets["test"]

    remaining = np.random.default_rng(0).permutation(len(whole))
    for role, fraction in (("calibration", calibration_fraction), ("val", val_fraction)):
        if fraction and role not in sets:
            held, remaining = np.split(remaining, [max(1, round(fraction * len(whole)))])
            sets[role] = whole.subset(np.sort(held))
    require(len(remaining), f"{whole.name} has no images left to train on after the split.")
    return Roles(
        train=whole.subset(np.sort(remaining)),
        outliers=open_source(outliers, dir).unlabelled() if outliers else None,
        val=sets.get("val"),
        calibration=sets.get("calibration", sets["test"]),
        test=sets["test"],
        ood=open_named(ood, dir),
        ood_val=open_named(ood_val, dir),
    )
