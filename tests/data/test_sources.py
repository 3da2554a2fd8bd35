import numpy as np
import pytest
import scipy.io
from PIL import Image

from vpc_jax import UserError, config
from vpc_jax.data import roles
from vpc_jax.data.source import Source
from vpc_jax.data.sources import open_source
from vpc_jax.data.views import View

PIXELS = np.random.default_rng(0).integers(256, size=(10, 8, 8, 3), dtype=np.uint8)


def everything(source, size=8):
    return source.read(np.arange(len(source)), View(size))[0]


def test_the_same_pixels_come_through_every_array_format(tmp_path):
    np.savez(tmp_path / "a.npz", images=PIXELS.astype(float))
    np.save(tmp_path / "a.npy", PIXELS)
    scipy.io.savemat(tmp_path / "a.mat", {"X": PIXELS.transpose(1, 2, 3, 0), "y": np.c_[1:11]})
    for name in ("a.npz", "a.npy", "a.mat"):
        assert np.array_equal(everything(open_source("{dir}/" + name, str(tmp_path))), PIXELS)
    assert isinstance(open_source(str(tmp_path / "a.npy")).pictures, np.memmap)
    assert list(open_source(str(tmp_path / "a.mat")).labelled().known_labels) == [*range(1, 10), 0]


def test_grey_and_oblong_images_are_brought_to_the_input():
    grey = np.random.default_rng(0).integers(256, size=(1, 16, 32), dtype=np.uint8)
    expected = np.asarray(Image.fromarray(grey[0]).resize((16, 8), Image.Resampling.BILINEAR))
    assert np.array_equal(everything(Source.of("x", grey))[0], np.dstack([expected[:, 4:12]] * 3))


@pytest.mark.parametrize(
    "content, cause",
    [
        ({"x": PIXELS}, "no array named 'images'"),
        ({"images": PIXELS.transpose(0, 3, 1, 2)}, "channels last"),
        ({"images": PIXELS.reshape(10, -1)}, "shape"),
        ({"images": PIXELS[0]}, "shape"),
        ({"images": PIXELS[:0]}, "no images"),
        ({"images": PIXELS / 255}, "scale"),
        ({"images": np.array([None])}, "Python objects"),
        ({"images": PIXELS}, "no labels"),
        ({"images": PIXELS, "labels": np.arange(9)}, "10 images"),
        ({"images": PIXELS, "labels": np.arange(10) - 1}, "label -1"),
        ({"images": PIXELS, "labels": np.arange(10) / 3}, "whole numbers"),
        ({"images": PIXELS, "labels": np.arange(10), "class_names": ["a", "b"]}, "label 2"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, content, cause):
    np.savez(tmp_path / "bad.npz", **content)
    with pytest.raises(UserError, match=cause):
        open_source(str(tmp_path / "bad.npz")).labelled()


@pytest.mark.parametrize("suffix", ["npz", "npy", "mat"])
@pytest.mark.parametrize("content", [b"", b"not an array" * 20, b"PK\x03\x04 cut short"])
def test_a_damaged_file_is_named(tmp_path, suffix, content):
    (tmp_path / f"x.{suffix}").write_bytes(content)
    with pytest.raises(UserError, match=f"Cannot read .*x.{suffix}"):
        open_source(str(tmp_path / f"x.{suffix}"))


def test_classes_are_matched_by_name():
    source = Source.of("x", PIXELS[:2], np.array([0, 1]), ["dog", "cat"])
    assert list(source.labelled(["ant", "cat", "dog"]).known_labels) == [2, 1]
    with pytest.raises(UserError, match="dog"):
        source.labelled(["cat", "ant"])


def assign(data, **keys):
    paths = {role: str(data / f"{role}.npz") for role in ("train", "test")}
    return roles.assign({**config.default().data.to_dict(), **paths, **keys})


def test_split_roles_share_no_image(data):
    split = assign(data, val_fraction=0.1, calibration_fraction=0.2)
    parts = split.train, split.val, split.calibration
    assert list(map(len, parts)) == [71, 10, 20]
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(101))


def test_calibration_may_be_the_test_set_but_not_the_training_set(data):
    split = assign(data, calibration_fraction=0)
    assert split.calibration is split.test and len(split.train) == 101
    with pytest.raises(UserError, match="same images"):
        assign(data, calibration=str(data / "train.npz"))
