"""Table 11 of the VPC paper: the L2 score for OE and PFS.

    python -m vpc_jax.main sweep --config=configs/sweeps/table11.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    rows = {
        f"{method} {score}": {**paper.METHODS[method], "eval.score": score.lower()}
        for score in ("MSP", "L2")
        for method in ("OE", "PFS")
    }
    return paper.table(11, rows, paper.WRN, per_set=True)
