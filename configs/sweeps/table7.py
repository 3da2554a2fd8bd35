"""Table 7 of the VPC paper: the terms of the loss.

    python -m vpc_jax.main sweep --config=configs/sweeps/table7.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    return paper.table(7, paper.LOSSES, paper.WRN)
