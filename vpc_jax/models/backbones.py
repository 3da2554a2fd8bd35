"""Backbones by name. Each maps (images, seed) to (n, dim) float32 features."""

import re
from typing import Any

from flax import nnx
from jax import Array

from vpc_jax.errors import UserError, require
from vpc_jax.models import densenet, mobilenet, resnet, shallow, vit, wide_resnet
from vpc_jax.models.layers import Linear, Rng, Seed

NAMES = (
    *("wrnDEPTH_WIDTH (as wrn40_2)", "resnet9_WIDTH (as resnet9_16)", "resnet8_WIDTH"),
    *resnet.LAYOUTS,
    *densenet.LAYOUTS,
    *("vit_SIZEPATCH (as vit_b16)", "mobilenetv2_100", "mlp", "mlp_bn"),
)


class Projected(nnx.Module):
    """A backbone followed by a linear map, whose output counts as the feature."""

    def __init__(self, inner: Any, dim: int, rng: Rng) -> None:
        self.inner, self.projector, self.dim = inner, Linear(inner.dim, dim, rng), dim

    def __call__(self, x: Array, seed: Seed) -> Array:
        return self.projector(self.inner(x, seed))


class Absent(nnx.Module):
    """Stands in for a frozen backbone while a head trains on its features."""

    def __init__(self, dim: int) -> None:
        self.dim = dim


def build(
    name: str, image_size: int, large: bool, activation: str, dropout: float | None, rng: Rng
) -> Any:
    """`large` chooses the ImageNet layout. A `dropout` of None is the network's published one."""
    if name in ("mlp", "mlp_bn"):
        return shallow.Mlp(3 * image_size**2, name == "mlp_bn", activation, dropout or 0, rng)
    require(image_size >= 8, f"model.image_size must be 8 or more, not {image_size}.")
    if match := re.fullmatch(r"resnet([89])_([1-9]\d*)", name):
        return shallow.ShallowResNet(int(match[1]), int(match[2]), activation, dropout or 0, rng)
    require(activation == "relu", "Only resnet8, resnet9 and the MLPs take a model.activation.")
    if match := re.fullmatch(r"wrn(\d+)_([1-9]\d*)", name):
        rate = 0.3 if dropout is None else dropout
        return wide_resnet.WideResNet(int(match[1]), int(match[2]), rate, rng)
    require(not dropout, "Only wrn, resnet8, resnet9 and the MLPs take a model.dropout.")
    if name in resnet.LAYOUTS:
        return resnet.ResNet(resnet.LAYOUTS[name], large, rng)
    if name in densenet.LAYOUTS:
        return densenet.DenseNet(*densenet.LAYOUTS[name], large, rng)
    if match := re.fullmatch(r"vit_([sbl])([1-9]\d*)", name):
        return vit.VisionTransformer(match[1], int(match[2]), image_size, rng)
    if name == "mobilenetv2_100":
        return mobilenet.MobileNet(large, rng)
    raise UserError(
        f"Unknown model.name '{name}'. Use a pretrained model's Hugging Face name or folder, or "
        f"one of: {', '.join(NAMES)}."
    )
