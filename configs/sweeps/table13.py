"""Table 13 of the VPC paper: hard OOD sets.

    python -m vpc_jax.main sweep --config=configs/sweeps/table13.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    names = ("lsun_fix", "imagenet_resize", "cifar100", "tiny_imagenet")
    common = {**paper.TWO_STAGES, "data.ood": {name: f"catalogue:{name}" for name in names}}
    columns = {label: keys for label, keys in paper.NETWORKS.items() if "CIFAR-10 " in label}
    return paper.table(13, paper.METHODS, columns, common, per_set=True)
