import json
import os
import shutil
import subprocess
import sys

import hypothesis
import jax
import numpy as np
import pytest
from PIL import Image

from vpc_jax import main

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    """Shared by the workers and child processes of one test run, and by nothing else."""
    root = tmp_path_factory.getbasetemp()
    path = str((root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "compiled")
    os.environ.update(JAX_COMPILATION_CACHE_DIR=path, JAX_PLATFORMS="cpu")
    jax.config.update("jax_compilation_cache_dir", path)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Three classes that differ in colour, and grey stripes as OOD. No size divides by 4."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for name, count in (("train", 101), ("test", 37)):
        labels = np.arange(count) % 3
        images = rng.integers(100, size=(count, 8, 8, 3)) + 150 * np.eye(3)[labels, None, None]
        names = ["red", "green", "blue"]
        np.savez(folder / name, images=images.astype(np.uint8), labels=labels, class_names=names)
    for name, count in (("outliers", 90), ("stripes", 21)):
        np.save(folder / name, rng.integers(256, size=(count, 8, 1), dtype=np.uint8).repeat(8, 2))
    return folder


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the page takes longer than a tiny run."""
    monkeypatch.setattr("vpc_jax.report.page.render", lambda *_: "")


@pytest.fixture(scope="session")
def pictures(data, tmp_path_factory):
    """The training set as PNG files, one folder a class."""
    root, content = tmp_path_factory.mktemp("pictures"), np.load(data / "train.npz")
    for index, (image, label) in enumerate(zip(content["images"], content["labels"], strict=True)):
        (folder := root / content["class_names"][label]).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")
    return root


class Command:
    """The training command on tiny data. Keyword arguments are overrides, with __ for a dot."""

    def __init__(self, data, workdir):
        self.workdir, self.config = workdir, "demo"
        self.defaults = {
            "model.name": "resnet8_4",
            "model.image_size": 8,
            "model.dtype": "float32",
            "data.train": data / "train.npz",
            "data.test": data / "test.npz",
            "data.outliers": data / "outliers.npy",
            "data.ood": {"stripes": str(data / "stripes.npy")},
            "data.calibration_fraction": 0.2,
            "train.steps": 30,
            "train.batch_size": 16,
            "train.outlier_batch_size": 8,
            "train.log_every": 1,
            "train.checkpoint_every": 10,
            "eval.batch_size": 16,
            "eval.detectors": "",
            "eval.bootstrap": 20,
        }

    def arguments(self, workdir=None, **overrides):
        keys = {**self.defaults, **{k.replace("__", "."): v for k, v in overrides.items()}}
        flags = [f"--config.{key}={value}" for key, value in keys.items()]
        return [f"--config={self.config}", f"--workdir={workdir or self.workdir}", *flags]

    def __call__(self, **overrides):
        return main.main(self.arguments(**overrides))

    def spawn(self, *flags, devices=1, **overrides):
        command = [sys.executable, "-m", "vpc_jax.main", *self.arguments(**overrides), *flags]
        env = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices)}
        return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, start_new_session=True)

    def rewind(self, step):
        for checkpoint in (self.workdir / "checkpoints").iterdir():
            if int(checkpoint.name) > step:
                shutil.rmtree(checkpoint)

    def results(self, workdir=None):
        return json.loads(((workdir or self.workdir) / "results.json").read_text())

    def log(self, workdir=None):
        lines = ((workdir or self.workdir) / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def weights(self, workdir=None):
        return ((workdir or self.workdir) / "model.safetensors").read_bytes()

    def snapshot(self):
        return {p: p.read_bytes() for p in self.workdir.rglob("*") if p.is_file()}


@pytest.fixture
def train(data, tmp_path):
    return Command(data, tmp_path / "run")


@pytest.fixture
def copy(finished, train):
    shutil.copytree(finished.workdir, train.workdir)
    train.defaults = dict(finished.defaults)
    return train


@pytest.fixture(scope="session")
def finished(data, tmp_path_factory):
    """A finished run, to read but not to change."""
    command = Command(data, tmp_path_factory.mktemp("finished") / "run")
    command.defaults["eval.detectors"] = "auto"
    assert command() == 0
    return command
