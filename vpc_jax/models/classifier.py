"""A backbone and a head, built from a description that is saved with the run."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx
from jax import Array, lax

from vpc_jax.errors import require, require_known
from vpc_jax.models import backbones, heads
from vpc_jax.models.layers import Seed


@dataclasses.dataclass(frozen=True)
class Description:
    """All that inference needs besides the weights. `mean` and `std` are of pixels in [0, 1]."""

    backbone: str
    head: Mapping[str, Any]
    class_names: Sequence[str]
    image_size: int = 32
    crop_fraction: float = 1.0
    mean: Sequence[float] = (0.5, 0.5, 0.5)
    std: Sequence[float] = (0.25, 0.25, 0.25)
    dropout: float | None = None
    activation: str = "relu"
    projector: int = 0  # The width of a linear map after the backbone, if any.
    large: bool = False  # The ImageNet layout, which shrinks the image at once.


def backbone_dtype(name: str) -> str:
    """Resolves "auto": bfloat16 on accelerators and on CPUs that multiply it natively."""
    require_known("model.dtype", name, ["auto", "bfloat16", "float32"])
    if name != "auto":
        return name
    native = np._core._multiarray_umath.__cpu_features__.get("AVX512BF16")  # type: ignore
    return "bfloat16" if jax.default_backend() != "cpu" or native else "float32"


class Classifier(nnx.Module):
    def __init__(
        self, description: Description, seed: int = 0, dtype: str = "float32", remat: bool = False
    ) -> None:
        d, rng = description, np.random.default_rng(seed)
        net = backbones.build(d.backbone, d.image_size, d.large, d.activation, d.dropout, rng)
        net.body.remat = remat
        self.backbone = backbones.Projected(net, d.projector, rng) if d.projector else net
        self.head = heads.build(self.backbone.dim, len(d.class_names), rng, **d.head)
        self.mean, self.std, self.dtype = tuple(d.mean), tuple(d.std), dtype

    def features(self, images: Array, seed: Seed = None) -> Array:
        """Pixels in [0, 255]: (n, h, w, 3) → (n, d). Features pass through."""
        if images.ndim == 2:
            return images
        mean, std = (255 * np.asarray(values, np.float32) for values in (self.mean, self.std))
        # Along whole rows, because a last axis of 3 does not vectorise.
        rows, width = lax.collapse(images, 2, 4).astype(jnp.float32), images.shape[2]
        x = ((rows - np.tile(mean, width)) / np.tile(std, width)).astype(self.dtype)
        return self.backbone(lax.optimization_barrier(x).reshape(images.shape), seed)

    def __call__(self, images: Array, seed: Seed = None) -> heads.Outputs:
        return self.head(self.features(images, seed))


def variables(module: nnx.Module) -> dict[str, nnx.Variable]:
    """The module's own parameters and statistics, by dotted path."""
    return {
        ".".join(map(str, path)): node
        for path, node in nnx.iter_graph(module)
        if isinstance(node, nnx.Variable)
    }


def weights_to_bytes(model: nnx.Module) -> bytes:
    arrays = {name: np.ascontiguousarray(v.get_value()) for name, v in variables(model).items()}
    return safetensors.numpy.save(arrays)


def set_weights(model: nnx.Module, weights: Mapping[str, np.ndarray], origin: object) -> None:
    for name, variable in variables(model).items():
        require(
            name in weights and weights[name].shape == variable.shape,
            f"{origin} does not fit this model: it has no '{name}' of shape {variable.shape}.",
        )
        variable.set_value(weights[name].astype(np.float32))
