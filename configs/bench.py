"""VPC on the real-image benchmark, under the PyTorch peer's network and schedule.

    python -m vpc_jax.main --config=configs/bench.py --config.data.dir=DATA

A few minutes on 2 CPU cores. docs/benchmarks.md describes DATA and gives the results, which are
not comparable with the paper's tables.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.default()
    config.model.name = "resnet9_16"
    config.data.train = "{dir}/cifar10_train.npz"
    config.data.test = "{dir}/cifar10_test.npz"
    config.data.outliers = "{dir}/outliers.npz"
    sets = ("svhn", "textures", "places", "mnist", "cifar100")
    config.data.ood = {name: f"{{dir}}/ood_{name}.npz" for name in sets}
    config.data.calibration_fraction = 0.0
    config.train.epochs = 4
    config.train.learning_rate = 0.1
    return config
