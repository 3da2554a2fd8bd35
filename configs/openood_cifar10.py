"""VPC on OpenOOD v1.5's CIFAR-10 lists, with its near and far groups.

    python -m vpc_jax.main --config=configs/openood_cifar10.py --config.data.dir=OPENOOD/data

It needs an accelerator, and OpenOOD's data folder. It has not been run on that data.
"""

from vpc_jax import config as configs


def get_config():
    def listed(name):
        return f"{{dir}}/benchmark_imglist/cifar10/{name}.txt"

    config = configs.default()
    config.model.name = "resnet18"
    config.data.train = listed("train_cifar10")
    config.data.val = listed("val_cifar10")
    config.data.test = listed("test_cifar10")
    config.data.outliers = listed("train_tin597")
    sets = ("cifar100", "tin", "mnist", "svhn", "texture", "places365")
    config.data.ood = {name: listed(f"test_{name}") for name in sets}
    config.data.ood_val = {"tin": listed("val_tin")}
    config.data.calibration_fraction = 0.0
    config.eval.protocol = "openood"
    config.eval.search = True
    return config
