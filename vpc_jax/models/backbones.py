"""Backbones by name. Each maps (images, seed) to (n, dim) float32 features."""

import re
from typing import Any

from vpc_jax.errors import UserError, require
from vpc_jax.models import densenet, resnet, resnet9, wide_resnet
from vpc_jax.models.layers import Rng

NAMES = (
    "wrnDEPTH_WIDTH (as wrn40_2), resnet9_WIDTH (as resnet9_16), resnet8_WIDTH, "
    "resnet18, resnet34, resnet50, densenet121"
)
_LARGEST_SMALL_IMAGE = 64


def build(name: str, image_size: int, dropout: float, rng: Rng) -> Any:
    require(image_size >= 8, f"model.image_size must be 8 or more, not {image_size}.")
    if match := re.fullmatch(r"wrn(\d+)_([1-9]\d*)", name):
        return wide_resnet.WideResNet(int(match[1]), int(match[2]), dropout, rng)
    if match := re.fullmatch(r"resnet([89])_([1-9]\d*)", name):
        return resnet9.ShallowResNet(int(match[1]), int(match[2]), rng)
    if (match := re.fullmatch(r"resnet(\d+)", name)) and int(match[1]) in resnet.BLOCKS_PER_STAGE:
        return resnet.ResNet(int(match[1]), image_size > _LARGEST_SMALL_IMAGE, rng)
    if name == "densenet121":
        return densenet.DenseNet(rng)
    raise UserError(f"Unknown model.name '{name}'. Choose from: {NAMES}.")
