"""The VPC paper's ImageNet-1k recipe: five epochs from a pretrained ResNet-50.

    python -m vpc_jax.main --config=configs/imagenet.py

It needs an accelerator, and ImageNet-1k and -21k-P fetched by hand; it says where to put them.
For ViT-B/16, add --config.model.name=google/vit-base-patch16-224.
Published, from other starting weights: FPR95 56.50 and AUROC 84.70. Not yet repeated here.
"""

from vpc_jax import config as configs


def get_config():
    config = configs.default()
    config.model.name = "timm/resnet50.a1_in1k"
    config.model.image_size = 224
    config.model.crop_fraction = 224 / 256
    config.model.mean = (0.485, 0.456, 0.406)
    config.model.std = (0.229, 0.224, 0.225)
    config.data.train = "tfds:imagenet2012:train"
    config.data.test = "tfds:imagenet2012:validation"
    config.data.outliers = "catalogue:imagenet21k_p"
    sets = ("inaturalist", "textures", "sun", "places")
    config.data.ood = {name: f"catalogue:{name}" for name in sets}
    config.data.calibration_fraction = 0.0
    config.augment.shift = 0  # The recipe trains on the test view.
    config.augment.flip = False
    config.train.epochs = 5
    config.train.batch_size = 64
    config.train.outlier_batch_size = 64
    config.train.learning_rate = 1e-4
    config.method.pfs.start = 0.0
    config.method.pfs.kappa = 1 / 1000
    return config
