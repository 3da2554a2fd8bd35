import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from vpc_jax import UserError, metrics
from vpc_jax.evaluation import calibration

tied_scores = st.lists(st.integers(-6, 6), min_size=1, max_size=60).map(np.array)


def from_scikit_learn(a, b):
    is_ood, both = np.arange(len(a) + len(b)) >= len(a), np.concatenate([a, b])

    def fpr(positive, score):
        false, true, _ = roc_curve(positive, score, drop_intermediate=False)
        return false[np.argmax(true >= 0.95)]

    return {
        "fpr95": fpr(~is_ood, -both),
        "fpr95_ood_positive": fpr(is_ood, both),
        "auroc": roc_auc_score(is_ood, both),
        "aupr_in": average_precision_score(~is_ood, -both),
        "aupr_out": average_precision_score(is_ood, both),
    }


@given(tied_scores, tied_scores)
def test_metrics_match_scikit_learn_under_ties(a, b):
    ours = {name: f(id_scores=a, ood_scores=b) for name, f in metrics.ALL.items()}
    assert ours == pytest.approx(from_scikit_learn(a, b))


@pytest.mark.parametrize("name", metrics.ALL)
def test_metrics_work_under_jit_vmap_and_grad(name):
    a, b = np.random.default_rng(0).integers(9, size=(2, 3, 40)).astype(np.float32)
    expected = [from_scikit_learn(*pair)[name] for pair in zip(a, b + 2, strict=True)]
    assert np.allclose(jax.jit(jax.vmap(metrics.ALL[name]))(a, b + 2), expected)
    assert not jax.grad(metrics.ALL[name])(a[0], b[0]).any()


def test_the_two_fpr95_conventions_differ_on_lopsided_scores():
    a, b = np.arange(100.0), np.array([10.0] * 10 + [1000.0] * 90)
    assert (metrics.fpr95(a, b), metrics.fpr95_ood_positive(a, b)) == (0.1, 0.9)


def test_float64_scores_are_not_rounded_into_ties():
    assert metrics.auroc([1.0], [1.0 + 1e-12]) == 1


def test_nan_spreads_and_empty_sets_are_refused():
    assert all(np.isnan(f([0.0, np.nan], [1.0])) for f in metrics.ALL.values())
    with pytest.raises(UserError, match="non-empty"):
        metrics.auroc([], [1.0])


@given(tied_scores.filter(lambda x: len(x) > 1), st.floats(0.01, 0.99))
def test_p_values_hold_their_rate_over_every_choice_of_new_image(scores, rate):
    p = [calibration.p_values(np.sort(np.delete(scores, i)), x) for i, x in enumerate(scores)]
    assert np.mean(np.array(p) <= rate) <= rate
