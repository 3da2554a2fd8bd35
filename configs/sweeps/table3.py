"""Table 3 of the VPC paper: two-stage training.

    python -m vpc_jax.main sweep --config=configs/sweeps/table3.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    return paper.table(3, paper.METHODS, paper.NETWORKS)
