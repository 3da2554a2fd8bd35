"""predict, export, drift and calibration."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

import vpc_jax
from vpc_jax import main
from vpc_jax.evaluation import calibration

WITHOUT_US = """
import sys, jax, numpy as np
sys.modules["vpc_jax"] = None
model = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read()))
images = np.load(sys.argv[2])
alone, together = model.call(images[:1]), model.call(images)
assert np.allclose(alone["ood_score"], together["ood_score"][0], rtol=1e-3, atol=1e-5)
np.savez(sys.argv[3], **together)
"""


def run(command, workdir, **flags):
    return main.main([command, f"--workdir={workdir}", *(f"--{k}={v}" for k, v in flags.items())])


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_predict_matches_load_from_a_moved_folder(copy, data, tmp_path):
    moved = shutil.move(copy.workdir, tmp_path / "elsewhere")
    assert run("predict", moved, input=data / "test.npz", output=tmp_path / "new/out.csv") == 0
    rows, model = rows_of(tmp_path / "new/out.csv"), vpc_jax.load(moved, batch_size=5)
    expected = model(list(np.load(data / "test.npz")["images"]))
    assert ",".join(rows[0]) == "path,label,confidence,ood_score,p_value,is_ood,error"
    assert [row["path"] for row in rows] == list(map(str, range(37)))
    assert [row["label"] for row in rows] == [model.class_names[i] for i in expected.labels]
    assert_allclose([float(row["ood_score"]) for row in rows], expected.scores, rtol=1e-5)
    assert [row["is_ood"] for row in rows] == [str(int(x)) for x in expected.is_ood]


def test_bad_images_get_their_own_rows_and_names_stay_text(copy, pictures, tmp_path):
    description = json.loads((copy.workdir / "model.json").read_text())
    description["model"]["class_names"][0] = "=1+1"
    (copy.workdir / "model.json").write_text(json.dumps(description))
    (folder := tmp_path / "in").mkdir()
    good = (pictures / "red/0.png").read_bytes()
    contents = {'a, "b"\n.PNG': good, "cut.png": good[:60], "no suffix": good, "raw.cr2": b"II"}
    for name, content in {
        **contents,
        os.fsdecode(b"\xff.png"): good,
        "._a.png": b"",
        "x.txt": b"a",
    }.items():
        (folder / name).write_bytes(content)
    Image.new("1", (14_000, 13_000)).save(folder / "huge.png")
    assert run("predict", copy.workdir, input=folder, output=tmp_path / "out.csv") == 1
    rows = {os.path.basename(row["path"]): row for row in rows_of(tmp_path / "out.csv")}
    assert set(rows) == {*contents, "\\udcff.png", "huge.png"}
    assert {name for name, row in rows.items() if row["error"]} == {
        "cut.png",
        "raw.cr2",
        "huge.png",
    }
    assert "170 megapixels" in rows["huge.png"]["error"]
    assert {(row["label"], row["is_ood"] == "") for row in rows.values()} == {
        ("'=1+1", False),
        ("", True),
    }
    with pytest.raises(vpc_jax.UserError, match="cut.png"):
        vpc_jax.load(copy.workdir)(folder)


def test_a_broken_pillow_image_fails_like_a_broken_file(finished, pictures):
    model, good = vpc_jax.load(finished.workdir, batch_size=2), pictures / "red/0.png"

    def images():
        with Image.open(good) as closed:
            cut = Image.open(io.BytesIO(good.read_bytes()[:90]))
        return [good, good.read_bytes(), cut, closed, Image.open(io.BytesIO(good.read_bytes()))]

    with pytest.raises(vpc_jax.UserError, match="2: it cannot be decoded"):
        model(images())
    batches = model.stream(images(), failures=(failed := {}))
    scores = np.concatenate([batch.scores for batch in batches])
    assert set(failed) == {2, 3} and "closed" in failed[3]
    assert_allclose(scores[[1, 4]], scores[0], rtol=1e-5)


def test_paths_come_in_any_container_and_one_image_is_no_batch(finished, pictures):
    model, paths = vpc_jax.load(finished.workdir, batch_size=2), sorted(pictures.glob("red/1?.png"))
    for container in (tuple(paths), np.array(paths), np.array(paths, str)):
        assert np.array_equal(model(container).scores, model(paths).scores)
    for mode in ("RGB", "RGBA"):
        with pytest.raises(vpc_jax.UserError, match="looks like one image"):
            model(np.array(Image.new(mode, (9, 9))))
    with pytest.raises(vpc_jax.UserError, match="holds a BytesIO"):
        model(io.BytesIO(paths[0].read_bytes()))
    with pytest.raises(vpc_jax.UserError, match="is an iterator"):
        model(iter(paths))


def test_a_refused_prediction_leaves_files_alone(copy, data, tmp_path, capsys):
    (output := tmp_path / "out.csv").write_text("mine")
    before, source = copy.snapshot(), data / "test.npz"
    assert run("predict", copy.workdir, input=source, output=output, false_alarm_rate=0.01) == 2
    assert "needs 99 calibration images" in capsys.readouterr().err
    assert run("predict", copy.workdir, input=source, output=copy.workdir / "results.json") == 2
    assert output.read_text() == "mine" and copy.snapshot() == before


@pytest.mark.parametrize(
    "score, shape", [("vpc", (8, 8)), ("knn", (21, 13)), ("mahalanobis", (5, 7))]
)
@pytest.mark.usefixtures("no_report")
def test_an_export_runs_without_the_package_and_matches(copy, data, tmp_path, score, shape):
    known = np.load(data / "test.npz")["images"]
    images = np.stack([Image.fromarray(x).resize(shape) for x in [*known, *known[:9] // 3]])
    paths = [tmp_path / name for name in ("model.jax", "in.npy", "out.npz")]
    np.save(paths[1], images)
    assert copy(eval__score=score) == 0
    assert run("export", copy.workdir, output=paths[0], false_alarm_rate=0.1) == 0
    subprocess.run([sys.executable, "-c", WITHOUT_US, *paths], check=True)
    found, expected = np.load(paths[2]), vpc_jax.load(copy.workdir)(images, 0.1)
    assert np.array_equal(found["label"], expected.labels) and 0 < expected.is_ood.mean() < 1
    assert_allclose(found["ood_score"], expected.scores, atol=0.02 * expected.scores.std())
    assert np.mean(found["is_ood"] == expected.is_ood) > 0.95


def test_drift_tells_strangers_from_fresh_id_images(finished, data, tmp_path):
    def p_value(name):
        assert run("drift", finished.workdir, input=data / name, output=tmp_path / "d.json") == 0
        return json.loads((tmp_path / "d.json").read_text())["p_value"]

    assert p_value("stripes.npy") < 0.02 and p_value("test.npz") > 0.05


@given(st.integers(1, 400), st.floats(0.002, 0.9), st.integers(2, 1000))
def test_the_false_alarm_rate_holds_also_under_ties(count, rate, levels):
    """Each of count + 1 exchangeable scores takes its turn as the new one."""
    scores = np.sort(np.random.default_rng(count).integers(levels, size=count + 1))
    if count < calibration.images_needed(rate):
        with pytest.raises(vpc_jax.UserError, match="calibration images"):
            calibration.threshold(scores[1:], rate)
        return
    rests = [np.delete(scores, i) for i in range(count + 1)]
    flagged = [x > calibration.threshold(rest, rate) for x, rest in zip(scores, rests, strict=True)]
    assert flagged == [
        calibration.p_values(rest, x) <= rate for x, rest in zip(scores, rests, strict=True)
    ]
    assert rate - (np.bincount(scores).max() + 1) / (count + 1) < np.mean(flagged) <= rate
