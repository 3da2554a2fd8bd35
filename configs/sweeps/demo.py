"""Three methods and two seeds on the demo's data.

    python -m vpc_jax.main sweep --config=configs/sweeps/demo.py

A few minutes on 2 CPU cores.
"""

from vpc_jax.sweep import Sweep


def get_sweep():
    rows = {
        "VPC": {},
        "OE": {"method.name": "oe"},
        "OE, KNN score": {"method.name": "oe", "eval.score": "knn"},
        "New loss": {"config": "new_loss"},
    }
    return Sweep("The demo", "demo", rows, seeds=[0, 1], extras=["accuracy"], per_set=True)
