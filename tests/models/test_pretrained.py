"""Made-up checkpoints, against forward passes written from their tensors' names alone.

benchmarks/pretrained.py compares real ones with PyTorch.
"""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from scipy.special import erf, softmax

from vpc_jax import UserError, losses, main
from vpc_jax.models import classifier, heads, pretrained, warm_start

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(2, 32, 32, 3), dtype=np.uint8)


class Tensors(dict):
    """Draws each tensor when the reference first asks for it."""

    def __call__(self, name, *shape, centre=0.0):
        spread = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
        return self.setdefault(name, np.float32(RNG.normal(centre, spread, shape)))

    def linear(self, name, x, outputs):
        return x @ self(f"{name}.weight", outputs, x.shape[-1]).T + self(f"{name}.bias", outputs)

    def scaled(self, name, x):
        return x * self(f"{name}.weight", x.shape[-1], centre=1) + self(f"{name}.bias", x.shape[-1])


def resnet18(t, x):
    def unit(conv, norm, x, outputs, size, stride):
        kernel, padding = (
            t(f"{conv}.weight", outputs, x.shape[-1], size, size),
            [(size // 2,) * 2] * 2,
        )
        y = jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, padding, None, None, ("NHWC", "OIHW", "NHWC")
        )
        spread = np.sqrt(t(f"{norm}.running_var", outputs, centre=1) + 1e-5)
        return t.scaled(norm, (np.asarray(y) - t(f"{norm}.running_mean", outputs)) / spread)

    x = np.pad(unit("conv1", "bn1", x, 64, 7, 2).clip(0), [(0, 0), (1, 1), (1, 1), (0, 0)])
    x = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2].max((4, 5))
    for stage, index in np.ndindex(4, 2):
        p, width, stride = f"layer{stage + 1}.{index}", 64 << stage, 1 + (stage > index == 0)
        y = unit(f"{p}.conv1", f"{p}.bn1", x, width, 3, stride).clip(0)
        if stride == 2:
            x = unit(f"{p}.downsample.0", f"{p}.downsample.1", x, width, 1, 2)
        x = (x + unit(f"{p}.conv2", f"{p}.bn2", y, width, 3, 1)).clip(0)
    return t.linear("fc", x.mean((1, 2)), 3)


def vit(t, x):
    def norm(name, x):
        return t.scaled(name, (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True))

    p = "vit.embeddings.patch_embeddings.projection"
    x = np.einsum(
        "nahbwc,ochw->nabo", x.reshape(2, 2, 16, 2, 16, 3), t(f"{p}.weight", 384, 3, 16, 16)
    )
    first = np.tile(t("vit.embeddings.cls_token", 1, 1, 384), (2, 1, 1))
    x = np.hstack([first, x.reshape(2, 4, 384) + t(f"{p}.bias", 384)])
    x = x + t("vit.embeddings.position_embeddings", 1, 5, 384)
    for p in (f"vit.encoder.layer.{index}" for index in range(12)):
        y = norm(f"{p}.layernorm_before", x)
        q, k, v = (
            t.linear(f"{p}.attention.attention.{n}", y, 384).reshape(2, 5, 6, 64)
            for n in ("query", "key", "value")
        )
        y = np.einsum("nhij,njhd->nihd", softmax(np.einsum("nihd,njhd->nhij", q, k) / 8, -1), v)
        x = x + t.linear(f"{p}.attention.output.dense", y.reshape(2, 5, 384), 384)
        y = t.linear(f"{p}.intermediate.dense", norm(f"{p}.layernorm_after", x), 1536)
        x = x + t.linear(f"{p}.output.dense", y * (1 + erf(y / 2**0.5)) / 2, 384)
    return t.linear("classifier", norm("vit.layernorm", x[:, 0]), 3)


PIXELS = {"pretrained_cfg": {"mean": [0.4] * 3, "std": [0.2] * 3}}
VIT = {"model_type": "vit", "hidden_size": 384, "num_hidden_layers": 12, "num_attention_heads": 6}
CONFIGS = {
    resnet18: {"architecture": "resnet18"},
    vit: {**VIT, "hidden_act": "gelu", "patch_size": 16},
}


def checkpoint(folder, reference):
    logits = reference(tensors := Tensors(), np.float32((IMAGES / 255 - 0.4) / 0.2))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({**CONFIGS[reference], **PIXELS}))
    return logits


@pytest.mark.parametrize("reference", CONFIGS)
def test_a_checkpoint_gives_its_own_logits(tmp_path, reference):
    expected, loaded = checkpoint(tmp_path, reference), pretrained.load(str(tmp_path))
    blank = classifier.Description("", {"kind": "linear"}, "abc")
    warm_start.start_from(
        model := classifier.Classifier(warm_start.described_as(blank, loaded)), loaded
    )
    assert_allclose(jax.jit(lambda x: model(x).logits)(IMAGES), expected, atol=1e-3)


@pytest.mark.parametrize("frame", ["joint", "block"])
def test_a_projector_started_from_a_classifier_keeps_its_predictions(frame):
    weights, bias = np.float32(RNG.normal(size=(64, 10)) + 5), np.float32(RNG.normal(size=10))
    features, head = (
        np.float32(RNG.random((200, 64))),
        heads.PrototypeHead(64, 10, RNG, frame=frame),
    )
    head.adopt(weights, bias)
    outputs, labels = head(features), (features @ weights + bias).argmax(1)
    assert np.array_equal(outputs.logits.argmax(1), labels)
    assert losses.enc(outputs.ebv, labels).mean() < np.log(10) / 3
    assert len(np.unique(outputs.vebv[0])) > 990


@pytest.mark.usefixtures("no_report")
def test_a_folder_is_a_model_name_for_training_and_analysis(train, tmp_path, data):
    checkpoint(tmp_path, resnet18)
    assert train(model__name=tmp_path, model__frozen=True, train__steps=3) == 0
    ours, theirs = (
        safetensors.numpy.load_file(p / "model.safetensors") for p in (train.workdir, tmp_path)
    )
    assert np.array_equal(ours["backbone.stem.norm.variance"], theirs["bn1.running_var"])
    flags = [f"--model={tmp_path}", f"--input={data}/test.npz", f"--output={tmp_path}/out"]
    assert main.main(["analyze", *flags]) == 0
    assert json.loads((tmp_path / "out/geometry.json").read_text())["classes"] == 3


def test_what_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(UserError, match="needs config.json"):
        pretrained.load(str(tmp_path))
    (tmp_path / "config.json").write_text('{"architecture": "convnext_tiny"}')
    with pytest.raises(UserError, match="kind of network"):
        pretrained.load(str(tmp_path))
    with pytest.raises(UserError, match="does not exist"):
        pretrained.load(f"{tmp_path}/gone")
