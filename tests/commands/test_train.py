"""The training command, as users run it."""

import collections
import dataclasses
import json
import shutil
import signal
import time

import numpy as np
import pytest
import safetensors.numpy

from vpc_jax import main
from vpc_jax.data import roles, views
from vpc_jax.data.source import Records, Source
from vpc_jax.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report")

CUSTOM = """
import jax.numpy as jnp
from vpc_jax import config as configs, losses
from vpc_jax.methods import Method, Stage

BREAKS_AT = 1000

def penalty(logits):
    return 0.1 * jnp.square(logits).mean()

def loss(step):
    ce = losses.cross_entropy(step.inliers.logits, step.labels).mean()
    ce = jnp.where(step.state == BREAKS_AT, jnp.nan, ce)
    return {"ce": ce, "mine": penalty(step.outliers.logits)}, step.state + 1

def get_config():
    config = configs.load("demo")
    config.method.custom.mine = Method((Stage(loss),), "l2", init_state=lambda k, d: jnp.int32(0))
    config.method.name = "mine"
    return config
"""


@pytest.fixture
def custom(train, tmp_path):
    train.config = tmp_path / "mine.py"
    train.config.write_text(CUSTOM)
    return train


def test_the_demo_learns_and_detects(train):
    train.defaults = {}
    assert train.spawn().wait() == 0
    results = train.results()
    assert results["accuracy"] > 95
    assert [row["auroc"] > 85 for row in results["scores"]["vpc"].values()] == [True, True]


def test_a_run_folder_is_complete(finished):
    names = {path.name for path in finished.workdir.iterdir()}
    assert {"config.json", "config_source.py", "report.html"} <= names
    assert any("tfevents" in name for name in names)
    assert (finished.workdir / "checkpoints" / "30").is_dir()
    log, results = finished.log(), finished.results()
    assert [row["step"] for row in log] == list(range(1, 31))
    assert log[0]["loss"] == pytest.approx(sum(log[0][k] for k in ("enc", "oc", "vebv")), abs=1e-5)
    assert (results["format"], results["resumed_from"], results["outliers"]["images"]) == (1, 0, 90)
    assert results["accuracy"] > 90 and results["scores"]["vpc"]["stripes"]["auroc"] > 90


