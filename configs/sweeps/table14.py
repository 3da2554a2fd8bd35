"""Table 14 of the VPC paper: one stage against two.

    python -m vpc_jax.main sweep --config=configs/sweeps/table14.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    columns = {"one stage": paper.ONE_STAGE, "two stages": paper.TWO_STAGES}
    return paper.table(14, paper.METHODS, columns, {}, extras=["accuracy"])
