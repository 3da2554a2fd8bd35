"""Real processes over loopback, and the pod's program without a pod."""

import contextlib
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

from vpc_jax import config
from vpc_jax import mesh as meshes
from vpc_jax.training import rehearsal


def free_port():
    """Below the range that the kernel hands out, so that it stays free until a child binds it."""
    for port in random.SystemRandom().sample(range(10_000, 20_000), 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def start_pair(train, second_only=(), **overrides):
    flags = [f"--coordinator=127.0.0.1:{free_port()}", "--num_processes=2"]
    own = (["--process_id=0"], ["--process_id=1", *second_only])
    return [train.spawn(*flags, *more, devices=2, **overrides) for more in own]


def statuses(pair):
    try:
        return [process.wait(300) for process in pair]
    finally:
        for process in pair:
            process.kill()


def wait_for(condition, pair):
    while not condition():
        assert all(process.poll() is None for process in pair)
        time.sleep(0.002)


@pytest.mark.parametrize("from_files", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_processes_match_one_and_lose_nothing_when_killed(
    train, pictures, tmp_path, from_files
):
    kills = [("*tmp*", 10, 0)]  # During a save.
    if from_files:  # Each start then also waits for its decoding processes.
        train.defaults["data.train"] = pictures
        kills.append(("*[0-9]", 20, random.Random(0).random() / 9))
    train.defaults |= {"augment.min_area": 0.5, "train.steps": 80}
    train.defaults |= {"eval.detectors": "mahalanobis", "train.learning_rate": 0.01}
    one, unbroken = tmp_path / "one", tmp_path / "unbroken"
    assert train(workdir=one) == 0
    assert statuses(start_pair(train, workdir=unbroken)) == [0, 0]
    losses = [[row["loss"] for row in train.log(folder)] for folder in (one, unbroken)]
    # Sums run in another order, and training soon amplifies that without bound. So compare the
    # first three epochs, and evaluate the same weights.
    np.testing.assert_allclose(losses[0][:5], losses[1][:5], atol=1e-4)
    np.testing.assert_allclose(losses[0][:15], losses[1][:15], atol=0.05)
    shutil.rmtree(one)
    assert train(workdir=shutil.copytree(unbroken, one)) == 0
    results = [train.results(folder) for folder in (one, unbroken)]
    assert results[0]["accuracy"] == results[1]["accuracy"]
    for score in ("vpc", "mahalanobis"):
        assert results[0]["scores"][score]["stripes"] == pytest.approx(
            results[1]["scores"][score]["stripes"], abs=0.5
        )

    def steps(pattern):
        return [
            int(path.name.split(".")[0]) for path in train.workdir.glob(f"checkpoints/{pattern}")
        ]

    def saved():
        return max(steps("*[0-9]"), default=0)

    for pattern, after, delay in kills:
        pair = start_pair(train)
        wait_for(lambda: max(steps(pattern), default=0) > after, pair)  # noqa: B023
        time.sleep(delay)
        for process in pair:
            process.kill()
        assert statuses(pair) == [-9, -9]
    killed, pair = saved(), start_pair(train, train__checkpoint_every=1)
    wait_for(lambda: max(steps("*tmp*"), default=0) == killed + 2 or saved() > killed + 1, pair)
    os.killpg(pair[1].pid, signal.SIGTERM)
    assert statuses(pair) == [143, 143] and (stopped := saved()) < killed + 20
    assert statuses(start_pair(train)) == [0, 0]
    assert train.results()["resumed_from"] == stopped
    assert train.weights() == train.weights(unbroken)
    assert [row["loss"] for row in train.log()] == losses[1]


@pytest.mark.slow
def test_a_mistake_on_one_host_is_not_taken_for_a_crash(train):
    """Launchers restart after a crash, and would do so for ever if one host lacked a folder."""
    first, second = start_pair(train, second_only=["--config.data.test=absent.npz"])
    try:
        assert statuses([second]) == [2]
    finally:
        first.kill()
        first.wait()


@pytest.mark.slow
def test_a_host_ends_when_another_is_lost(train):
    pair = start_pair(train, train__steps=100_000, train__checkpoint_every=100_000)
    wait_for(lambda: any(train.workdir.glob("events.*")), pair)
    time.sleep(20)  # Into the steps.
    pair[1].kill()
    assert statuses(pair) == [1, -9]


@pytest.mark.parametrize("name", ["resnet50", pytest.param("vit_b16", marks=pytest.mark.slow)])
def test_the_imagenet_step_lowers_for_256_accelerators(name):
    mesh = jax.sharding.AbstractMesh((256,), (meshes.AXIS,), (jax.sharding.AxisType.Auto,))
    program = rehearsal.traced(name, mesh, config.load("imagenet_pod").train.batch_size)
    for platform in ("tpu", "cuda"):
        text = program.lower(lowering_platforms=(platform,)).as_text()
        assert "num_partitions = 256" in text and "tensor<4096x224x224x3xbf16>" in text


def test_no_image_leaves_its_device():
    code = (
        "from vpc_jax import mesh; from vpc_jax.training import rehearsal;"
        "program = rehearsal.traced('resnet50', mesh.create(), 64);"
        "print(program.lower().compile().as_text())"
    )
    env = {**os.environ, "JAX_NUM_CPU_DEVICES": "8"}
    text = subprocess.run(
        [sys.executable, "-c", code], env=env, check=True, capture_output=True, text=True
    ).stdout
    assert "num_partitions=8" in text and "all-reduce" in text
    moved = re.findall(r"= (.*?) (?:all-gather|all-to-all|collective-permute)(?:-start)?\(", text)
    assert not moved
