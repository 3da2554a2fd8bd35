"""Images and lists as people save them."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from sklearn.datasets import load_sample_image

from vpc_jax import UserError, config, files
from vpc_jax.data import images, roles, views
from vpc_jax.data.source import Source
from vpc_jax.data.sources import open_source
from vpc_jax.data.views import View

NOISE = np.random.default_rng(0).integers(60, 200, size=(3, 4, 3), dtype=np.uint8)
CLEAN = Image.fromarray(NOISE).resize((64, 48), Image.Resampling.BICUBIC)
PHOTO = Image.fromarray(load_sample_image("china.jpg"))
GREY = np.asarray(CLEAN.convert("L"))


def encoded(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def saved(image, kind, **options):
    return np.asarray(images.decode(encoded(image, kind, **options)), float)


@pytest.mark.parametrize(
    "kind, mode",
    [(kind, "RGB") for kind in ("JPEG", "WEBP", "TIFF", "BMP", "AVIF", "HEIF", "JPEG2000", "PPM")]
    + [("PNG", "RGBA"), ("GIF", "RGB"), ("JPEG", "CMYK"), ("TIFF", "CMYK"), ("TIFF", "YCbCr")],
)
def test_any_format_and_mode_gives_the_clean_picture(kind, mode):
    assert np.abs(saved(CLEAN.convert(mode), kind) - CLEAN).mean() < 5


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
def test_a_turned_camera_is_undone(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert (
        np.abs(saved(CLEAN.rotate(90, expand=True), kind, exif=exif.tobytes()) - CLEAN).mean() < 5
    )


@pytest.mark.parametrize(
    "kind, values",
    [(kind, GREY * np.uint16(257)) for kind in ("PNG", "TIFF", "PPM")]
    + [("TIFF", GREY / np.float32(255)), ("TIFF", np.int32(GREY))],
)
def test_deep_images_are_scaled_and_not_clipped(kind, values):
    assert np.array_equal(saved(Image.fromarray(values), kind)[..., 0], GREY)


def test_transparency_is_white_and_colour_profiles_are_applied():
    assert (saved(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG") == 255).all()
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]  # A space with the two swapped.
    swapped = bytes(profile).replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    stored = Image.fromarray(np.asarray(CLEAN)[..., ::-1])
    assert np.abs(saved(stored, "PNG", icc_profile=swapped) - CLEAN).max() <= 1
    assert np.abs(saved(stored.quantize(), "PNG", icc_profile=swapped) - CLEAN).mean() < 5
    for_training = views.quick_centre(encoded(stored, "PNG", icc_profile=swapped), View(16))
    assert np.abs(for_training - np.int32(views.centre(CLEAN, View(16)))).max() <= 2


def test_the_test_view_is_a_resize_then_a_crop():
    expected = CLEAN.resize((42, 32), Image.Resampling.BILINEAR).crop((7, 2, 35, 30))
    assert np.abs(views.centre(CLEAN, View(28, 0.875)) - np.asarray(expected, float)).max() <= 1


@pytest.mark.parametrize("sides, decoded", [((1600, 1200), 200), ((1598, 1200), 799)])
def test_a_large_jpeg_is_decoded_smaller_and_gives_the_same_view(sides, decoded):
    file, view = encoded(PHOTO.resize(sides), quality=90), View(28, 0.875)
    assert images.decode(file, 32).width == decoded
    in_full = np.asarray(Image.open(io.BytesIO(file)))
    assert np.abs(views.centre(file, view) - np.int32(views.centre(in_full, view))).mean() < 0.6


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@given(st.integers(5, 300), st.integers(5, 300), st.integers(4, 64), st.integers(0, 99))
def test_training_views_agree_with_pillow(mode, width, height, size, seed):
    image, draws = (
        PHOTO.resize((width, height)).convert(mode),
        np.random.default_rng(seed).random(4),
    )
    file, view = encoded(image, "TIFF"), View(size, 0.875)
    left, top, across, down = views.random_box(draws, 0.08, width / height)
    box = np.minimum([left, top, left + across, top + down], 1) * (2 * image.size)
    crop = image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR, tuple(box))
    assert np.abs(views.random_crop(file, view, draws, 0.08) - np.int32(crop)).max() <= 2
    assert np.abs(views.quick_centre(file, view) - np.int32(views.centre(file, view))).max() <= 2


def test_the_check_before_training_finds_a_cut_jpeg():
    with pytest.raises(images.Unreadable, match="truncated"):
        views.one_pixel(encoded(PHOTO)[:-2000], View(1))


def test_a_folder_gives_the_pixels_and_classes_of_its_array(data, pictures):
    array, folder = (open_source(str(path)).labelled() for path in (data / "train.npz", pictures))
    folder = folder.labelled(array.class_names)
    rows = np.array([int(folder.path(i).split("/")[-1][:-4]) for i in range(len(folder))])
    for a, b in zip(folder.read(np.arange(101), View(8)), array.read(rows, View(8)), strict=True):
        assert np.array_equal(a, b)


def test_litter_and_loops_are_passed_over(tmp_path):
    for name in ("e\u0301/a.png", "b/deep/c.png", "__MACOSX/b/._c.png", ".git/d.png", "b/._c.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        CLEAN.save(tmp_path / name)
    for name in (".DS_Store", "b/Thumbs.db", "b/desktop.ini", "notes.txt"):
        (tmp_path / name).write_bytes(b"\0\1")
    (tmp_path / "b/up").symlink_to(tmp_path)
    source = open_source(str(tmp_path)).labelled()
    assert (len(source), source.class_names) == (2, ("b", "é"))


@pytest.mark.parametrize(
    "content",
    [
        "set/café 1.png 1\nset/b,c.png 0".encode(),
        "set\\café 1.png 1\r\n\r\nset\\b,c.png 0 \r\n".encode("utf-8-sig"),
        "set/café 1.png\t1\r\nset/b,c.png\t0\r\n".encode("utf-16"),
        'My list 2\npath,label\nset/café 1.png,1\n"set/b,c.png",0\n,\n'.encode("cp1252"),
        "id;Class;File name;note\n7;1;set/café 1.png;a\n8;0;set/b,c.png\n;;;\n".encode(),
        '```\nlabel,path\n1,set/café 1.png\n0,"set/b,c.png"\n```\n'.encode(),
        '"set/café 1.png";"1,0";\n"set/b,c.png";0;\n'.encode(),
    ],
)
def test_lists_read_alike_however_they_were_saved(tmp_path, content):
    for name in ("images_classic/set", "benchmark_imglist/id"):
        (tmp_path / name).mkdir(parents=True)
    paths = [str(tmp_path / "images_classic/set" / name) for name in ("café 1.png", "b,c.png")]
    for path in paths:
        CLEAN.save(path)
    (listing := tmp_path / "benchmark_imglist/id/test.txt").write_bytes(content)
    source = open_source(str(listing)).labelled()
    assert (source.pictures, list(source.known_labels)) == (paths, [1, 0])


@pytest.mark.parametrize("form", ["{},{}", "{} {}", '"{}";"{}"', "{}\t{}"])
def test_a_list_may_name_its_classes(pictures, tmp_path, form):
    rows = [
        ("path", "label"),
        (f"{pictures}/red/0.png", "red fox"),
        (f"{pictures}/blue/2.png", "b"),
    ]
    (tmp_path / "a.csv").write_text("\n".join(form.format(*row) for row in rows))
    source = open_source(str(tmp_path / "a.csv")).labelled()
    assert [source.class_names[i] for i in source.known_labels] == ["red fox", "b"]


@pytest.mark.parametrize("gap", ",;\t")
@given(st.lists(st.from_regex(r"[aé][a 1,;]{0,6}[a1]", fullmatch=True), min_size=1, max_size=4))
def test_class_names_read_back_from_what_the_csv_module_writes(
    pictures, tmp_path_factory, gap, names
):
    image, path = f"{pictures}/red/0.png", tmp_path_factory.mktemp("list") / "a.csv"
    with open(path, "w", newline="", encoding="utf-8-sig") as file:
        rows = [("file", "class"), *((image, name) for name in ["grade 1", "a, b; c", *names])]
        csv.writer(file, delimiter=gap).writerows(rows)
    source = open_source(str(path)).labelled()
    assert [(image, source.class_names[i]) for i in source.known_labels] == rows[1:]


@pytest.mark.parametrize(
    "first, rest, count",
    [
        ("set/a,cat", "set/b.png,dog", 2),
        ("a,dog", "b.png,dog", 2),
        ("img7 1", "b.png 1", 2),
        ("Table 1", "b.png 1", 1),
        ("file/path,label", "set/b.png,dog", 1),
    ],
)
def test_a_first_row_without_a_suffix_is_not_taken_for_a_heading(tmp_path, first, rest, count):
    (tmp_path / "set").mkdir()
    for name in ("b.png", "set/b.png"):
        CLEAN.save(tmp_path / name)
    (tmp_path / "a.csv").write_text(f"{first}\n{rest}\n")
    assert len(open_source(str(tmp_path / "a.csv"))) == count


@pytest.mark.parametrize("label", ["0", "cat"])
def test_a_missing_label_matters_only_where_labels_do(pictures, tmp_path, label):
    (tmp_path / "a.csv").write_text(f"{pictures}/red/0.png,{label}\n{pictures}/red/3.png,\n")
    source = open_source(str(tmp_path / "a.csv"))
    assert source.path(1) == f"{pictures}/red/3.png"
    with pytest.raises(UserError, match="no label for .*3.png"):
        source.labelled()


@pytest.mark.parametrize("note", ['"open', "one,two"])
def test_a_stray_quote_or_cell_loses_no_row(pictures, tmp_path, note):
    rows = [f"{pictures}/red/0.png,a,{note}", f"{pictures}/red/3.png,b,fine"]
    (tmp_path / "a.csv").write_text("\n".join(["path,label,note", *rows]))
    with pytest.raises(UserError, match="Check the quotes"):
        open_source(str(tmp_path / "a.csv"))


def test_a_line_without_its_label_is_named(pictures, tmp_path):
    (tmp_path / "a.txt").write_text(f"{pictures}/red/0.png 0\n{pictures}/red/3.png zero\n")
    with pytest.raises(UserError, match="line 2"):
        open_source(str(tmp_path / "a.txt"))


def test_small_classes_keep_a_training_image_and_are_repeated(tmp_path):
    labels = np.repeat([0, *range(1, 21)], [40, *[1] * 20])
    np.savez(tmp_path / "a", images=np.zeros((60, 4, 4), np.uint8), labels=labels)
    keys = {"train": f"{tmp_path}/a.npz", "val_fraction": 0.1, "calibration_fraction": 0.2}
    split = roles.assign(config.default().data.to_dict() | keys)
    assert set(split.train.known_labels) == set(labels) and len(split.calibration) == 19
    assert set(np.bincount(roles.balanced(split.train).known_labels)) == {15}


def test_a_large_npz_is_mapped_and_not_loaded(tmp_path):
    pixels = np.broadcast_to(
        np.arange(6000, dtype=np.uint8)[:, None, None, None], (6000, 32, 32, 3)
    )
    np.savez_compressed(tmp_path / "a", images=pixels)
    source: Source = open_source(str(tmp_path / "a.npz"))
    assert isinstance(source.pictures, np.memmap)
    assert np.array_equal(source.read(np.array([5999, 3]), View(32))[0], pixels[[5999, 3]])


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    path = files.Path(tmp_path / "table.md")
    with files.writing(path) as slow:
        slow.write(b"the longer table")
        files.write(path, "short")
        assert path.read_text() == "short"
    assert [p.read_text() for p in tmp_path.iterdir()] == ["the longer table"]
