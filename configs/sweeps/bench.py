"""Every method, and VPC's ablations, at one budget on the real-image benchmark.

    python -m vpc_jax.main sweep --config=configs/sweeps/bench.py --config.data.dir=DATA

About 40 minutes on 2 CPU cores (an estimate). It has not been run.
"""

from vpc_jax import paper
from vpc_jax.sweep import Sweep


def get_sweep():
    plain = {"method.name": "ce", "eval.detectors": "auto"}
    rows = {
        **paper.METHODS,
        "OE, L2 score": {"method.name": "oe", "eval.score": "l2"},
        "MixOE": {"method.name": "mixoe"},
        "Hopfield Boosting": {"method.name": "hopfield", "method.hopfield.memory": 10_000},
        **{
            f"CE, {score}": {**plain, "eval.score": score}
            for score in ("msp", "energy", "knn", "mahalanobis", "vim")
        },
        "KNN+": {"method.name": "supcon"},
        "CIDER": {"method.name": "cider"},
        "CSI": {"method.name": "csi"},
        **{f"VPC, {losses}": paper.LOSSES[losses] for losses in ("NC + OC", "ENC + OC")},
        **{f"VPC, V = {size}": {"method.vpc.num_vast": size} for size in (10, 2000)},
        "VPC, block frame": {"method.vpc.frame": "block"},
    }
    budget = {"train.epochs": 2, "train.outlier_batch_size": 64, "eval.detectors": ""}
    title = "ResNet-9/16, 2 epochs, 128 + 64 images a step"
    return Sweep(
        title,
        "bench",
        rows,
        common=budget,
        seeds=[0],
        metrics=["fpr95"],
        extras=["accuracy"],
        per_set=True,
    )
