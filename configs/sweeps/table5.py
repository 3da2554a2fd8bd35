"""Table 5 of the VPC paper: VPC's scores.

    python -m vpc_jax.main sweep --config=configs/sweeps/table5.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    scores = {
        "MSP": "msp",
        "EDL probability": "edl_probability",
        "Uncertainty": "uncertainty",
        "VPC score": "vpc",
    }
    return paper.table(5, {k: {"eval.score": v} for k, v in scores.items()}, paper.NETWORKS)