@pytest.mark.parametrize(
    "overrides, cause",
    [
        ({"train__epoch": 3}, "Did you mean 'train.epochs'"),
        ({"train__steps": "many"}, "whole number"),
        ({"train__learning_rate": -1}, "0 or more"),
        ({"method__name": "vcp"}, "method.name"),
        ({"model__name": "alexnet"}, "model.name"),
        ({"eval__score": "best"}, "eval.score"),
        ({"method__vpc__dim": 512}, "equiangular"),
        ({"data__ood__more": "gone.npz"}, "gone.npz does not exist"),
        ({"data__outliers": ""}, "data.outliers"),
        ({"data__test": "demo:test"}, "out of range"),
        ({"train__batch_size": 18}, "4 devices"),
        ({"method__name": "energy_oe", "method__energy_oe__m_in": -5}, "below m_out"),
        ({"eval__detectors": "vim"}, "linear head"),
        ({"eval__detectors": "knn", "eval__knn__k": 500}, "k must be"),
        ({"eval__search": True}, "validation data"),
        ({"model__frozen": True}, "trained weights"),
        ({"train__keep_best": True}, "validation"),
        ({"train__mining": True, "method__name": "ce"}, "train.mining"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(train, capsys, overrides, cause):
    assert train(**overrides) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message and not train.workdir.exists()


def test_another_runs_folder_is_left_alone(finished, data, tmp_path, capsys):
    before = finished.snapshot()
    np.save(tmp_path / "other.npy", np.load(data / "outliers.npy")[::-1])
    for key, value in (
        ("seed", 1),
        ("method.vpc.tau", 0.2),
        ("data.outliers", tmp_path / "other.npy"),
    ):
        assert finished(**{key: value}) == 2
        assert f"{key} was" in capsys.readouterr().err
    assert finished.snapshot() == before


def test_a_folder_with_other_results_is_left_alone(train):
    train.workdir.mkdir()
    (train.workdir / "results.json").write_text("mine")
    assert train() == 2
    assert list(train.snapshot().values()) == [b"mine"]


def test_a_run_in_use_is_refused(finished, capsys):
    with RunFolder(finished.workdir).locked():
        assert finished() == 2
    assert "Another command" in capsys.readouterr().err


def test_resuming_anywhere_ends_bit_for_bit_the_same(train, data, tmp_path):
    train.defaults |= {
        "train.pretrain_epochs": 20,
        "train.mining": True,
        "train.keep_best": True,
        "train.optimizer": "muon",
        "data.val_fraction": 0.1,
        "train.keep_checkpoints": 30,
        "train.checkpoint_every": 3,
    }
    assert train() == 0
    weights, losses = train.weights(), [row["loss"] for row in train.log()]
    moved = shutil.copy(data / "train.npz", tmp_path)
    for step in (21, 10, 6):  # Within a mined epoch, between the stages, and in the first.
        train.rewind(step)
        assert train(data__train=moved, eval__batch_size=8) == 0
        assert train.results()["resumed_from"] == step
        assert train.weights() == weights and [row["loss"] for row in train.log()] == losses


def test_the_best_epoch_is_the_one_kept(train):
    assert train(train__keep_best=True, data__val_fraction=0.2, train__learning_rate=3.0) == 0
    seen = [row["val_accuracy"] for row in train.log() if "val_accuracy" in row]
    assert train.results()["validation"]["accuracy"] == pytest.approx(max(seen), abs=1e-3)


def test_sigterm_saves_and_another_device_count_resumes(train):
    train.defaults |= {"train.steps": 600, "train.checkpoint_every": 50, "train.log_every": 5}
    process = train.spawn(devices=1)
    while not any(train.workdir.glob("checkpoints/*[0-9]")) and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 143
    assert train() == 0
    assert 50 <= train.results()["resumed_from"] < 600
    assert [row["step"] for row in train.log()] == [1, *range(5, 601, 5)]


def test_a_config_files_loss_is_guarded_by_its_source(custom, capsys):
    assert custom() == 0
    assert custom.results()["default_score"] == "l2" and "mine" in custom.log()[0]
    custom.config.write_text("# Only a comment.\n" + CUSTOM)
    assert custom() == 0
    for old, new in (("0.1 *", "0.2 *"), ("= 1000", "= 999")):
        custom.config.write_text(CUSTOM.replace(old, new))
        assert custom() == 2
        assert "the source of method.custom.mine" in capsys.readouterr().err

    saved = json.loads((path := custom.workdir / "config.json").read_text())
    saved["identity"]["the source of method.custom.mine"] = "from 0.1.0"
    path.write_text(json.dumps(saved))
    custom.config.write_bytes((custom.workdir / "config_source.py").read_bytes())
    assert custom() == 2
    del saved["digest_version"]  # As 0.1.0 wrote it.
    path.write_text(json.dumps(saved))
    custom.config.write_text(CUSTOM.replace("0.1 *", "0.2 *"))
    assert custom() == 2
    custom.config = custom.workdir / "config_source.py"
    assert custom() == 0 and custom.results()["resumed_from"] == 30
    assert json.loads(path.read_text())["digest_version"] == 2


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("(logits).mean()", "(logits)", "'mine' must be a scalar"),
        ('"mine":', '"loss":', "its own 'loss'"),
        ("step.state + 1", "ce, ce", "terms as a dict"),
        ("step.state + 1", "step.labels", "the shapes that"),
        ("(Stage(loss),)", "(Stage(loss))", "with the comma"),
        ("Stage(loss)", "Stage(loss, recipe={'lr': 1})", "recipe 'lr'"),
        ('"l2"', '"l2", {"kind": "prototypes", "vast": 3}', "Did you mean 'num_vast'"),
    ],
)
def test_a_faulty_method_is_refused_before_training(custom, capsys, old, new, cause):
    custom.config.write_text(CUSTOM.replace(old, new))
    assert custom() == 2
    assert cause in capsys.readouterr().err and not custom.workdir.exists()


def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_good_checkpoint(custom, capsys):
    custom.config.write_text(CUSTOM.replace("= 1000", "= 12"))
    for _ in range(2):  # The second start gets there only if the method's own state was restored.
        assert custom(train__log_every=7) == 2
        assert "loss at step 13 is not finite" in capsys.readouterr().err
        assert [path.name for path in (custom.workdir / "checkpoints").iterdir()] == ["10"]


def test_a_builders_options_are_keys_and_a_run_that_never_stepped_makes_way(custom, capsys):
    built = 'Method((Stage(loss),), "l2", init_state=lambda k, d: jnp.int32(0))'
    custom.config.write_text(CUSTOM.replace(built, "lambda at=0: " + built.replace("(0)", "(at)")))
    assert custom(method__mine__at=1000) == 2
    assert "step 1 is not finite in ce" in capsys.readouterr().err
    assert custom(method__mine__at=5) == 0
    assert custom() == 2
    assert "method.mine.at was 5" in capsys.readouterr().err


@pytest.mark.slow
def test_one_device_ends_where_four_do(train, finished):
    assert train.spawn(devices=1).wait() == 0
    four = safetensors.numpy.load(finished.weights())
    for name, one in safetensors.numpy.load(train.weights()).items():
        np.testing.assert_allclose(one, four[name], atol=2e-3)


def test_default_workdirs_tell_runs_apart_but_not_their_cadence():
    name = main.default_workdir
    assert name("configs/demo.py", {"seed": "1", "train.log_every": "5"}) == "runs/demo-seed=1"
    assert name("demo", {"data.train": "a/b"}) != name("demo", {"data.train": "a_b"})


def test_training_never_reads_the_test_set(train, monkeypatch):
    class Untouchable(Records):
        def __len__(self):
            return 5

        def read(self, rows):
            raise PermissionError("test data was read")

    assign = roles.assign
    test = Source.of("test", Untouchable())
    monkeypatch.setattr(roles, "assign", lambda k: dataclasses.replace(assign(k), test=test))
    assert train(method__name="cider", train__steps=8) == 2
    assert (train.workdir / "model.safetensors").exists() and train.log()[-1]["step"] == 8


def test_streaming_gives_the_same_run_as_data_on_the_device(train, pictures, tmp_path):
    train.defaults |= {"data.train": pictures, "train.steps": 8, "train.mining": True}
    assert train(train__profile_steps=2) == 0
    assert list(train.workdir.glob("plugins/profile/*/*.xplane.pb"))
    assert train(workdir=tmp_path / "streamed", data__resident_gb=0, data__workers=2) == 0
    assert train.weights() == train.weights(tmp_path / "streamed")


def test_unreadable_files_are_all_named_before_training(train, pictures, tmp_path, capsys):
    shutil.copytree(pictures, tmp_path / "mine")
    for name in ("red/empty.jpg", "blue/text.png"):
        (tmp_path / "mine" / name).write_text("no picture" * ("text" in name))
    assert train(data__train=tmp_path / "mine") == 2
    message = capsys.readouterr().err
    assert "empty.jpg" in message and "text.png" in message and not train.workdir.exists()


def test_a_folder_in_the_wrong_layout_is_named(train, pictures, tmp_path, capsys):
    for split in ("train", "Val"):
        shutil.copytree(pictures, tmp_path / "set" / split)
    shutil.copy(pictures / "red/0.png", tmp_path / "set/Val/cover.png")
    for folder, cause in (("set", "holds the splits"), ("set/Val", "cover.png")):
        assert train(data__train=tmp_path / folder) == 2
        assert cause in capsys.readouterr().err


def test_a_finished_run_needs_no_checkpoints(copy, capsys):
    weights, log = copy.weights(), copy.log()
    shutil.rmtree(copy.workdir / "checkpoints")
    assert main.main([*copy.arguments(), "--config.eval.score", "energy"]) == 0
    assert (copy.weights(), copy.log(), copy.results()["default_score"]) == (weights, log, "energy")
    assert "train 81, outliers 90, calibration 20, test 37" in capsys.readouterr().out


def test_an_earlier_run_must_have_the_same_network(train, finished, capsys):
    assert train(model__init=finished.workdir, model__activation="tanh") == 2
    assert "model.activation=relu" in capsys.readouterr().err


def test_a_frozen_backbone_can_be_tracked(train, finished):
    train.defaults |= {"model.init": finished.workdir, "model.frozen": True, "train.steps": 5}
    assert train(eval__track=True) == 0
    assert (train.workdir / "tracking/5.json").exists() and "id_in" in train.results()["geometry"]


def test_a_frozen_backbone_embeds_each_image_once(train, finished, pictures, monkeypatch):
    read, counts = Source.read, collections.Counter()

    def counting(source, indices, view, render=views.centre, **options):
        if source.has_files and render is views.centre:
            counts.update(set(map(source.path, indices)))
        return read(source, indices, view, render, **options)

    monkeypatch.setattr(Source, "read", counting)
    train.config = "folder"
    train.defaults = {"model.name": "resnet8_4", "model.image_size": 8}
    assert train(model__init=finished.workdir, data__train=pictures) == 0
    results = train.results()
    assert results["accuracy"] > 90 and results["default_score"] != "vpc"
    assert len(counts) == 101 and sum(counts.values()) == 101 + 8  # The report's gallery.
    before, after = (safetensors.numpy.load(run.weights()) for run in (finished, train))
    assert all(np.array_equal(after[k], x) for k, x in before.items() if k.startswith("backbone"))
