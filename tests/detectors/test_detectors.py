"""Each detector against its definition, written out in float64."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from scipy.stats import spearmanr

from vpc_jax import UserError, detectors, metrics
from vpc_jax.detectors import neighbours, odin, search

RNG = np.random.default_rng(0)
K, D = 5, 20
Y = RNG.integers(K, size=3000)
CENTRES = RNG.normal(size=(K, D))
Z = np.float64(np.float32(np.maximum(CENTRES[Y] + RNG.normal(size=(3000, D)), 0)))
Q = np.float64(np.float32(np.maximum(RNG.normal(0.5, 1.5, size=(1100, D)), 0)))
W, B = CENTRES / 2, RNG.normal(size=K)
F = Q @ W.T + B


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def energy(z):
    return -logsumexp(z @ W.T + B, 1)


def mahalanobis(z=Z, q=Q):
    means = np.array([z[k == Y].mean(0) for k in range(K)])
    precision = np.linalg.pinv(np.cov((z - means[Y]).T, bias=True), rcond=1e-15)
    return cdist(q, means, "mahalanobis", VI=precision).min(1) ** 2


def pruned(variant, n):
    rows = []
    for z in Q:
        top = np.argsort(-z, kind="stable")[:n]
        gain, new = np.exp(z.sum() / z[top].sum()), np.zeros(D)
        new[top] = {"p": z[top], "b": z.sum() / n}.get(variant, z[top] * gain)
        rows.append(z * gain if variant == "scale" else new)
    return energy(np.array(rows))


def vim(dim=10):
    origin = -np.linalg.pinv(W) @ B
    rest = np.linalg.svd(Z - origin, full_matrices=False)[2][dim:].T
    alpha = (Z @ W.T + B).max(1).mean() / np.linalg.norm((Z - origin) @ rest, axis=1).mean()
    return alpha * np.linalg.norm((Q - origin) @ rest, axis=1) + energy(Q)


def fdbd():
    gaps = cdist(W, W)[F.argmax(1)]
    total = ((F.max(1, keepdims=True) - F) / np.where(gaps, gaps, 1)).sum(1)
    return -total / np.linalg.norm(Q - Z.mean(0), axis=1)


P = softmax(F, 1)
POOLED = cdist(Q, [Z.mean(0)], "mahalanobis", VI=np.linalg.inv(np.cov(Z.T, bias=True)))[:, 0] ** 2
GUIDED = np.sort(unit(Q) @ (unit(Z) * -energy(Z)[:, None]).T)[:, -100:].mean(1)
CASES = {
    "msp": ({}, np.log(1 / P.max(1) - 1)),
    "max_logit": ({}, -F.max(1)),
    "energy": ({"temperature": 2.0}, -2 * logsumexp(F / 2, 1)),
    "gen": ({"top": 3}, np.sum(np.sort(P)[:, -3:] ** 0.1 * (1 - np.sort(P)[:, -3:]) ** 0.1, 1)),
    "mahalanobis": ({}, mahalanobis()),
    "relative_mahalanobis": ({}, mahalanobis() - POOLED),
    "knn": ({}, np.sort(cdist(unit(Q), unit(Z), "sqeuclidean"))[:, 49]),
    "nnguide": ({"share": 1.0}, energy(Q) * GUIDED),
    "react": ({}, energy(np.minimum(Q, np.percentile(Z, 90)))),
    "ash_p": ({}, pruned("p", 2)),
    "ash_b": ({"percentile": 40}, pruned("b", 12)),
    "ash_s": ({}, pruned("s", 2)),
    "scale": ({}, pruned("scale", 3)),
    "vim": ({}, vim()),
    "fdbd": ({}, fdbd()),
    "nci": ({}, -(W[F.argmax(1)] * unit(Q - Z.mean(0))).sum(1) - 1e-4 * Q.sum(1)),
}


@pytest.mark.parametrize("name", CASES)
def test_scores_match_float64_also_streamed_saved_and_traced(name, tmp_path):
    settings, expected = CASES[name]
    batches = ((Z[i : i + 700], Y[i : i + 700]) for i in range(0, 3000, 700))
    detectors.save(
        {"x": detectors.fit(name, batches, weights=W, bias=B, **settings)}, tmp_path / "d"
    )
    fitted = detectors.fit(name, jnp.asarray(Z), jnp.asarray(Y), weights=W, bias=B, **settings)
    traced = fitted.traced(jnp.asarray(Q), jnp.asarray(F))
    for scores in (fitted(Q), fitted(Q, F), detectors.load(tmp_path / "d")["x"](Q), traced):
        assert_allclose(scores, expected, rtol=1e-3, atol=1e-3 * expected.std())
    assert np.isfinite(fitted(np.zeros((1, D)))).all()


@pytest.mark.parametrize("name, settings", [*((n, {}) for n in CASES), ("knn", {"k": 3})])
def test_scores_trace_for_a_free_batch_size_as_export_needs(name, settings):
    (n,), fitted = jax.export.symbolic_shape("n"), detectors.fit(name, Z, Y, weights=W, **settings)
    z, f = (jax.ShapeDtypeStruct((n, width), np.float32) for width in (D, K))
    assert jax.export.export(jax.jit(fitted.traced))(z, f).out_avals[0].shape == (n,)


@pytest.mark.parametrize("scale", [1e-3, 1e3, np.logspace(-3, 3, D)])
def test_mahalanobis_ignores_scale_and_dead_channels(scale):
    z, q = (np.pad(x * scale, [(0, 0), (0, 3)]) for x in (Z, Q))
    assert spearmanr(detectors.fit("mahalanobis", z, Y)(q), mahalanobis())[0] > 0.9999


def test_vim_follows_its_dimension_and_refuses_one_that_leaves_nothing():
    data = detectors.TrainingSet(detectors.KINDS["vim"].needs, 5000, np.float32(W.T), np.float32(B))
    data.add(Z)
    for dim in (4, 15):
        assert_allclose(detectors.fit_on("vim", data, dim=dim)(Q), vim(dim), atol=1e-2)
    with pytest.raises(UserError, match="below d"):
        detectors.fit_on("vim", data, dim=D)


@given(st.floats(0.01, 100), st.integers(1, 3000))
def test_reacts_percentile_is_exact_among_many_ties(percentile, count):
    found = detectors.fit("react", Z[:count], weights=W, percentile=percentile).state["ceiling"]
    assert found == np.sort(Z[:count], axis=None)[round(percentile / 100 * (count * D - 1))]


@given(st.sampled_from([1, 7, 60]), st.sampled_from([70, 2050, 2999]))
def test_chunked_knn_equals_brute_force(k, count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "_PIECE", 1000)
        z = Z[:count] - 1  # Negative products must beat the padding's zeros.
        expected = np.sort(cdist(unit(Q[:9]), unit(z), "sqeuclidean"))[:, k - 1]
        assert_allclose(detectors.fit("knn", z, k=k)(Q[:9]), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["mahalanobis", "vim"])
def test_a_fit_takes_no_more_memory_for_more_data(name):
    def peak(repeats):
        tracemalloc.start()
        detectors.fit(name, ((Z.copy(), Y) for _ in range(repeats)), weights=W, sample_size=3000)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(50) < 1.2 * peak(5)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: detectors.fit("knn", Z * np.nan), "NaN"),
        (lambda: detectors.fit("knn", Z)(Q + np.inf), "NaN"),
        (lambda: detectors.fit("max_logit", weights=W)(np.where(Q > 5, -np.inf, Q)), "NaN"),
        (lambda: detectors.fit("knn", Z)(Q[:, 1:]), "columns"),
        (lambda: detectors.fit("knn", Z, K=3), "setting of knn"),
        (lambda: detectors.fit("mahalanobis", Z), "labels"),
        (lambda: detectors.fit("mahalanobis", Z, Y[1:]), "same number"),
        (lambda: detectors.fit("react", Z), "weights"),
        (lambda: detectors.fit("react", Z, weights=W.T), "shape"),
        (lambda: detectors.fit("msp")(Q), "logits="),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(UserError, match=cause):
        call()


def test_batches_need_no_labels_and_other_shapes_are_refused():
    whole, parts = (detectors.fit("knn", x, k=3)(Q) for x in (Z, [Z[:500], Z[500:]]))
    assert_allclose(parts, whole, atol=1e-5)
    for features in (Z.tolist(), [{"features": Z}]):
        with pytest.raises(UserError, match="as one array"):
            detectors.fit("knn", features)


def test_odin_matches_the_gradient_of_a_linear_model():
    x = RNG.uniform(0, 255, (50, D))
    f = x / 255 @ W.T
    slope = (softmax(f / 10, 1) - np.eye(K)[f.argmax(1)]) @ W
    top = softmax((x / 255 - 0.01 * np.sign(slope)) @ W.T / 10, 1).max(1)
    assert_allclose(
        odin.score(lambda x: x / 255 @ W.T, x, 10, 0.01), np.log(1 / top - 1), atol=1e-4
    )


@pytest.mark.parametrize("peak, edge", [(2, []), (9, ["k"])])
def test_a_search_shows_its_grid_and_flags_an_edge(peak, edge):
    noise = np.linspace(0, 10, 100)
    found = search.best_settings(
        {"k": (1, 2, 3)}, lambda s: [noise, noise + 9 - abs(s["k"] - peak)]
    )
    assert (found["chosen"], found["at_edge"], len(found["tried"])) == (
        {"k": min(peak, 3)},
        edge,
        3,
    )


def test_the_proxy_detector_needs_no_outlier_and_ignores_the_sum():
    def logits(height):
        f = RNG.normal(size=(1000, 10)) + height * np.eye(10)[RNG.integers(10, size=1000)]
        return f - f.mean(1, keepdims=True)

    proxy, inliers, ood = detectors.fit("proxy", logits=logits(7)), logits(7), logits(0)
    a, b = proxy(logits=inliers), proxy(logits=ood + 5)
    assert np.mean(a > 0.5) < 0.05 and np.mean(b > 0.5) > 0.9
    assert metrics.auroc(a, b) > metrics.auroc(-inliers.max(1), -ood.max(1)) - 0.02
