"""Figures 4 to 6 of the logit paper: ResNets, DenseNets and ViTs, with CIFAR-10 or SVHN as ID.

    python -m vpc_jax.main sweep --config=configs/geometry/families.py

It needs accelerators, and has not been run. ViTs see the images at 224 pixels.
"""

from vpc_jax.sweep import Sweep


def get_sweep():
    names = [f"resnet{depth}" for depth in (18, 34, 50, 101, 152)]
    names += [f"densenet{depth}" for depth in (121, 161, 169, 201)]
    rows = {name: {"model.name": name} for name in names}
    for name in ("vit_b16", "vit_b32", "vit_l16", "vit_l32"):
        rows[name] = {"model.name": name, "model.image_size": 224, "augment.shift": 28}
    sets = ("svhn", "cifar10", "cifar100", "tiny_imagenet", "isun", "lsun_crop")
    columns = {
        name: {
            "data.train": f"tfds:{builder}:train",
            "data.test": f"tfds:{builder}:test",
            "data.ood": {other: f"catalogue:{other}" for other in sets if other != name},
        }
        for name, builder in (("cifar10", "cifar10"), ("svhn", "svhn_cropped"))
    }
    common = {
        "method.name": "ce",
        "train.epochs": 200,
        "train.batch_size": 256,
        "train.learning_rate": 1e-3,
        "eval.analyze": True,
    }
    extras = ["accuracy", "id_in", "id_out", "ood", "overlap"]
    return Sweep("Logit modes", "cifar10", rows, columns, common, [0], [], extras)
