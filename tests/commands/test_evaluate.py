import shutil

import jax
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import vpc_jax
from vpc_jax import main, mesh
from vpc_jax.data.images import View
from vpc_jax.data.sources import open_source
from vpc_jax.evaluation.scorer import Scorer, Settings
from vpc_jax.run_folder import RunFolder


@pytest.fixture
def copy(finished, train):
    shutil.copytree(finished.workdir, train.workdir)
    return train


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
    assert page.count("<svg") == 5 and "src=" not in page and "<link" not in page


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
