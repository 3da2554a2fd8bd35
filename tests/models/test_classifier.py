import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from vpc_jax.models import heads
from vpc_jax.models.classifier import Classifier, Description


def build(name, classes=10, size=32, **options):
    names = [str(i) for i in range(classes)]
    return Classifier(
        Description(name, {"kind": "linear"}, names, size, large=size > 64), **options
    )


@pytest.mark.parametrize(
    "name, classes, size, dim, count",
    [
        ("wrn40_2", 10, 32, 128, 2_243_546),
        ("wrn40_2", 100, 32, 128, 2_255_156),
        ("resnet18", 10, 32, 512, 11_173_962),
        ("densenet121", 10, 32, 1024, 6_956_298),
        ("resnet9_16", 10, 32, 128, 412_954),
        ("resnet50", 1000, 224, 2048, 25_557_032),
        ("resnet152", 1000, 224, 2048, 60_192_808),
        ("resnext50_32x4d", 1000, 224, 2048, 25_028_904),
        ("wide_resnet50_2", 1000, 224, 2048, 68_883_240),
        ("densenet161", 1000, 224, 2208, 28_681_000),
        ("densenet201", 1000, 224, 1920, 20_013_928),
        ("mobilenetv2_100", 1000, 224, 1280, 3_504_872),
        ("vit_b16", 1000, 224, 768, 86_567_656),
        ("vit_b32", 1000, 224, 768, 88_224_232),
    ],
)
def test_parameter_counts_are_the_published_ones(name, classes, size, dim, count):
    model = build(name, classes, size)
    assert sum(x.size for x in jax.tree.leaves(nnx.state(model, nnx.Param))) == count
    outputs = jax.eval_shape(lambda x: model(x), jnp.zeros((2, size, size, 3)))
    assert (outputs.features.shape, outputs.logits.shape) == ((2, dim), (2, classes))


def test_a_bfloat16_backbone_has_a_float32_head():
    model = build("resnet9_4", dtype="bfloat16")
    assert jax.eval_shape(lambda x: model(x), jnp.zeros((1, 32, 32, 3))).logits.dtype == "float32"


def test_rematerialisation_changes_neither_gradients_nor_statistics():
    images = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3))

    def measure(remat):
        model = build("wrn10_1", size=8, remat=remat)
        gradient = nnx.jit(nnx.grad(lambda m: m(images, jnp.uint32(0)).logits.var()))(model)
        return jax.tree.leaves((gradient, nnx.state(model, nnx.BatchStat)))

    for a, b in zip(measure(True), measure(False), strict=True):
        assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize(
    "frame, vast", [("joint", 1000), ("block", 1000), ("joint", 4), ("joint", 0)]
)
def test_the_folded_head_gives_the_same_scores_at_a_bounded_size(frame, vast):
    rng, settings = np.random.default_rng(0), heads.VpcScore()
    head = heads.PrototypeHead(32, 10, rng, vast, frame)
    head.projector.bias.set_value(rng.normal(0, 0.1, head.frame.dim).astype(np.float32))
    folded, features = head.for_scoring(settings), jnp.asarray(rng.normal(size=(50, 32)))
    expected = head.scores(head(features), settings)
    for name, values in folded.scores(folded(features), settings).items():
        assert_allclose(values, expected[name], rtol=1e-5, atol=1e-5)
    assert folded.matrix.shape[1] <= 10 + 2 * 33
    assert head.for_scoring(heads.VpcScore(norm=1)) is head
