"""Every method through the command line, on the four devices of the tests."""

from pathlib import Path

import numpy as np
import pytest

from vpc_jax import config, methods
from vpc_jax.data import demo

pytestmark = pytest.mark.usefixtures("no_report")


def every_method(*quick):
    cases = [
        pytest.param(n, marks=() if n in quick else pytest.mark.slow) for n in methods.BUILDERS
    ]
    return pytest.mark.parametrize("name", cases)


@every_method("dal", "hopfield", "cider")  # With a state, a refresh, and two stages.
def test_learns_the_demo_in_100_steps_and_resumes_exactly(train, name):
    train.defaults = {"method.name": name, "train.steps": 100, "train.checkpoint_every": 85}
    train.defaults |= {"eval.detectors": "", "eval.bootstrap": 0, "train.keep_checkpoints": 3}
    assert train() == 0
    results, weights = train.results(), train.weights()
    assert results["accuracy"] > (50 if name == "csi" else 90)  # CSI has 24 classes to learn.
    train.rewind(85)
    assert train() == 0
    assert train.results()["resumed_from"] == 85 and train.weights() == weights


@every_method("vpc", "ce")
def test_learns_two_classes(train, tmp_path, name):
    train.defaults = {"eval.detectors": "", "eval.bootstrap": 0, "data.ood": {}}
    train.defaults |= {"train.batch_size": 32, "train.outlier_batch_size": 16}
    for role in ("train", "test"):
        digits = demo.load(role)
        pair = digits.known_labels < 2
        np.savez(tmp_path / role, images=digits.pictures[pair], labels=digits.known_labels[pair])
        train.defaults[f"data.{role}"] = tmp_path / f"{role}.npz"
    assert train(method__name=name, train__steps=100) == 0
    assert train.results()["accuracy"] > 90


def test_a_new_loss_takes_20_lines(train):
    assert len(Path(config.find("new_loss")).read_text().splitlines()) <= 20
    train.config = "new_loss"
    assert train(model__projector=32) == 0
    assert train.results()["scores"]["l2"]["stripes"]["auroc"] > 90 and "origin" in train.log()[0]
