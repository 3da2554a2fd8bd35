"""VPC on handwritten digits that ship with scikit-learn. Nothing is downloaded.

    python -m vpc_jax.main --config=configs/demo.py

Under a minute on 2 CPU cores; expect accuracy above 95 and AUROC above 85 on both OOD sets.
Digits 0 to 5 are ID. Digits 6 to 9 are never seen in training. Patches from the left of two photos
are the training outliers, and patches from their right are far OOD.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.default()
    config.method.vpc.frame = "block"
    config.model.name = "resnet8_16"
    config.model.image_size = 16
    config.data.train = "demo:train"
    config.data.test = "demo:test"
    config.data.outliers = "demo:outliers"
    config.data.ood = {"unseen_digits": "demo:unseen", "photos": "demo:photos"}
    config.data.calibration_fraction = 0.15
    config.augment.shift = 1
    config.augment.flip = False  # A mirrored digit is another shape.
    config.train.epochs = 40
    config.train.batch_size = 64
    config.train.outlier_batch_size = 32
    config.train.log_every = 20
    return config
