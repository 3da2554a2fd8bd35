"""Weights of timm and transformers classifiers, by Hugging Face name or from a folder."""

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from vpc_jax.errors import UserError, require
from vpc_jax.models import densenet, mobilenet, resnet, vit
from vpc_jax.models.layers import Conv, ConvNorm, Linear, Norm

_FILES = ["config.json", "preprocessor_config.json", "model.safetensors"]
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLASSIFIERS = ("fc", "classifier", "classifier.1")
Layers = Iterator[tuple[str, Any]]  # The checkpoint's name for each of our layers.


def is_checkpoint(model_name: str) -> bool:
    return "/" in model_name or os.path.isfile(os.path.join(model_name, "model.safetensors"))


def _folder(name: str) -> Path:
    if (path := Path(name).expanduser()).is_dir():
        return path
    require(name.count("/") == 1 and name[0] not in "/.~", f"The folder {name} does not exist.")
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # Its errors come from several HTTP libraries.
        raise UserError(
            f"Cannot fetch {name} from Hugging Face ({type(error).__name__}). Check the name and "
            "the connection, or name a folder with config.json and model.safetensors. "
            "--config=demo needs no download."
        ) from error


def _architecture(config: dict[str, Any]) -> str | None:
    """Our name for the network, or None if we have no equal of it."""
    if config.get("model_type") == "vit":
        keys = ("hidden_size", "num_hidden_layers", "num_attention_heads", "hidden_act")
        for size, (width, depth) in vit.SIZES.items():
            if [config.get(key) for key in keys] == [width, depth, width // vit.HEAD_WIDTH, "gelu"]:
                return f"vit_{size}{config['patch_size']}"
    if config.get("model_type") == "resnet" and not config.get("downsample_in_bottleneck"):
        layout = resnet.Layout(tuple(config["depths"]), config["layer_type"] == "bottleneck")
        return next((name for name, known in resnet.LAYOUTS.items() if known == layout), None)
    name = config.get("architecture")
    return name if name in (*resnet.LAYOUTS, *densenet.LAYOUTS, "mobilenetv2_100") else None


def _by_stage(blocks: Sequence[Any], counts: Sequence[int]) -> Iterator[tuple[int, int, Any]]:
    places = ((stage, index) for stage, count in enumerate(counts) for index in range(count))
    return ((*place, block) for place, block in zip(places, blocks, strict=True))


def _pair(conv: str, norm: str, unit: ConvNorm) -> Layers:
    yield from ((conv, unit.conv), (norm, unit.norm))


def _resnet(net: Any, name: str, timm: bool) -> Layers:
    def pair(conv: str, norm: str, other: str, unit: ConvNorm) -> Layers:
        names = (conv, norm) if timm else (f"{other}.convolution", f"{other}.normalization")
        return _pair(*names, unit)

    yield from pair("conv1", "bn1", "resnet.embedder.embedder", net.stem)
    for stage, index, block in _by_stage(net.body.blocks, resnet.LAYOUTS[name].blocks):
        a, b = f"layer{stage + 1}.{index}", f"resnet.encoder.stages.{stage}.layers.{index}"
        for i, unit in enumerate(block.units):
            yield from pair(f"{a}.conv{i + 1}", f"{a}.bn{i + 1}", f"{b}.layer.{i}", unit)
        if block.shortcut:
            yield from pair(
                f"{a}.downsample.0", f"{a}.downsample.1", f"{b}.shortcut", block.shortcut
            )


def _densenet(net: Any) -> Layers:
    yield from _pair("features.conv0", "features.norm0", net.stem)
    stage, index = 1, itertools.count(1)
    for block in net.body.blocks:
        if isinstance(block, densenet.Transition):
            prefix, stage, index = f"transition{stage}", stage + 1, itertools.count(1)
        else:
            prefix = f"denseblock{stage}.denselayer{next(index)}"
        for part, layer in vars(block).items():
            if isinstance(layer, Conv | Norm):
                yield f"features.{prefix}.{part}", layer
    yield "features.norm5", net.norm


def _mobilenet(net: Any) -> Layers:
    yield from _pair("conv_stem", "bn1", net.stem)
    for stage, index, block in _by_stage(net.body.blocks, [s[1] for s in mobilenet.STAGES]):
        convs = ("conv_pw", "conv_dw", "conv_pwl") if stage else ("conv_dw", "conv_pw")
        for i, (conv, unit) in enumerate(zip(convs, [*block.units, block.narrow], strict=True)):
            prefix = f"blocks.{stage}.{index}"
            yield from _pair(f"{prefix}.{conv}", f"{prefix}.bn{i + 1}", unit)
    yield from _pair("conv_head", "bn2", net.last)


def _vit(net: Any) -> Layers:
    yield "vit.embeddings.patch_embeddings.projection", net.embedding
    yield "vit.layernorm", net.norm
    parts = {
        **{part: f"attention.attention.{part}" for part in ("query", "key", "value")},
        "out": "attention.output.dense",
        "norm1": "layernorm_before",
        "norm2": "layernorm_after",
        "up": "intermediate.dense",
        "down": "output.dense",
    }
    for index, block in enumerate(net.body.blocks):
        for ours, theirs in parts.items():
            yield f"vit.encoder.layer.{index}.{theirs}", getattr(block, ours)


def _regridded(positions: np.ndarray, tokens: int) -> np.ndarray:
    """Position embeddings for another image size."""
    old, new = math.isqrt(positions.shape[1] - 1), math.isqrt(tokens - 1)
    grid = positions[0, 1:].reshape(old, old, -1)
    grid = np.asarray(jax.image.resize(grid, (new, new, grid.shape[-1]), "cubic"))
    return np.concatenate([positions[:, :1], grid.reshape(1, new * new, -1)], axis=1)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    name: str
    backbone: str
    mean: Sequence[float]
    std: Sequence[float]
    tensors: dict[str, np.ndarray]

    def _tensor(self, key: str) -> np.ndarray:
        require(key in self.tensors, f"{self.name} is not a {self.backbone}: it has no '{key}'.")
        return self.tensors[key]

    def _copy(self, prefix: str, layer: Any) -> None:
        names = {"kernel": "weight", "scale": "weight", "bias": "bias"}
        names |= {"mean": "running_mean", "variance": "running_var"}
        for ours in names.keys() & vars(layer).keys():
            value, variable = self._tensor(f"{prefix}.{names[ours]}"), getattr(layer, ours)
            value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
            if isinstance(layer, Linear) and ours == "kernel":
                value = value.reshape(-1, value.shape[-1])
            require(value.shape == variable.shape, f"'{prefix}' of {self.name} has another shape.")
            variable.set_value(np.ascontiguousarray(value))

    def fill(self, net: Any) -> None:
        """Copies the weights into a backbone of the ImageNet layout."""
        if isinstance(net, vit.VisionTransformer):
            positions = self._tensor("vit.embeddings.position_embeddings")
            net.positions.set_value(_regridded(positions, net.positions.shape[1]))
            net.class_token.set_value(self._tensor("vit.embeddings.cls_token"))
            layers = _vit(net)
        elif isinstance(net, resnet.ResNet):
            layers = _resnet(net, self.backbone, timm="conv1.weight" in self.tensors)
        else:
            layers = _densenet(net) if isinstance(net, densenet.DenseNet) else _mobilenet(net)
        for prefix, layer in layers:
            self._copy(prefix, layer)

    def classifier(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The last layer's (d, K) weights and (K,) bias."""
        found = (name for name in _CLASSIFIERS if f"{name}.weight" in self.tensors)
        name = next(found, None)
        return (self.tensors[f"{name}.weight"].T, self._tensor(f"{name}.bias")) if name else None


def load(name: str) -> Checkpoint:
    folder = _folder(name)
    try:
        config = json.loads((folder / "config.json").read_bytes())
        backbone = _architecture(config)
        if backbone is None:
            raise UserError(
                f"{name} is a kind of network that cannot be loaded. Use a ResNet, ResNeXt, wide "
                "ResNet, DenseNet or MobileNetV2 of timm, or a ResNet or ViT of transformers."
            )
        pixels = config.get("pretrained_cfg", {})
        if (extra := folder / "preprocessor_config.json").exists():
            pixels = {
                k.removeprefix("image_"): v for k, v in json.loads(extra.read_bytes()).items()
            }
        tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    except (OSError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise UserError(f"{name} needs config.json and model.safetensors: {error}.") from error
    mean, std = ((0.5,) * 3,) * 2 if backbone.startswith("vit") else _IMAGENET
    tensors = {key: np.asarray(value, np.float32) for key, value in tensors.items()}
    return Checkpoint(name, backbone, pixels.get("mean", mean), pixels.get("std", std), tensors)
