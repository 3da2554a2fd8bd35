"""Table 12 of the VPC paper: the divergent and the convergent VEBV loss.

    python -m vpc_jax.main sweep --config=configs/sweeps/table12.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    rows = {kind: {"method.vpc.vebv_loss": kind} for kind in ("convergent", "divergent")}
    return paper.table(12, rows, paper.WRN, per_set=True)
