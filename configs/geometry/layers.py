"""The logit paper's dropout rates and activations, on a small network.

    python -m vpc_jax.main sweep --config=configs/geometry/layers.py --config.data.dir=DATA

CIFAR-10 is ID, from the benchmark's folder. About five minutes on 2 CPU cores. See
docs/geometry.md.
"""

from vpc_jax.models.shallow import ACTIVATIONS
from vpc_jax.sweep import Sweep


def get_sweep():
    rows = {name: {"model.activation": name} for name in ACTIVATIONS}
    rows |= {f"dropout {rate}": {"model.dropout": rate} for rate in (0.2, 0.4, 0.6)}
    common = {
        "method.name": "ce",
        "model.name": "resnet8_16",
        "train.epochs": 1,
        "data.ood": {name: f"{{dir}}/ood_{name}.npz" for name in ("svhn", "cifar100")},
        "eval.detectors": "",
        "eval.bootstrap": 0,
        "eval.analyze": True,
    }
    extras = ["accuracy", "id_in", "id_out", "ood", "overlap"]
    return Sweep("Logit modes", "bench", rows, common=common, seeds=[0], metrics=[], extras=extras)
