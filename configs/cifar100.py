"""The VPC paper's one-stage recipe on CIFAR-100, with WRN-40-2.

    python -m vpc_jax.main --config=configs/cifar100.py

Hardware and downloads are as for cifar10.py.
Published: FPR95 32.15 and AUROC 93.65, as means over the five sets; not yet repeated here.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.load("cifar10")
    config.data.train = "tfds:cifar100:train"
    config.data.test = "tfds:cifar100:test"
    config.train.epochs = 200
    config.method.dal.beta = 0.005
    config.method.cider.momentum = 0.5
    config.method.cider.weight = 1.0
    config.eval.knn.k = 200
    return config
