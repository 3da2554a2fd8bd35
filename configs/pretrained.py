"""Every post-hoc detector on a pretrained ImageNet classifier, whose weights stay as published.

    python -m vpc_jax.main --config=configs/pretrained.py [--config.model.name=NAME]

It needs an accelerator and ImageNet, and has not been run on it.
"""

import optax

from vpc_jax import config as configs
from vpc_jax.methods import Method, Stage, ce


def get_config():
    config = configs.load("imagenet")
    idle = Stage(
        ce.loss, outliers=False, optimizer=lambda _: optax.set_to_zero(), frozen_backbone=True
    )
    config.method.custom.unchanged = Method(stages=(idle,))
    config.method.name = "unchanged"
    config.train.steps = 1
    return config
