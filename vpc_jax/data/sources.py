"""Opens what a user names as a SOURCE."""

import dataclasses
import os

from vpc_jax.data import arrays, catalogue, downloads, folders, lists
from vpc_jax.data.source import Source
from vpc_jax.errors import require


def _open_entry(name: str, directory: str) -> Source:
    entry = catalogue.entry(name)
    if isinstance(entry, str):
        return open_ready(entry, directory)
    path = os.path.join(catalogue.folder(name, directory), entry.path)
    if entry.without_imagenet_1k:
        from vpc_jax.data import tfds_sets

        source = folders.open_folder(path, without=tfds_sets.imagenet_classes())
        require(
            all(c[0] == "n" and c[1:].isdigit() for c in source.class_names or ["?"]),
            f"{path} must hold one folder for each class, named as n01440764.",
        )
    else:
        source = _open_path(path, directory)
    return dataclasses.replace(source, name=f"catalogue:{name}")


def _open_path(path: str, directory: str) -> Source:
    require("://" not in path, f"Only tfds sets are read from a bucket. Mount or copy {path}.")
    require(os.path.exists(path), f"{path} does not exist. Check the path.")
    path = os.path.abspath(path)
    if os.path.isdir(path):
        return folders.open_folder(path)
    if path.lower().endswith(arrays.SUFFIXES):
        content = arrays.read(path)
        return Source.of(path, content["images"], content.get("labels"), content.get("class_names"))
    if path.lower().endswith(lists.SUFFIXES):
        return lists.open_list(path, os.path.expanduser(directory))
    require(
        folders.is_image(path),
        f"{path} is not a source. Use an image, a folder, a .txt list, or an .npz, .npy or .mat.",
    )
    return Source.of(path, [path])


def open_source(name: str, directory: str = "") -> Source:
    """`directory` holds tfds and catalogue sets, and stands for `{dir}` in a path."""
    downloads.ensure([name], directory)
    return open_ready(name, directory)


def open_ready(name: str, directory: str) -> Source:
    """A source that `downloads.ensure` has seen."""
    scheme, _, rest = name.partition(":")
    if scheme == "demo":
        from vpc_jax.data import demo

        return demo.load(rest)
    if scheme == "tfds":
        from vpc_jax.data import tfds_sets

        return tfds_sets.open_split(rest, directory)
    if scheme == "catalogue":
        return _open_entry(rest, directory)
    require(
        directory or "{dir}" not in name,
        f"'{name}' needs the folder that holds the data. Pass --config.data.dir=FOLDER.",
    )
    return _open_path(os.path.expanduser(name.replace("{dir}", directory)), directory)
