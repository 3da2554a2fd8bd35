"""Table 2 of the VPC paper: post-hoc, contrastive and outlier-trained methods.

    python -m vpc_jax.main sweep --config=configs/sweeps/table2.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    once = {"train.pretrain_epochs": 0, "train.learning_rate": 0.1}
    plain = {**once, "method.name": "ce", "train.epochs": 200}
    scores = {"MSP": "msp", "Energy": "energy", "Mahalanobis": "mahalanobis", "KNN": "knn"}
    # The epochs include the probe's.
    contrastive = {
        **once,
        "augment.shift": 0,
        "train.epochs": 550,
        "train.batch_size": 512,
        "train.learning_rate": 0.5,
        "train.weight_decay": 1e-4,
        "train.warmup": 0.02,
    }
    csi = {
        "train.epochs": 800,
        "train.batch_size": 128,
        "train.optimizer": "lars",
        "train.learning_rate": 1.0,
        "train.weight_decay": 1e-6,
        "train.warmup": 1 / 70,
    }
    rows = {
        **{label: {**plain, "eval.score": score} for label, score in scores.items()},
        "CSI": {**contrastive, **csi, "method.name": "csi"},
        "CIDER": {**contrastive, "method.name": "cider", "eval.knn.k": 100},
        "KNN+": {**contrastive, "method.name": "supcon"},
        **paper.METHODS,
    }
    return paper.table(
        2,
        rows,
        paper.WRN,
        per_set=True,
        exceptions={("CIFAR-100 WRN-40-2", "CIDER"): {"eval.knn.k": 300}},
        note="The paper's rows without outliers come from another protocol.",
    )
