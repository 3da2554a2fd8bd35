import re

import jax
import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import roc_auc_score

import vpc_jax
from vpc_jax import detectors, main, mesh
from vpc_jax.data.source import Source
from vpc_jax.data.sources import open_source
from vpc_jax.data.views import View
from vpc_jax.evaluation.protocols import Protocol
from vpc_jax.evaluation.results import intervals
from vpc_jax.evaluation.scorer import Scorer, Settings
from vpc_jax.run_folder import RunFolder


@pytest.mark.parametrize("devices, batch_size", [(1, 64), (3, 5), (4, 16)])
def test_every_image_is_scored_once_on_any_device_count(finished, data, devices, batch_size):
    model, source = RunFolder(finished.workdir).load_model(), open_source(str(data / "test.npz"))
    scorer = Scorer(model, View(8), Settings(), batch_size, mesh.create(jax.devices()[:devices]))
    outputs = model(source.pictures)
    expected = vpc_jax.scores.vpc(outputs.ebv, outputs.vebv)
    np.testing.assert_allclose(scorer(source)["vpc"], expected, rtol=1e-5)


def test_flip_averaging_scores_a_mirror_image_alike(finished, data):
    model, source = RunFolder(finished.workdir).load_model(), open_source(str(data / "test.npz"))
    scorer = Scorer(model, View(8), Settings(flip=True), 64, mesh.create())
    mirrored = source.of("mirrored", source.pictures[:, :, ::-1])
    np.testing.assert_allclose(scorer(source)["energy"], scorer(mirrored)["energy"], rtol=1e-5)


def test_load_gives_the_scores_behind_the_results(finished, data):
    predictor, test = vpc_jax.load(finished.workdir), np.load(data / "test.npz")
    known, strange = predictor(test["images"]), predictor(np.load(data / "stripes.npy"))
    results = finished.results()
    assert predictor.class_names == ["red", "green", "blue"]
    assert 100 * np.mean(known.labels == test["labels"]) == pytest.approx(results["accuracy"])
    auroc = roc_auc_score(np.arange(58) >= 37, np.concatenate([known.scores, strange.scores]))
    assert 100 * auroc == pytest.approx(results["scores"]["vpc"]["stripes"]["auroc"], abs=0.01)
    assert strange.is_ood.mean() > 0.8 > 0.25 > known.is_ood.mean()
    assert predictor(test["images"][:1]).scores == pytest.approx(known.scores[:1], rel=1e-5)
    with pytest.raises(vpc_jax.UserError, match="needs 999 calibration images"):
        predictor(test["images"], false_alarm_rate=0.001)


def test_eval_adds_a_set_that_later_commands_keep(copy, data):
    name = "<b>$x^$ a/b"
    assert main.main(["eval", f"--workdir={copy.workdir}", f"--ood={name}={data}/test.npz"]) == 0
    for repeat in (lambda: 0, copy, lambda: copy(eval__norm=1)):
        assert repeat() == 0
        sets = copy.results()["scores"]["vpc"]
        assert list(sets) == ["stripes", name] and sets[name]["auroc"] == 50
    page = (copy.workdir / "report.html").read_text()
    assert "&lt;b&gt;$x^$" in page and name not in page
    assert page.count("<svg") >= 10 and not re.search(r'src="(?!data:)|<link|<script', page)


def test_eval_refuses_bad_input_and_changes_nothing(copy, tmp_path, capsys):
    before = copy.snapshot()
    for flags, cause in (
        ([f"--workdir={copy.workdir}", "--ood=a=gone.npz"], "does not exist"),
        ([f"--workdir={copy.workdir}", "--ood=a.npz"], "NAME=SOURCE"),
        ([f"--workdir={tmp_path}/none"], "not a run folder"),
    ):
        assert main.main(["eval", *flags]) == 2
        assert cause in capsys.readouterr().err
    assert copy.snapshot() == before


