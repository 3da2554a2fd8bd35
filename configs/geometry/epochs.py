"""Figures 2, 7 and 8 of the logit paper: ResNet-9 across epochs, then both near-OOD mixes.

    python -m vpc_jax.main --config=configs/geometry/epochs.py --config.data.dir=DATA

CIFAR-100 is ID and CIFAR-10 is OOD, from the benchmark's folder. A few minutes on 2 CPU cores.
See docs/geometry.md.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.load("bench")
    config.method.name = "ce"
    config.data.train = "{dir}/cifar100_train.npz"
    config.data.test = "{dir}/cifar100_test.npz"
    config.data.ood = {"cifar10": "{dir}/cifar10_test.npz"}
    config.eval.detectors = ""
    config.eval.track = True
    config.eval.mixes = True
    return config
