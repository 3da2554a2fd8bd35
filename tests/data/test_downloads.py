"""Real tfds builders and catalogue entries, on tiny archives served from loopback."""

import functools
import hashlib
import http.server
import io
import json
import socket
import tarfile

import bucket
import numpy as np
import pytest
from PIL import Image

from vpc_jax import UserError, main
from vpc_jax.data import catalogue, tfds_sets
from vpc_jax.data.source import Records
from vpc_jax.data.sources import open_source
from vpc_jax.data.views import View

pytestmark = pytest.mark.usefixtures("no_report")
PIXELS = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)


def tar(members, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def jpeg(index):
    Image.fromarray(PIXELS[index]).resize((40 + index, 30)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@pytest.fixture
def served(tmp_path):
    """Serves bytes under a name, and returns their address."""
    (root := tmp_path / "www").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with bucket.serving(handler) as server:
        yield lambda name, content: (root / name).write_bytes(content) and f"{server.url}/{name}"


@pytest.fixture
def cifar(served, monkeypatch):
    """The real builder, with our address in place of its own."""
    records = b"".join(
        bytes([i % 10]) + x.transpose(2, 0, 1).tobytes() for i, x in enumerate(PIXELS)
    )
    names = [*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin"]
    members = dict.fromkeys(names, records) | {"batches.meta.txt": "\n".join("abcdefghij").encode()}
    content = tar({f"cifar-10-batches-bin/{name}": x for name, x in members.items()}, "w:gz")
    url, builder = served("cifar.tar.gz", content), tfds_sets.tfds.builder_cls("cifar10")
    info = tfds_sets.tfds.download.checksums.UrlInfo(
        len(content), hashlib.sha256(content).hexdigest(), "cifar.tar.gz"
    )
    own = builder._cifar_info.fget
    monkeypatch.setattr(builder, "_cifar_info", property(lambda self: own(self)._replace(url=url)))
    monkeypatch.setattr(builder, "url_infos", {url: info})


@pytest.fixture
def on_cifar(train, tmp_path, cifar):
    train.config = "cifar10"
    train.defaults |= {"data.dir": tmp_path / "sets", "train.steps": 3}
    train.defaults |= {f"data.{split}": f"tfds:cifar10:{split}" for split in ("train", "test")}
    return train


def test_cifar10_is_downloaded_prepared_and_trained_on(on_cifar, tmp_path, capsys):
    assert on_cifar() == 0
    assert (
        "Downloading about" in capsys.readouterr().err
        and on_cifar.results()["test"]["images"] == 20
    )
    source = open_source("tfds:cifar10:3.*.*:test[:50%]", str(tmp_path / "sets")).labelled()
    assert len(source) == 10 and source.class_names == tuple("abcdefghij")
    for image, label in zip(*source.read(np.arange(10), View(32)), strict=True):
        assert np.flatnonzero((image == PIXELS).all((1, 2, 3)))[0] % 10 == label
    for name, cause in (
        ("tfds:cifar10:best", "no split"),
        ("tfds:cifar1:test", "no data set"),
        ("tfds:cifar10", "incomplete"),
    ):
        with pytest.raises(UserError, match=cause):
            open_source(name, str(tmp_path / "sets"))


def test_a_tfrecord_set_is_converted_by_one_command(on_cifar, tmp_path, capsys):
    tfds_sets.builder("cifar10", str(tmp_path / "sets")).download_and_prepare()
    before = {p: p.read_bytes() for p in tmp_path.rglob("*.tfrecord-*")}
    assert on_cifar() == 2 and "`prepare`" in capsys.readouterr().err
    assert main.main(["prepare", *on_cifar.arguments()]) == 0
    assert on_cifar() == 0
    assert before and before == {p: p.read_bytes() for p in before}


def test_imagenet_says_where_it_goes_and_then_streams(train, tmp_path, capsys, monkeypatch):
    train.config = "imagenet"
    train.defaults |= {"data.dir": tmp_path, "data.calibration_fraction": 0, "train.steps": 3}
    for role in ("train", "test", "outliers"):
        del train.defaults[f"data.{role}"]
    assert train() == 2
    message, manual = capsys.readouterr().err, tmp_path / "downloads/manual"
    assert f"ILSVRC2012_img_val.tar from https://image-net.org/ into {manual}" in message
    assert (
        str(pool := tmp_path / "catalogue/imagenet21k_p") in message and not train.workdir.exists()
    )

    classes = sorted(tfds_sets.imagenet_classes())[:2]
    manual.mkdir(parents=True)
    inner = {f"{c}.tar": tar({f"{c}_{i}.JPEG": jpeg(i) for i in range(9)}) for c in classes}
    (manual / "ILSVRC2012_img_train.tar").write_bytes(tar(inner))
    (manual / "ILSVRC2012_img_val.tar").write_bytes(
        tar({f"ILSVRC2012_val_{i + 1:08}.JPEG": jpeg(i) for i in range(5)})
    )
    for name in (classes[0], "n00000001"):
        (pool / name).mkdir(parents=True)
        (pool / name / "a.JPEG").write_bytes(jpeg(0))
    monkeypatch.setattr(tfds_sets, "_HELD_BYTES", 0)
    assert train(augment__min_area=0.08) == 0
    results = train.results()
    assert (results["test"]["images"], results["outliers"]["images"]) == (5, 1)
    source = open_source("tfds:imagenet2012:train", str(tmp_path)).labelled()
    assert isinstance(source.pictures, Records)
    assert sorted(source.fetch(np.arange(18))[1]) == [0] * 9 + [1] * 9


def test_a_download_is_checked_and_appears_whole(served, tmp_path, monkeypatch):
    content = tar({f"set/test/{i}.jpg": jpeg(i) for i in range(3)}, "w:gz")
    url = served("set.tar.gz", content)
    monkeypatch.setitem(catalogue.SETS, "isun", catalogue.Entry("", url, f"md5:{32 * '0'}"))
    with pytest.raises(UserError, match="MD5"):
        open_source("catalogue:isun", str(tmp_path))
    assert not (tmp_path / "catalogue/isun").exists()
    monkeypatch.setitem(
        catalogue.SETS, "isun", catalogue.Entry("", url, f"md5:{hashlib.md5(content).hexdigest()}")
    )
    assert len(open_source("catalogue:isun", str(tmp_path))) == 3


def test_offline_the_message_points_to_the_demo(train, tmp_path, monkeypatch, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        entry = catalogue.Entry(
            "", f"http://127.0.0.1:{closed.getsockname()[1]}/a.tar", "md5:0", 900
        )
        monkeypatch.setitem(catalogue.SETS, "isun", entry)
        assert train(data__dir=tmp_path, data__ood__far="catalogue:isun") == 2
    assert "0.9 GB" in (message := capsys.readouterr().err) and "--config=demo" in message


@pytest.mark.parametrize("cut_off", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_data_and_workdir_may_lie_in_a_bucket(on_cifar, tmp_path, monkeypatch, cut_off):
    assert main.main(["prepare", *on_cifar.arguments()]) == 0
    with bucket.serving(bucket.Handler) as server:
        for path in (tmp_path / "sets/cifar10").rglob("*.*-*of*"):
            for file in path.parent.iterdir():
                server.objects[str(file.relative_to(tmp_path))] = file.read_bytes(), 1
        for key, value in bucket.environment(server.url).items():
            monkeypatch.setenv(key, value)
        on_cifar.workdir = "gs://bucket/run"
        on_cifar.defaults |= {"data.dir": "gs://bucket/sets", "train.checkpoint_every": 1}
        assert on_cifar.spawn().wait() == 0
        weights = server.objects["run/model.safetensors"][0]
        assert not any(name.startswith("run/checkpoints/1/") for name in server.objects)
        if cut_off:  # While saving.
            del server.objects["run/checkpoints/3/commit_success.txt"]
            assert on_cifar.spawn().wait() == 0
    assert json.loads(server.objects["run/results.json"][0])["resumed_from"] == 2 * cut_off
    assert len(server.objects["run/metrics.jsonl"][0].splitlines()) == 3
    assert server.objects["run/model.safetensors"][0] == weights
