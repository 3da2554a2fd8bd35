"""Table 10 of the VPC paper: the norm and weights of VPC's score.

    python -m vpc_jax.main sweep --config=configs/sweeps/table10.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    rows = {
        f"L{norm} alpha {alpha} beta {beta}": {
            "eval.norm": norm,
            "eval.alpha": alpha,
            "eval.beta": beta,
        }
        for norm in (1, 2)
        for alpha, beta in ((-1, 0), (0, 100), (-1, 1), (-1, 10), (-1, 100))
    }
    return paper.table(10, rows, paper.NETWORKS)
