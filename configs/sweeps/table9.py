"""Table 9 of the VPC paper: where ID and OOD features lie.

    python -m vpc_jax.main sweep --config=configs/sweeps/table9.py --workdir=runs/paper

It needs accelerators, and has not been run. Tables in one workdir share their training runs.
"""

from vpc_jax import paper


def get_sweep():
    rows = {label: paper.METHODS[label] for label in ("OE", "PFS", "VPC")}
    names = [
        f"{statistic}_{side}"
        for statistic in ("distance", "cosine", "l2_ebv", "l2_vebv")
        for side in ("id", "ood")
    ]
    published = {
        "OE": (0.62, 1.08, 0.80, 0.40, 0.87, 0.55),
        "PFS": (0.67, 1.38, 0.75, 0.05, 0.87, 0.06),
        "VPC": (0.70, 1.39, 0.73, 0.03, 0.77, 0.04, 0.63, 1.03),
    }
    figures = {
        ("", row, "", name): value
        for row, values in published.items()
        for name, value in zip(names, values, strict=False)
    }
    note = "The published 1.03 is above an exact frame's maximum of 1.0005."
    return paper.table(9, rows, {"": {}}, metrics=[], extras=names, published=figures, note=note)
