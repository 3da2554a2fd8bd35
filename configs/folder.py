"""A detector for your own images: one sub-folder for each class.

    python -m vpc_jax.main --config=configs/folder.py --config.data.train=FOLDER

1,000 images take under three minutes on 2 CPU cores. It downloads a pretrained backbone once, keeps
it frozen, and trains a head. docs/deploying.md gives the evidence behind the defaults.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.default()
    config.model.name = "google/vit-base-patch16-224"
    config.model.image_size = 160
    config.model.frozen = True
    config.method.vpc.frame = "block"
    config.data.calibration_fraction = 0.2
    config.data.val_fraction = 0.1
    config.train.make_outliers = True
    config.train.balance = True
    config.train.steps = 500
    config.train.outlier_batch_size = 64
    config.train.optimizer = "adamw"
    config.train.learning_rate = 1e-3
    config.eval.score = "mahalanobis"
    config.eval.mahalanobis.shrinkage = 0.3
    config.eval.relative_mahalanobis.shrinkage = 0.3
    return config