def test_a_newer_format_is_refused(copy):
    (copy.workdir / "model.json").write_text('{"format": 99}')
    with pytest.raises(vpc_jax.UserError, match="Upgrade"):
        vpc_jax.load(copy.workdir)


def test_every_score_that_suits_the_head_is_reported_with_intervals(finished):
    results = finished.results()
    assert {"vpc", "msp", "gen", "knn", "nnguide", "mahalanobis"} <= results["scores"].keys()
    assert not {"odin", "vim", "hopfield"} & results["scores"].keys()
    for score, sets in results["scores"].items():
        low, high = results["intervals"][score]["stripes"]["auroc"]
        assert low <= sets["stripes"]["auroc"] <= high


def test_detectors_are_searched_saved_and_leave_accuracy_alone(train, data, capsys):
    train.defaults |= {"method.name": "oe", "data.val_fraction": 0.2}
    assert train() == 0
    accuracy, ood = train.results()["accuracy"], f"{data}/stripes.npy"
    wanted = {"eval.search": True, "data.ood_val.pool": data / "outliers.npy"}
    assert train(eval__detectors="auto,odin", eval__score="vim", **wanted) == 0
    results = train.results()
    assert results["scores"].keys() >= {*detectors.KINDS, "odin"} - {"hopfield"}
    assert results["accuracy"] == accuracy
    assert results["search"]["knn"]["chosen"] == results["detectors"]["knn"]
    assert "at the grid's edge" in capsys.readouterr().out
    assert main.main(["eval", f"--workdir={train.workdir}", f"--ood=again={ood}"]) == 0
    assert all(sets["again"] == sets["stripes"] for sets in train.results()["scores"].values())
    scores = RunFolder(train.workdir).load_scores()["ood/stripes"]["vim"]
    np.testing.assert_allclose(vpc_jax.load(train.workdir)(ood).scores, scores, atol=1e-3)
    detectors.save({}, train.workdir / "detectors.safetensors")
    with pytest.raises(vpc_jax.UserError, match="does not match"):
        vpc_jax.load(train.workdir)


def test_outputs_that_are_not_finite_stop_the_run(finished, data):
    model = RunFolder(finished.workdir).load_model()
    model.backbone.body.blocks[0].norm.scale[...] *= np.nan
    with pytest.raises(vpc_jax.UserError, match="not finite"):
        Scorer(model, View(8), Settings(), 16, mesh.create())(open_source(str(data / "test.npz")))


def test_the_papers_subsample_is_seeded_and_ignores_listing_order():
    def chosen(paths, seed=0):
        source = Protocol("paper", seed).choose(Source.of("x", paths), 10_000)
        return {source.path(i).rpartition("/")[2] for i in range(len(source))}

    names = [f"{i}.png" for i in range(3000)]
    first = chosen([f"/a/{name}" for name in names])
    assert len(first) == 2000 and first == chosen([f"/b/c/{name}" for name in names[::-1]])
    assert first != chosen([f"/a/{name}" for name in names], seed=1)


def test_openood_groups_are_means_over_near_and_far_sets(copy, data):
    assert copy(eval__protocol="openood", data__ood__cifar100=data / "test.npz") == 0
    results = copy.results()
    sets = results["scores"]["vpc"]
    assert results["groups"]["vpc"] == {"near": sets["cifar100"], "far": sets["stripes"]}
    assert copy() == 0 and list(copy.results()["ood_sets"]) == ["stripes"]


def test_bootstrap_intervals_agree_with_scipy():
    a, b = np.random.default_rng(0).normal([[0], [1]], size=(2, 300))
    expected = scipy.stats.bootstrap(
        (a, b), vpc_jax.metrics.auroc, n_resamples=1000, method="percentile", rng=0
    )
    found = intervals({"s": a}, {"s": b}, 1000)["s"]["auroc"]
    np.testing.assert_allclose(found, 100 * np.array(expected.confidence_interval), atol=0.6)
