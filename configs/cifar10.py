"""The VPC paper's one-stage recipe on CIFAR-10, with WRN-40-2.

    python -m vpc_jax.main --config=configs/cifar10.py

It needs an accelerator, and the tfds extra to prepare the data once. It downloads about 2.3 GB.
Published: FPR95 2.01 and AUROC 99.19, as means over the five sets; not yet repeated here. Places365
is its validation split (0.5 GB) where the paper uses the test split; sweeps/table4.py follows it.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.default()
    config.data.train = "tfds:cifar10:train"
    config.data.test = "tfds:cifar10:test"
    config.data.outliers = "catalogue:random_300k"
    config.data.ood = {
        "svhn": "catalogue:svhn_test",
        "lsun_crop": "catalogue:lsun_crop",
        "isun": "catalogue:isun",
        "textures": "catalogue:textures",
        "places365": "catalogue:places365_val",
    }
    config.data.calibration_fraction = 0.0
    return config
