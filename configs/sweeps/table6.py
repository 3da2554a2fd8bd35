"""Table 6 of the VPC paper: the number of vast vectors.

    python -m vpc_jax.main sweep --config=configs/sweeps/table6.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    sizes = {"V = K": 10, "V = 500": 500, "V = 1000": 1000, "V = 2000": 2000}
    rows = {label: {"method.vpc.num_vast": size} for label, size in sizes.items()}
    hundred = {("CIFAR-100 WRN-40-2", "V = K"): {"method.vpc.num_vast": 100}}
    return paper.table(6, rows, paper.WRN, exceptions=hundred)
