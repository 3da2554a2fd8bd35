"""Table 16 of the VPC paper: two-stage training, set by set.

    python -m vpc_jax.main sweep --config=configs/sweeps/table16.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    return paper.table(16, paper.METHODS, paper.NETWORKS, per_set=True)
