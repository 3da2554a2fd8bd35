"""Table 15 of the VPC paper: the baselines with VPC's projector.

    python -m vpc_jax.main sweep --config=configs/sweeps/table15.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    rows = {
        label: keys if label == "VPC" else {**keys, "model.projector": 1024}
        for label, keys in paper.METHODS.items()
    }
    return paper.table(15, rows, paper.NETWORKS, per_set=True)
