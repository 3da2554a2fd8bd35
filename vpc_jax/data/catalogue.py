"""The paper's data sets by name, as `catalogue:NAME`. docs/data.md credits them and the sums."""

import dataclasses
import os

from vpc_jax.errors import require_known


@dataclasses.dataclass(frozen=True)
class Entry:
    """`path` is the source within the entry's folder. Without a checksum, it comes by hand."""

    path: str
    url: str
    checksum: str = ""
    megabytes: int = 0
    without_imagenet_1k: bool = False


_ODIN = "https://www.dropbox.com/s/raw"
_MOS = "http://pages.cs.wisc.edu/~huangrui/imagenet_ood_dataset"
# A string is another source.
SETS: dict[str, Entry | str] = {
    "cifar10": "tfds:cifar10:test",
    "cifar100": "tfds:cifar100:test",
    "svhn": "tfds:svhn_cropped:test",
    "textures": "tfds:dtd:all",
    "places365": "tfds:places365_small:test",
    "imagenet": "tfds:imagenet2012:validation",
    "svhn_test": Entry(
        "test_32x32.mat",
        "http://ufldl.stanford.edu/housenumbers/test_32x32.mat",
        "sha256:cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
        64,
    ),
    "places365_val": Entry(
        "",
        "http://data.csail.mit.edu/places/places365/val_256.tar",
        "sha256:24b4e639ef12a0012af525bc4cb443e4ab4aaea8369a1fb009b70e4a4aad5d48",
        525,
    ),
    "places365_test": Entry(
        "",
        "http://data.csail.mit.edu/places/places365/test_256.tar",
        "sha256:037ee8180369bdde46636341b92900d4bcb8ea000c026a1fd3e0e9827a8702a1",
        4737,
    ),
    "random_300k": Entry(
        "300K_random_images.npy",
        "https://people.eecs.berkeley.edu/~hendrycks/300K_random_images.npy",
        "md5:64ca64357de98351f28454274a112dc3",
        922,
    ),
    "lsun_crop": Entry(
        "", f"{_ODIN}/fhtsw1m3qxlwj6h/LSUN.tar.gz", "md5:458a0a0ab8e5f1cb4516d7400568e460", 20
    ),
    "isun": Entry(
        "", f"{_ODIN}/ssz7qxfqae0cca5/iSUN.tar.gz", "md5:be77b0f2c26fda898afac5f99645ee70", 20
    ),
    "imagenet_resize": Entry(
        "",
        f"{_ODIN}/kp3my3412u5k9rl/Imagenet_resize.tar.gz",
        "md5:0f9ff11d45babf2eff5fe12281d1ac31",
        20,
    ),
    "tiny_imagenet": Entry(
        "tiny-imagenet-200/val",
        "http://cs231n.stanford.edu/tiny-imagenet-200.zip",
        "md5:90528d7ca1a48142e341f4ef8d21d0de",
        250,
    ),
    "lsun_fix": Entry("", "https://drive.google.com/file/d/1KVWj9xpHfVwGcErH5huVujk9snhEGOxE"),
    "inaturalist": Entry(
        "", f"{_MOS}/iNaturalist.tar.gz", "md5:5be6ea8aa027d7b631916427b32cb335", 4000
    ),
    "sun": Entry("", f"{_MOS}/SUN.tar.gz", "md5:8469c3ada62211477954ec1be53b12d0", 4000),
    "places": Entry("", f"{_MOS}/Places.tar.gz", "md5:b5cb5eba2754ae2a28beea8718db699a", 200),
    "imagenet21k_p": Entry("", "https://image-net.org", without_imagenet_1k=True),
}


def entry(name: str) -> Entry | str:
    require_known("catalogue set", name, SETS)
    return SETS[name]


def folder(name: str, directory: str) -> str:
    """Beside the tfds sets, or in tfds's default folder on this host if those are remote."""
    choices = directory, os.environ.get("TFDS_DATA_DIR", ""), "~/tensorflow_datasets"
    root = next(choice for choice in choices if choice and "://" not in choice)
    return os.path.join(os.path.abspath(os.path.expanduser(root)), "catalogue", name)
