import json

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from vpc_jax import main
from vpc_jax.analysis import drift, features, logits
from vpc_jax.models import heads

RNG = np.random.default_rng(0)
LABELS = RNG.integers(4, size=800)
LOGITS = RNG.normal(size=(800, 4)) + 3 * np.eye(4)[LABELS]
OOD = RNG.gamma(2, size=(300, 4))


@given(st.sampled_from([1e-3, 1, 50]), st.sampled_from([0, -200]))
def test_populations_agree_with_scipys_kde(scale, offset):
    f, ood = scale * LOGITS + offset, scale * OOD + offset
    found, right = logits.geometry(f, LABELS, {"x": ood}), LOGITS.argmax(1) == LABELS
    own = np.eye(4, dtype=bool)[LABELS[right]]
    populations = f[right][own], f[right][~own], ood.ravel()
    for summary, values in zip(
        (found["id_in"], found["id_out"], found["ood"]["x"]), populations, strict=True
    ):
        x, y = (np.array(summary["curve"][axis]) for axis in "xy")
        kde = scipy.stats.gaussian_kde(values)
        assert_allclose(y, kde(x), atol=1e-3 * y.max())
        assert_allclose([summary["mean"], summary["std"]], [values.mean(), values.std(ddof=1)])
        assert kde(summary["mode"]) > 0.9999 * kde(x).max()
    cell = found["ood"]["x"]["cell_curves"][2]
    assert_allclose(
        cell["y"], scipy.stats.gaussian_kde(ood[:, 2])(cell["x"]), atol=3e-3 * max(cell["y"])
    )
    x = offset + scale * np.linspace(-5, 15, 1000)
    shared = np.minimum(*(scipy.stats.gaussian_kde(values)(x) for values in populations[::2]))
    assert_allclose(found["overlaps"]["id_in/ood_x"], np.trapezoid(shared, x), atol=1e-3)
    mean = f[LABELS == 1].mean(0)
    assert_allclose(found["axis_alignment"]["classes"][1], mean[1] / np.linalg.norm(mean))


def analyze(tmp_path, **arrays):
    np.savez(tmp_path / "f.npz", **{"logits": LOGITS, "labels": LABELS, **arrays})
    return main.main(["analyze", f"--logits={tmp_path}/f.npz", f"--output={tmp_path}/out"])


def test_names_stay_text_in_the_page(tmp_path):
    assert analyze(tmp_path, **{"ood_<b>$x^$": OOD}, class_names=["<script>", "b", "c", "d"]) == 0
    page = (tmp_path / "out/geometry.html").read_text()
    assert "&lt;b&gt;$x^$" in page and "&lt;script&gt;" in page and "<script" not in page
    assert list(json.loads((tmp_path / "out/geometry.json").read_text())["ood"]) == ["<b>$x^$"]


@pytest.mark.parametrize(
    "arrays, cause",
    [
        ({"labels": LOGITS.argmin(1)}, "0 of 800"),
        ({"logits": np.ones((800, 4))}, "constant"),
        ({"ood_a": np.where(OOD > 5, np.nan, OOD)}, "NaN"),
        ({"ood_a": OOD[:, :3]}, "3 columns"),
        ({"ood_a": OOD[:0]}, "shape"),
        ({"labels": LABELS + 1}, "out of range"),
    ],
)
def test_logits_without_a_geometry_get_one_message(tmp_path, capsys, arrays, cause):
    assert analyze(tmp_path, **arrays) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_run_is_tracked_and_analysed(train, tmp_path):
    train.config, train.defaults = "geometry/toy", {"train.epochs": 5}
    assert train() == 0
    assert main.main(["analyze", f"--workdir={train.workdir}", "--mixes"]) == 0
    found = json.loads((train.workdir / "geometry.json").read_text())
    first, *_, last = found["tracking"]
    assert (first["step"], last["step"]) == (0, train.results()["steps"])
    assert (
        last["id_in"] > 2 + abs(first["id_in"])
        and found["id_in"]["mode"] > 2 + found["ood"]["between"]["mode"]
    )
    along = [row["top_logit"] for row in found["mixes"]["classes"]]
    assert np.argmin(along) == 5


def test_drift_is_the_weighted_wasserstein_distance():
    window = 0.8 * LOGITS[:300]
    tops = [[f.max(1)[f.argmax(1) == k] for f in (LOGITS[300:], window)] for k in range(4)]
    found = drift.drift(LOGITS[300:], window)
    assert_allclose(
        found.distance,
        sum(len(b) * scipy.stats.wasserstein_distance(a, b) for a, b in tops) / 300,
        1e-5,
    )
    assert_allclose(found.shift, sum(len(b) * (b.mean() - a.mean()) for a, b in tops) / 300, 1e-5)
    assert found.p_value == 0.001 and found.share_p_value > 0.05


def test_without_drift_p_values_are_uniform_whatever_the_class_shares():
    def side(count, shares):
        classes = RNG.choice(3, count, p=shares)
        return classes, RNG.normal(3 * classes, 1 + classes)

    trials = [
        drift.of_top_logits(side(150, [1 / 3] * 3), side(60, [0.8, 0.1, 0.1]), 199, seed)
        for seed in range(400)
    ]
    assert scipy.stats.kstest([trial.p_value for trial in trials], "uniform").pvalue > 0.01
    assert max(trial.share_p_value for trial in trials) < 0.05


def test_collapse_is_zero_for_a_simplex_and_follows_its_definition():
    simplex, head = np.float32(np.eye(4) - 0.25), heads.LinearHead(4, 4, RNG)
    head.adopt(simplex, np.zeros(4, np.float32))
    assert set(features.collapse(head, simplex[LABELS], LABELS).values()) == {0}
    means = np.array([LOGITS[k == LABELS].mean(0) for k in range(4)])
    within, between = (np.cov(x.T, bias=True) for x in (LOGITS - means[LABELS], means))
    expected = np.trace(within @ np.linalg.pinv(between, 1e-9)) / 4
    assert_allclose(features.collapse(head, LOGITS, LABELS)["variability"], expected, atol=1e-3)
    statistics, _ = features.portrait(head, simplex)
    assert_allclose([statistics["cosine"], statistics["l2_ebv"]], [1, (4 / 3) ** 0.5], atol=1e-3)
