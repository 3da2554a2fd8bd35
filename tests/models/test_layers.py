"""The CPU routes against the plain layers, in value and gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from flax import nnx
from numpy.testing import assert_allclose

from vpc_jax.models import convolution, layers, normalisation


def draw(*shape, dtype="float32"):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), dtype)


def assert_same(fast, plain, arguments, tolerance):
    def measure(f):
        def both(*arguments):
            y, pull_back = jax.vjp(f, *arguments)
            return y, *pull_back(draw(1, *y.shape, dtype=y.dtype)[0])

        return [np.float32(x) for x in jax.jit(both)(*arguments)]

    for ours, reference in zip(measure(fast), measure(plain), strict=True):
        assert_allclose(ours, reference, atol=tolerance * np.abs(reference).max())


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-5), ("bfloat16", 2e-2)])
@pytest.mark.parametrize(
    "n, side, inputs, outputs, size, stride",
    [
        (6, 32, 3, 8, 3, 1),
        (7, 9, 64, 64, 3, 1),
        (4, 16, 32, 32, 3, 1),
        (3, 8, 32, 64, 3, 1),
        (4, 8, 16, 32, 3, 1),
        (4, 8, 64, 128, 3, 2),
        (4, 9, 64, 8, 3, 2),
        (4, 8, 64, 64, 1, 1),
        (4, 8, 16, 32, 1, 2),
        (4, 8, 3, 8, 4, 2),
        (2, 15, 3, 8, 7, 2),
    ],
)
def test_convolution_by_patches(n, side, inputs, outputs, size, stride, dtype, tolerance):
    assert_same(
        lambda x, k: convolution.by_patches(x, k, stride, (size - 1) // 2),
        lambda x, k: convolution.plain(x, k, stride, (size - 1) // 2),
        (draw(n, side, side, inputs, dtype=dtype), draw(size, size, inputs, outputs)),
        tolerance,
    )


def test_a_strided_convolution_pads_every_side():
    conv, x = layers.Conv(1, 1, 3, np.random.default_rng(0), stride=2), draw(1, 8, 8, 1)
    expected = scipy.signal.correlate2d(x[0, ..., 0], conv.kernel[..., 0, 0], "same")[::2, ::2]
    assert_allclose(conv(x)[0, ..., 0], expected, atol=1e-5)


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-5), ("bfloat16", 2e-2)])
@pytest.mark.parametrize("tail", [(False, 0.0), (True, 0.0), (True, 0.3)])
def test_batch_norm_with_the_short_gradient(tail, dtype, tolerance):
    rest = jnp.uint32(5), normalisation.Tail(*tail)
    assert_same(
        lambda *arrays: normalisation.with_short_gradient(*arrays, *rest)[0],
        lambda *arrays: normalisation.plain(*arrays, *rest)[0],
        (2 * draw(6, 5, 5, 8, dtype=dtype) + 1, draw(8), draw(2, 8)[0]),
        tolerance,
    )


def test_running_statistics_follow_pytorch():
    norm, x = layers.Norm(4, relu=False), np.float64(draw(3, 2, 2, 4))
    y = norm(jnp.asarray(x), jnp.uint32(0))
    assert_allclose(y, (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-5), atol=1e-5)
    assert_allclose(norm.mean[...], 0.1 * x.mean((0, 1, 2)), atol=1e-6)
    assert_allclose(norm.variance[...], 0.9 + 0.1 * x.var((0, 1, 2), ddof=1), atol=1e-6)


def test_dropout_keeps_its_rate_and_differs_between_layers():
    a, b = (normalisation.drop(jnp.ones(100_000), 0.3, jnp.uint32(seed)) for seed in (1, 2))
    assert_allclose(
        [(a == 0).mean(), a.mean(), ((a == 0) & (b == 0)).mean()], [0.3, 1, 0.09], atol=0.01
    )


@pytest.mark.parametrize("side", [8, 9])
def test_max_pool_matches_xla_also_under_ties(side):
    x = draw(3, side, side, 5).round()
    assert_same(layers.max_pool, lambda x: nnx.max_pool(x, (2, 2), (2, 2)), (x,), 0)


def test_a_dense_layer_matches_the_plain_product():
    arguments = draw(4, 5, 64, dtype="bfloat16"), draw(64, 128)
    assert_same(convolution.dense, lambda x, m: x @ m.astype(x.dtype), arguments, 2e-2)
