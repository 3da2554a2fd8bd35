"""Figure 9 of the logit paper: pretrained ImageNet classifiers, with Places and Textures as OOD.

    python -m vpc_jax.main sweep --config=configs/geometry/imagenet.py

It needs an accelerator and ImageNet, and has not been run. The weights stay as published.
"""

from vpc_jax.sweep import Sweep


def get_sweep():
    timm = (
        "resnet18.tv_in1k",
        "resnet50.tv_in1k",
        "densenet121.tv_in1k",
        "resnext50_32x4d.tv_in1k",
        "wide_resnet50_2.tv_in1k",
        "mobilenetv2_100.ra_in1k",
    )
    names = [*(f"timm/{name}" for name in timm), "google/vit-base-patch16-224"]
    common = {
        "data.ood": {name: f"catalogue:{name}" for name in ("places", "textures")},
        "eval.detectors": "",
        "eval.analyze": True,
    }
    rows = {name: {"model.name": name} for name in names}
    extras = ["accuracy", "id_in", "id_out", "ood", "overlap"]
    return Sweep(
        "Logit modes", "pretrained", rows, common=common, seeds=[0], metrics=[], extras=extras
    )
