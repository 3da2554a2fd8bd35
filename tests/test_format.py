"""A run folder of each released format opens. The archives stay as their release wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import vpc_jax
from vpc_jax import main

# The overrides of configs/demo.py that made format_1.tar.xz.
KEYS = {
    "model.name": "resnet8_4",
    "model.dtype": "float32",
    "method.vpc.num_vast": 6,
    "method.vpc.dim": 12,
    "train.steps": 60,
    "train.checkpoint_every": 50,
    "eval.detectors": "mahalanobis,knn",
    "eval.bank_size": 100,
    "eval.score": "mahalanobis",
    "eval.bootstrap": 10,
}


@pytest.fixture
def run(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.tar.xz"), tmp_path, filter="data")
    return tmp_path / "run"


def test_it_predicts_and_evaluates_as_it_did(run):
    saved = np.load(run / "scores.npz")["ood/unseen_digits/mahalanobis"]
    assert_allclose(vpc_jax.load(run)("demo:unseen").scores, saved, rtol=1e-3)
    assert main.main(["eval", f"--workdir={run}", "--ood=again=demo:unseen"]) == 0
    for sets in json.loads((run / "results.json").read_text())["scores"].values():
        assert sets["again"]["auroc"] == pytest.approx(sets["unseen_digits"]["auroc"], abs=0.1)


@pytest.mark.usefixtures("no_report")
def test_it_resumes_to_the_same_weights(run):
    before = safetensors.numpy.load_file(run / "model.safetensors")
    shutil.rmtree(run / "checkpoints/60")
    flags = [f"--config.{key}={value}" for key, value in KEYS.items()]
    assert main.main([f"--config={run}/config_source.py", f"--workdir={run}", *flags]) == 0
    assert json.loads((run / "results.json").read_text())["resumed_from"] == 50
    for name, after in safetensors.numpy.load_file(run / "model.safetensors").items():
        assert_allclose(after, before[name], rtol=1e-3, atol=1e-3)
