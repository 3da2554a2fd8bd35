import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from vpc_jax import mesh as meshes
from vpc_jax import methods
from vpc_jax.data.augment import Augmentation
from vpc_jax.methods import Survey, mining
from vpc_jax.models.classifier import Classifier, Description
from vpc_jax.training import optimizers, plan, step
from vpc_jax.training.feeds import Resident

RNG = np.random.default_rng(0)
INLIERS = Resident(RNG.integers(128, size=(8, 192), dtype=np.uint8), np.arange(8) % 3)
OUTLIERS = Resident(RNG.integers(128, 256, size=(16, 192), dtype=np.uint8), np.zeros(16, int))


def lay_out(method, **options):
    sizes = {"num_images": 8, "batch_size": 8, "outlier_batch_size": 16}
    return plan.lay_out(method, optimizers.Recipe(), **sizes, **options)


def one_step(method, devices, backbone="wrn10_1", augmentation=None):
    mesh, (phase,) = meshes.create(jax.devices()[:devices]), lay_out(method, steps=10)
    model = Classifier(Description(backbone, method.head, "abc", 8))
    graph, state = step.initial(model, seed=0)
    state = state._replace(optimizer=phase.optimizer.init(state.params))
    train_step = step.build(graph, phase, augmentation or Augmentation(), (8, 8, 3), mesh)
    return model, *train_step(*meshes.replicate((state, INLIERS, OUTLIERS), mesh))


@pytest.mark.parametrize("name", ["vpc", "oe", "ce"])
def test_one_and_four_devices_give_the_same_step(name):
    augmentation = Augmentation(shift=2, outlier_share=0.5)
    one, four = (one_step(methods.BUILDERS[name](), n, "wrn10_1", augmentation)[1:] for n in (1, 4))
    for a, b in zip(jax.tree.leaves(one), jax.tree.leaves(four), strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("devices", [1, 4])
def test_batch_statistics_are_those_of_the_joint_batch(devices):
    unchanged = Augmentation(shift=0, flip=False)
    model, state, _ = one_step(methods.oe.build(), devices, "resnet8_4", unchanged)
    pixels = np.concatenate([INLIERS.images, OUTLIERS.images]).reshape(-1, 8, 8, 3)
    joint = model.backbone.body.blocks[0].layer(np.float32(pixels / 255 - 0.5) / 0.25)
    norm = state.statistics["backbone"]["body"]["blocks"][0]["norm"]
    assert_allclose(norm["variance"][...], 0.9 + 0.1 * joint.var((0, 1, 2), ddof=1), rtol=1e-5)


def test_a_frozen_backbone_does_not_move():
    method = methods.Method((methods.Stage(methods.ce.loss, frozen_backbone=True),))
    model, state, _ = one_step(method, 1, "resnet8_4")
    same = jax.tree.map(np.array_equal, state.params, nnx.state(model, nnx.Param))
    assert all(jax.tree.leaves(same["backbone"])) and not any(jax.tree.leaves(same["head"]))


def test_sgd_follows_the_published_update():
    optimizer = optimizers.build(optimizers.Recipe(learning_rate=0.07), steps=5)
    ours = expected = np.array([1.0, -2.0])
    state, velocity = optimizer.init(ours), 0
    for t in range(5):
        updates, state = optimizer.update(ours**2, state, ours)
        ours = optax.apply_updates(ours, updates)
        g = expected**2 + 5e-4 * expected
        velocity = 0.9 * velocity + g
        rate = 1e-6 + (0.07 - 1e-6) * (1 + np.cos(np.pi * t / 5)) / 2
        expected = expected - rate * (g + 0.9 * velocity)
    assert_allclose(ours, expected, rtol=1e-5)


@pytest.mark.parametrize("steps, edges", [(0, [0, 200, 250]), (10, [0, 8, 10]), (2, [0, 1, 2])])
def test_two_stages_share_the_steps(steps, edges):
    first, second = lay_out(methods.vpc.build(), epochs=50, pretrain_epochs=200, steps=steps)
    assert [first.start, second.start, second.stop] == edges and first.stop == second.start
    assert (first.outlier_batch_size, second.outlier_batch_size) == (0, 16)


def test_mining_keeps_the_outliers_that_look_most_like_id():
    scores = RNG.permutation(100)
    survey = Survey(None, lambda rows: {"msp": scores[rows], "energy": 0}, None, 0, 100, 50, RNG)
    state, rows = mining.hardest("msp", 0.25, lambda _, state: (state + 1, None))(survey, 0)
    assert state == 1 and sorted(scores[rows]) == sorted(2 * list(range(25)))


def test_each_mined_table_is_drawn_in_full_after_pretraining():
    _, phase = plan.lay_out(
        methods.vpc.build(),
        optimizers.Recipe(),
        **{"num_images": 30, "batch_size": 8, "outlier_batch_size": 16},
        **{"epochs": 2, "pretrain_epochs": 1, "mining_keep": 0.5},
    )
    assert phase.start % phase.epoch_steps
    _, stream = step.streams(phase, np.uint32([1, 2, 3]), np.arange(phase.table_size))
    drawn = [stream.rows(np.uint32(phase.start + i), 99) for i in range(phase.epoch_steps)]
    assert sorted(np.ravel(drawn)) == list(range(phase.table_size))


def test_a_method_may_bring_views_and_an_optimiser():
    def views(batch, key):
        return batch._replace(extra=batch.outliers.mean())

    def loss(seen):
        return {"brightness": seen.extra, **methods.ce.loss(seen)}

    stage = methods.Stage(loss, views=views, optimizer=lambda rate: optax.set_to_zero())
    method = dataclasses.replace(methods.oe.build(), stages=(stage,))
    model, state, terms = one_step(method, 4, "resnet8_4", Augmentation(shift=0))
    assert_allclose(terms["brightness"], OUTLIERS.images.mean(), rtol=1e-5)
    assert jax.tree.all(jax.tree.map(np.array_equal, state.params, nnx.state(model, nnx.Param)))
