"""Table 1 of the VPC paper: ImageNet-1k.

    python -m vpc_jax.main sweep --config=configs/sweeps/table1.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    columns = {
        "ResNet-50": {"model.name": "timm/resnet50.tv_in1k"},
        "ViT-B/16": {"model.name": "google/vit-base-patch16-224"},
    }
    note = (
        "The paper's VPC and ViT rows start from other weights, and its energy margins are unknown."
    )
    return paper.table(
        1, paper.METHODS, columns, {}, "imagenet", per_set=True, extras=["accuracy"], note=note
    )
