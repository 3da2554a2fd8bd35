"""Opens what a user names as a SOURCE."""

import os

from vpc_jax.data import arrays
from vpc_jax.data.source import Source
from vpc_jax.errors import UserError, require


def open_source(name: str, directory: str = "") -> Source:
    """`{dir}` in the name stands for `directory`."""
    scheme, _, rest = name.partition(":")
    if scheme == "demo":
        from vpc_jax.data import demo

        return demo.load(rest)
    require(
        directory or "{dir}" not in name,
        f"'{name}' needs the folder that holds the data. Pass --config.data.dir=FOLDER.",
    )
    path = os.path.expanduser(name.replace("{dir}", directory))
    require(os.path.exists(path), f"{path} does not exist. Check the path.")
    path = os.path.abspath(path)
    if path.lower().endswith(arrays.SUFFIXES):
        content = arrays.read(path)
        return Source.of(path, content["images"], content.get("labels"), content.get("class_names"))
    raise UserError(f"{path} is not a source. Use an .npz, .npy or .mat file.")
