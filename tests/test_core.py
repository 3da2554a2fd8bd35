"""The frame, losses and scores against dense float64 formulas."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from vpc_jax import UserError, losses, scores
from vpc_jax.geometry import Frame

frames = st.builds(
    Frame, st.integers(2, 12), st.integers(2, 40), st.sampled_from(["joint", "block"])
)


def dense(frame):
    def simplex(n):
        centred = np.eye(n) - 1 / n
        return centred / np.linalg.norm(centred, axis=0)

    sizes = [frame.size] if frame.kind == "joint" else [frame.num_classes, frame.num_vast]
    matrix = scipy.linalg.block_diag(*map(simplex, sizes))
    return np.pad(matrix, [(0, frame.dim - frame.size), (0, 0)])


@given(frames, st.integers(0, 1000), st.sampled_from([1e-6, 1.0, 1e6]))
def test_cosines_are_those_of_a_dense_frame(frame, seed, scale):
    x = scale * np.random.default_rng(seed).normal(size=(2, 3, frame.dim))
    expected = x / np.linalg.norm(x, axis=-1, keepdims=True) @ dense(frame)
    assert_allclose(np.concatenate(frame.cosines(x), -1), expected, atol=1e-6)
    assert_allclose(frame.matrix(), dense(frame), atol=1e-6)
    assert_allclose(frame.class_prototypes(), dense(frame).T[: frame.num_classes], atol=1e-6)


def test_prototypes_are_equiangular_unit_vectors():
    joint, block = (np.float64(Frame(10, 1000, kind).matrix()) for kind in ("joint", "block"))
    assert_allclose(joint.T @ joint, np.where(np.eye(1010), 1, -1 / 1009), atol=1e-6)
    assert not (block[:, :10].T @ block[:, 10:]).any()
    assert [Frame(k).dim for k in (10, 100, 1000)] == [1024, 1152, 2048]


def test_too_small_a_dimension_is_refused():
    with pytest.raises(UserError, match="1100"):
        Frame(100, 1000, dim=1024)


def length(x, order=2):
    return np.linalg.norm(x, order, axis=-1)


def chosen(x):
    return x[np.arange(len(x)), LABELS]


def alpha(e):
    return np.exp(e / 0.1) + 1


LABELS = np.array([0, 4, 2])
FORMULAS = {
    "enc": (
        lambda e, v: losses.enc(e, LABELS),
        lambda e, v: np.log(alpha(e).sum(1) / chosen(alpha(e))),
    ),
    "nc": (lambda e, v: losses.nc(e, LABELS), lambda e, v: -np.log(chosen(softmax(10 * e, 1)))),
    "oc": (lambda e, v: losses.oc(e), lambda e, v: logsumexp(10 * e, 1) - 10 * e.mean(1)),
    "vebv": (lambda e, v: losses.vebv(v), lambda e, v: -length(v)),
    "convergent": (lambda e, v: losses.vebv_convergent(v), lambda e, v: 1 - v.max(1)),
    "vpc": (scores.vpc, lambda e, v: 100 * length(v) - length(e)),
    "vpc_l1": (
        lambda e, v: scores.vpc(e, v, -2, 3, 1),
        lambda e, v: 3 * length(v, 1) - 2 * length(e, 1),
    ),
    "msp": (lambda e, v: scores.msp(e), lambda e, v: np.log(1 / softmax(e, 1).max(1) - 1)),
    "max_logit": (lambda e, v: scores.max_logit(e), lambda e, v: -e.max(1)),
    "energy": (lambda e, v: scores.energy(e, 2.0), lambda e, v: -2 * logsumexp(e / 2, 1)),
    "edl": (
        lambda e, v: scores.edl_probability(e),
        lambda e, v: -alpha(e).max(1) / alpha(e).sum(1),
    ),
    "uncertainty": (lambda e, v: scores.uncertainty(e), lambda e, v: 5 / alpha(e).sum(1)),
    "l2": (lambda e, v: scores.l2(e), lambda e, v: -length(e)),
}


@pytest.mark.parametrize("name", FORMULAS)
@given(seed=st.integers(0, 1000))
def test_value_and_gradient_match_float64(name, seed):
    ours, reference = FORMULAS[name]
    e, v, de, dv = np.random.default_rng(seed).uniform(-1, 1, (4, 3, 5))
    assert_allclose(jax.jit(ours)(e, v), reference(e, v), rtol=1e-5, atol=1e-5)
    ge, gv = jax.grad(lambda e, v: ours(e, v).sum(), (0, 1))(e, v)
    h = 1e-7
    slope = (reference(e + h * de, v + h * dv) - reference(e - h * de, v - h * dv)).sum() / (2 * h)
    assert_allclose((ge * de + gv * dv).sum(), slope, rtol=1e-4, atol=1e-4)
    stacked = jax.vmap(ours)(np.stack([e, de]), np.stack([v, dv]))
    assert_allclose(stacked[1], reference(de, dv), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_zero_feature_has_a_finite_gradient(name):
    gradient = jax.grad(lambda x: FORMULAS[name][0](*Frame(5, 5).cosines(x)).sum())(
        jnp.zeros((3, 128))
    )
    assert np.isfinite(gradient).all()


def test_extremes_neither_overflow_nor_tie():
    assert_allclose(losses.enc(np.array([1.0, -1.0]), 1, tau=1e-3), 1000)
    assert scores.msp(np.array([60.0, 0])) < scores.msp(np.array([50.0, 0]))
    assert np.isnan(losses.cross_entropy(np.zeros((2, 3)), np.array([3, -1]))).all()


def test_minimising_enc_reaches_the_prototype_in_the_block_frame():
    frame = Frame(10, 20, "block")

    def descend(x, _):
        g = jax.grad(lambda x: losses.enc(frame.cosines(x)[0], 7, tau=0.5))(x)
        return (x - 0.5 * g) / jnp.linalg.norm(x - 0.5 * g), None

    start = jnp.asarray(np.random.default_rng(0).normal(size=frame.dim))
    end, _ = jax.lax.scan(descend, start, length=2000)
    assert np.asarray(end) @ dense(frame)[:, 7] > 0.9999


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, vpc_jax; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "jax" in loaded
    assert not loaded & {"tensorflow", "tensorflow_datasets", "matplotlib", "orbax"}
