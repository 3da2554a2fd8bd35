"""Each method's loss and gradient against a float64 calculation with finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, logsumexp, softmax

from vpc_jax import methods
from vpc_jax.methods import Batch, Step, Survey, hopfield
from vpc_jax.models import heads

K, D = 3, 6
RNG = np.random.default_rng(0)
FEATURES, LABELS = 2 * RNG.normal(size=(14, D)), np.array([0, 0, 1, 1, 2, 2, 0, 0])
KEY, TURNS = jax.random.key(0), np.array([0, 0, 3, 3, 1, 1, 2, 2])


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def linear(layer, x):
    return x @ np.float64(layer.kernel[...]) + np.float64(layer.bias[...])


def ce(f, y=LABELS):
    return -log_softmax(f, 1)[np.arange(len(y)), y].mean()


def uniform(f):
    return (logsumexp(f, 1) - f.mean(1)).mean()


def embedded(head, z):
    return unit(linear(head.output, np.maximum(linear(head.hidden, z), 0)))


def contrast(u, y, tau):
    total = 0
    for i in range(len(u)):
        others = [j for j in range(len(u)) if j != i]
        alike = [u[i] @ u[j] / tau for j in others if y[j] == y[i]]
        total += logsumexp(u[others] @ u[i] / tau) - np.mean(alike)
    return total / len(u)


# Each takes the head, ID and outlier features, the state, and the features at which gradients stop.
def oe(head, a, b, state, fixed):
    return ce(linear(head.classifier, a)) + 0.5 * uniform(linear(head.classifier, b))


def energy_oe(head, a, b, state, fixed):
    inside, outside = (-logsumexp(linear(head.classifier, z), 1) for z in (a, b))
    margins = np.mean(np.maximum(inside + 2, 0) ** 2) + np.mean(np.maximum(-1.5 - outside, 0) ** 2)
    return ce(linear(head.classifier, a)) + 0.1 * margins


def dal(head, a, b, state, fixed):
    delta = 1e-4 * np.float64(jax.random.uniform(KEY, b.shape))
    for _ in range(10):
        p = softmax(linear(head.classifier, fixed[8:] + delta), 1)
        g = (p - 1 / K) @ np.float64(head.classifier.kernel[...]).T / len(b)
        delta = delta + unit(g - state * np.sign(delta) / delta.size)
    return oe(head, a, b + delta, state, fixed)


def pfs(head, a, b, state, fixed):
    w = unit(np.float64(head.classifier.kernel[...]).T)
    extra = np.abs(unit(b) @ w.T).sum(1).mean() - (unit(a) * w[LABELS]).sum(1).mean()
    return oe(head, a, b, state, fixed) + extra


def mixoe(head, a, b, state, fixed):
    target = 0.3 * np.eye(K)[LABELS[:6]] + 0.7 / K
    soft = -(target * log_softmax(linear(head.classifier, b), 1)).sum(1).mean()
    return ce(linear(head.classifier, a)) + soft


def boosting(head, a, b, state, fixed):
    w = hopfield.random_head(D)
    x, o = (unit(np.maximum(z @ w["w0"] + w["b0"], 0) @ w["w1"] + w["b1"]) for z in (a, b))
    q = np.vstack([x, o])
    delta = (logsumexp(4 * q @ x.T, 1, 1 / len(x)) - logsumexp(4 * q @ o.T, 1, 1 / len(o))) / 4
    return ce(linear(head.classifier, a)) - 500 * np.mean(0.5 * np.log(np.cosh(2 * delta)))


def supcon(head, a, b, state, fixed):
    return 10 / 7 * contrast(embedded(head, a), LABELS, 0.1) + ce(
        linear(head.classifier, fixed[:8])
    )


def csi(head, a, b, state, fixed):
    y = LABELS + K * TURNS
    return contrast(embedded(head, a), y, 0.07) + ce(linear(head.classifier, fixed[:8]), y)


def cider(head, a, b, state, fixed):
    def moved(z):
        mu, u = np.array(state, float), embedded(head, z)
        for i in [0, 2, 4, 6, 1, 3, 5, 7]:
            mu[LABELS[i]] = unit(0.95 * mu[LABELS[i]] + 0.05 * u[i])
        return mu

    mu = moved(a)
    apart = np.mean([np.log(np.exp(np.delete(mu, k, 0) @ mu[k] / 0.1).mean()) for k in range(K)])
    near = ce(embedded(head, a) @ moved(fixed[:8]).T / 0.1)
    return 2 * 10 / 7 * near + apart + ce(linear(head.classifier, fixed[:8]))


def cosines(head, z):
    frame = np.sqrt(8 / 7) * (np.eye(8) - 1 / 8)
    return unit(linear(head.projector, z))[:, :8] @ frame


def vpc(head, a, b, state, fixed):
    alpha, outside = np.exp(cosines(head, a)[:, :K] / 0.1) + 1, cosines(head, b)
    enc = np.mean(np.log(alpha.sum(1)) - np.log(alpha[np.arange(8), LABELS]))
    return (
        enc
        + 0.5 * uniform(outside[:, :K] / 0.1)
        - 0.5 * np.linalg.norm(outside[:, K:], axis=1).mean()
    )


def ebv(head, a, b, state, fixed):
    target = 0.9 * np.eye(K)[LABELS] + 0.1 / K
    return -(target * log_softmax(cosines(head, a)[:, :K] / 0.07, 1)).sum(1).mean()


CASES = {
    "ce": (lambda head, a, *_: ce(linear(head.classifier, a)), {}, None, None),
    "oe": (oe, {}, None, None),
    "energy_oe": (energy_oe, {"m_in": -2, "m_out": -1.5}, None, None),
    "dal": (dal, {}, 0.01, None),
    "pfs": (pfs, {}, None, None),
    "mixoe": (mixoe, {}, None, (0.3, LABELS[:6])),
    "hopfield": (boosting, {"weight": 500}, None, None),
    "supcon": (supcon, {}, None, None),
    "csi": (csi, {}, None, TURNS),
    "cider": (cider, {}, np.float32(unit(RNG.normal(size=(K, 128)))), None),
    "vpc": (vpc, {"num_vast": 5}, None, None),
    "ebv": (ebv, {"num_vast": 5}, None, None),
}


@pytest.mark.parametrize("name", methods.BUILDERS)
def test_loss_and_gradient_match_float64(name):
    reference, options, state, extra = CASES[name]
    method = methods.BUILDERS[name](**options)
    head = heads.build(D, K, np.random.default_rng(1), **method.head)

    def ours(z):
        seen = Step(head(z[:8]), LABELS, head(z[8:]), head, state, KEY, 0.75, extra)
        terms = method.stages[0].loss(seen)
        return sum((terms[0] if isinstance(terms, tuple) else terms).values())

    def exact(z):
        return reference(head, z[:8], z[8:], state, FEATURES)

    value, gradient = jax.jit(jax.value_and_grad(ours))(jnp.float32(FEATURES))
    nudges = 1e-6 * np.eye(FEATURES.size).reshape(-1, *FEATURES.shape)
    expected = np.array([exact(FEATURES + h) - exact(FEATURES - h) for h in nudges]) / 2e-6
    assert_allclose(value, exact(FEATURES), rtol=2e-4)
    assert_allclose(gradient.ravel(), expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("mix", ["cutmix", "mixup"])
def test_a_mixture_holds_the_share_that_its_target_says(mix):
    views = jax.jit(methods.mixoe.build(mix=mix, a=2, b=2).stages[0].views)
    batch = Batch(jnp.ones((4, 16, 16, 3)), jnp.arange(4), jnp.zeros((2, 16, 16, 3)))
    for mixed in (views(batch, jax.random.key(seed)) for seed in range(5)):
        assert_allclose(mixed.outliers.mean(), mixed.extra[0], atol=1e-5)
        assert list(mixed.extra[1]) == [0, 2]


def test_boosting_draws_the_outliers_at_the_border():
    inliers, far = np.full((50, D), 5.0), np.full((50, D), -5.0)
    pool = np.vstack([far, np.zeros((50, D))]) + RNG.normal(0, 0.1, (100, D))
    looks = (lambda rows, z=z: {"features": np.float32(z[rows])} for z in (inliers, pool))
    _, rows = (
        hopfield.build(beta=40).stages[0].refresh(Survey(*looks, None, 50, 100, 400, RNG), None)
    )
    assert len(rows) == 400 and np.mean(rows >= 50) > 0.8


def test_csi_averages_each_turns_own_logits():
    head, z = heads.ContrastiveHead(D, K, RNG, turns=4), np.float32(RNG.normal(size=(4, 5, D)))
    expected = np.mean([linear(head.classifier, z[r])[:, K * r : K * r + K] for r in range(4)], 0)
    assert_allclose(head.for_scoring(None)(np.hstack(z)).logits, expected, atol=1e-5)
