"""Trains ResNet-50 from scratch against the prototypes, as the VPC paper does before fine-tuning.

    python -m vpc_jax.main --config=configs/imagenet_pretrain.py --workdir=runs/pretrained
    python -m vpc_jax.main --config=configs/imagenet.py --config.model.name=resnet50 \\
        --config.model.init=runs/pretrained

For 8 accelerators or more. The paper's starting accuracy is about 76; this has not been run.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.load("imagenet")
    config.method.name = "ebv"
    config.model.name = "resnet50"
    config.augment.min_area = 0.08
    config.augment.flip = True
    config.train.epochs = 105
    config.train.warmup = 5 / 105
    config.train.batch_size = 1024
    config.train.learning_rate = 0.5
    config.train.weight_decay = 2e-5
    config.eval.detectors = ""
    return config
