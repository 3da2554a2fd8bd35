import jax
import numpy as np
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vpc_jax.data import augment, order


@given(st.integers(0, 2**32 - 1), st.integers(1, 300), st.integers(1, 64))
def test_every_epoch_is_a_permutation(seed, count, batch):
    steps = np.arange(2 * count // batch + 1, dtype=np.uint32)
    stream = np.concatenate([order.rows(np.uint32(seed), t, batch, count) for t in steps])
    for epoch in stream[: 2 * count].reshape(2, count):
        assert sorted(epoch) == list(range(count))


def test_hosts_and_devices_draw_the_same_rows():
    arguments = np.uint32(7), np.uint32(123_456), 64, 1_281_167
    on_device = jax.jit(order.rows, static_argnums=(2, 3))(*arguments)
    assert np.array_equal(order.rows(*arguments), on_device)


def test_shuffles_are_unrelated_and_mix_sorted_classes():
    pairs = ((0, 0), (0, 1), (1, 0))
    draws = [order.rows(np.uint32(s), np.uint32(t), 50_000, 50_000) for s, t in pairs]
    assert np.abs(np.corrcoef([np.arange(50_000), *draws]) - np.eye(4)).max() < 0.02
    classes = draws[0] // 5000
    assert scipy.stats.chisquare(np.bincount(10 * classes[:-1] + classes[1:])).pvalue > 0.001


@given(st.integers(1, 12), st.integers(0, 12), st.sampled_from([1, 2, 4, 8]))
def test_every_shard_holds_both_in_ratio(a, b, devices):
    inliers, outliers = np.arange(a * devices), -1 - np.arange(b * devices)
    mixed = order.interleave(inliers, outliers)
    assert ((mixed.reshape(devices, -1) >= 0).sum(1) == a).all()
    assert all(map(np.array_equal, order.separate(mixed, len(inliers)), (inliers, outliers)))


def test_shift_and_flip_gives_every_padded_crop_and_nothing_else():
    image = np.random.default_rng(0).integers(1, 256, size=(6, 6, 3), dtype=np.uint8)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    crops = [padded[y : y + 6, x : x + 6] for y in range(3) for x in range(3)]
    drawn = augment.shift_and_flip(np.stack([image] * 300), jax.random.key(0), 1, True, "black")
    expected = {crop[:, ::step].tobytes() for crop in crops for step in (1, -1)}
    assert {x.tobytes() for x in np.asarray(drawn)} == expected


def test_zoom_matches_pillow():
    image = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    expected = Image.fromarray(image).resize((16, 16), Image.Resampling.BILINEAR, (2, 4, 10, 12))
    ours = augment.zoom(image[None], *np.array([[0.125], [0.25], [0.5], [0.5]]))
    assert np.abs(ours[0] - np.asarray(expected)).max() <= 1.01


def test_diversify_leaves_the_other_images_alone():
    images = np.random.default_rng(0).integers(256, size=(2000, 8, 8, 3), dtype=np.uint8)
    changed = (augment.diversify(images, jax.random.key(0), 0.5) != images).any((1, 2, 3))
    assert abs(changed.mean() - 0.5 * (1 - 0.5 * 0.6 * 0.5)) < 0.04
