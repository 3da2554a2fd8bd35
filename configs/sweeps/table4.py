"""Table 4 of the VPC paper: one-stage training.

    python -m vpc_jax.main sweep --config=configs/sweeps/table4.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    return paper.table(4, paper.METHODS, paper.NETWORKS, paper.ONE_STAGE)
