"""The settings that the VPC paper's tables share, and its published figures (paper.csv)."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vpc_jax.sweep import Overrides, Sweep

ONE_STAGE = {
    "eval.protocol": "paper",
    "data.ood.places365": "catalogue:places365_test",
    "method.energy_oe.clip_norm": 0.0,
}
TWO_STAGES = {**ONE_STAGE, "train.pretrain_epochs": 200, "train.epochs": 50}
METHODS = {
    "OE": {"method.name": "oe"},
    "Energy-OE": {"method.name": "energy_oe"},
    "DAL": {"method.name": "dal"},
    "PFS": {"method.name": "pfs"},
    "VPC": {"method.name": "vpc"},
}
LOSSES: dict[str, Overrides] = {
    "CE + OE": METHODS["OE"],
    "NC + OC": {"method.vpc.id_loss": "nc", "method.vpc.vebv_weight": 0.0},
    "ENC + OC": {"method.vpc.vebv_weight": 0.0},
    "ENC + OC + VEBV": {},
}
_BACKBONES = {"WRN-40-2": "wrn40_2", "ResNet-18": "resnet18", "DenseNet-121": "densenet121"}
NETWORKS = {
    f"CIFAR-{classes} {label}": {"config": f"cifar{classes}", "model.name": name}
    for classes in (10, 100)
    for label, name in _BACKBONES.items()
}
WRN = {label: keys for label, keys in NETWORKS.items() if "WRN" in label}


def published(number: int) -> dict[tuple[str, str, str, str], float]:
    """Only figures whose setting can be repeated, and whose columns are not in doubt."""
    with Path(__file__).with_suffix(".csv").open() as file:
        return {
            (line["column"], line["row"], line["set"], metric): float(line[metric])
            for line in csv.DictReader(file)
            for metric in ("fpr95", "auroc", "aupr_in", "accuracy")
            if line["table"] == str(number) and line[metric]
        }


def table(
    number: int,
    rows: Mapping[str, Overrides],
    columns: Mapping[str, Overrides],
    common: Overrides = TWO_STAGES,
    config: str = "cifar10",
    **options: Any,
) -> Sweep:
    metrics = ["fpr95", "auroc"] + ([] if options.get("per_set") else ["aupr_in"])
    options = {"metrics": metrics, "published": published(number), **options}
    return Sweep(f"Table {number} of the VPC paper", config, rows, columns, common, **options)
