"""The recipe of bench_fast.py, wider and longer, on the data of cifar10.py.

    python -m vpc_jax.main --config=configs/cifar10_fast.py

For one GPU. It takes about a tenth of the arithmetic of cifar10.py (an estimate). Its width and
length are untuned, and it has not been run to the end.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.load("bench_fast")
    config.data = configs.load("cifar10").data
    config.data.calibration_fraction = 0.02
    config.model.name = "resnet9_48"
    config.train.epochs = 40
    return config
