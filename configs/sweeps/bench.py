"""Every method, and VPC's ablations, at one budget on the real-image benchmark.

    python -m vpc_jax.main sweep --config=configs/sweeps/bench.py --config.data.dir=DATA

About 50 minutes a seed on 2 CPU cores (an estimate). docs/sweeps.md has the table.
"""

from vpc_jax import paper
from vpc_jax.sweep import Sweep


def get_sweep():
    plain = {"method.name": "ce", "eval.detectors": "auto"}
    hopfield = {"method.name": "hopfield", "method.hopfield.memory": 10_000}
    fine_tuning = {"train.pretrain_epochs": 1, "train.epochs": 1, "train.learning_rate": 0.02}
    rows = {
        **paper.METHODS,
        "OE, L2 score": {"method.name": "oe", "eval.score": "l2"},
        "MixOE": {"method.name": "mixoe"},
        "DAL, step 0.1": {"method.name": "dal", "method.dal.step_size": 0.1},
        # These three were published as fine-tuning.
        **{
            f"{label}, 1 + 1 epochs": {"method.name": name, **fine_tuning}
            for label, name in (("Energy-OE", "energy_oe"), ("DAL", "dal"), ("MixOE", "mixoe"))
        },
        "Hopfield Boosting": hopfield,
        "Hopfield Boosting, weight 50": {**hopfield, "method.hopfield.weight": 50.0},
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
        seeds=[0, 1],
        metrics=["fpr95"],
        extras=["accuracy"],
        per_set=True,
    )
