"""Figure 1 of the logit paper: an MLP on two Gaussian classes in the plane, with OOD between them.

    python -m vpc_jax.main --config=configs/geometry/toy.py

Some seconds on a CPU. For Figure 3, add --config.model.name=mlp_bn. See docs/geometry.md.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.default()
    config.method.name = "ce"
    config.model.name = "mlp"
    config.model.image_size = 1
    config.model.mean = (0.5, 0.5, 0.5)
    config.model.std = (0.1, 0.1, 0.1)  # Gives back the coordinates of each point.
    config.model.dtype = "float32"
    config.data.train = "demo:toy_train"
    config.data.test = "demo:toy_test"
    config.data.ood = {"between": "demo:toy_ood"}
    config.augment.shift = 0
    config.train.epochs = 20
    config.eval.detectors = ""
    config.eval.track = True
    return config
