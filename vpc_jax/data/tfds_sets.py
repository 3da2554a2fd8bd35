"""TensorFlow Datasets, read without TensorFlow. Only preparing and converting need it."""

import dataclasses
import functools
import importlib.util
import os
import re
import tempfile
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
import tqdm

from vpc_jax import files
from vpc_jax.data.source import Records, Source
from vpc_jax.errors import UserError, require

_NAME = re.compile(r"([\w/=,.-]+?(?::\d+\.[\d*]+\.[\d*]+)?):(.+)")
_ARRAY_RECORD = tfds.core.FileFormat.ARRAY_RECORD
_HELD_BYTES = 2**28  # A split up to this size is read once and kept, still encoded.
_MANUAL = {"imagenet2012": ["ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"]}


def parse(text: str) -> tuple[str, str]:
    if not (match := _NAME.fullmatch(text)):
        raise UserError(f"'tfds:{text}' is incomplete. Write tfds:NAME:SPLIT, as tfds:dtd:all.")
    return match[1], match[2]


def builder(name: str, directory: str) -> Any:
    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # Or it asks a public bucket for metadata.
    try:
        made = tfds.builder(name, data_dir=directory or None)
    except (tfds.core.DatasetNotFoundError, ValueError, AssertionError) as error:
        raise UserError(f"tfds has no data set '{name}'. Check its name and version.") from error
    # A builder reads a set's further formats from its folder, but does not then offer them.
    stored = made.info.as_proto.alternative_file_formats
    made.info.alternative_file_formats[:] = map(tfds.core.FileFormat, stored)
    return made


def is_ready(made: Any) -> bool:
    return made.is_prepared() and _ARRAY_RECORD in made.info.available_file_formats()


def missing_by_hand(made: Any) -> str:
    """What the user must fetch before `prepare` can work, or nothing."""
    if made.is_prepared() or not made.MANUAL_DOWNLOAD_INSTRUCTIONS:
        return ""
    folder = tfds.core.Path(made.data_dir_root) / "downloads" / "manual"
    if made.name not in _MANUAL:
        said = " ".join(made.MANUAL_DOWNLOAD_INSTRUCTIONS.split())
        return "" if folder.exists() else f"{made.name} into {folder}. {said}"
    absent = [name for name in _MANUAL[made.name] if not (folder / name).exists()]
    return f"{' and '.join(absent)} from {made.info.homepage} into {folder}" if absent else ""


def downloads(made: Any) -> dict[str, int]:
    """The addresses that `prepare` may fetch, with their sizes in bytes."""
    infos = {} if made.is_prepared() or made.MANUAL_DOWNLOAD_INSTRUCTIONS else made.url_infos
    if infos is None:
        infos = {}
        listed = tfds.core.tfds_path() / "url_checksums" / f"{made.name}.txt"
        if listed.exists():
            infos = tfds.download.checksums.load_url_infos(listed)
    fetched = tfds.core.Path(made.data_dir_root) / "downloads"
    return {
        url: int(info.size)
        for url, info in infos.items()
        if not (info.filename and (fetched / "manual" / info.filename).exists())
    }


def require_tensorflow(name: str) -> None:
    require(
        importlib.util.find_spec("tensorflow"),
        f"Preparing tfds:{name} needs TensorFlow, once. In the checkout, run: "
        "pip install '.[tfds]'. --config=demo needs no download.",
    )


def _add_array_records(made: Any) -> None:
    """Copies each TFRecord shard. The set's description names the copy only once it is whole."""
    from array_record.python.array_record_module import ArrayRecordWriter

    folder = tfds.core.Path(made.data_dir)
    for shard in tqdm.tqdm(sorted(folder.glob("*.tfrecord-*")), f"convert {made.name}"):
        with tempfile.NamedTemporaryFile() as staged:
            writer = ArrayRecordWriter(staged.name, "group_size:1")
            reader = tfds.core.file_adapters.TfRecordFileAdapter.make_tf_data(os.fspath(shard))
            for record in reader.as_numpy_iterator():
                writer.write(record)
            writer.close()
            files.write(folder / shard.name.replace(".tfrecord-", ".array_record-"), staged.read())
    info = files.read_json(folder / "dataset_info.json")
    others = [*info.get("alternativeFileFormats", []), _ARRAY_RECORD.value]
    files.write_json(
        folder / "dataset_info.json",
        {"fileFormat": "tfrecord", **info, "alternativeFileFormats": others},
    )


def prepare(made: Any) -> None:
    """Builds the set as ArrayRecord, or adds that format beside TFRecord files, which stay."""
    if made.is_prepared():
        require(
            made.info.file_format in (None, tfds.core.FileFormat.TFRECORD),
            f"{made.data_dir} is neither TFRecord nor ArrayRecord. Use another data.dir.",
        )
        _add_array_records(made)
        return
    try:
        made.download_and_prepare(
            file_format=_ARRAY_RECORD,
            download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        )
    except (
        tfds.download.DownloadError,
        tfds.download.download_manager.NonMatchingChecksumError,
    ) as error:
        raise UserError(f"Cannot download tfds:{made.name}: {error}") from error


@dataclasses.dataclass
class _Split(Records):
    """Opens its files anew in each process."""

    name: str
    split: str
    directory: str

    def __getstate__(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @functools.cached_property
    def records(self) -> Any:
        skip = {"image": tfds.decode.SkipDecoding()}
        return builder(self.name, self.directory).as_data_source(self.split, decoders=skip)

    def __len__(self) -> int:
        return len(self.records)

    def read(self, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
        examples = self.records.__getitems__(rows.tolist())
        return [e["image"] for e in examples], np.array([e.get("label", -1) for e in examples])


def open_split(text: str, directory: str) -> Source:
    name, split = parse(text)
    info, store = builder(name, directory).info, _Split(name, split, directory)
    require("image" in info.features, f"tfds:{name} has no feature named 'image'.")
    try:
        count = len(store)
    except (ValueError, KeyError, AssertionError) as error:
        raise UserError(
            f"tfds:{name} has no split '{split}'. It has: {list(info.splits)}."
        ) from error
    classes = getattr(dict(info.features.items()).get("label"), "names", None)
    size = count * sum(s.num_bytes for s in info.splits.values()) / info.splits.total_num_examples
    if size > _HELD_BYTES:
        return Source.of(f"tfds:{text}", store, classes and np.arange(len(classes)), classes)
    pictures, labels = store.read(np.arange(count))
    return Source.of(f"tfds:{text}", pictures, labels if classes else None, classes)


def imagenet_classes() -> set[str]:
    names = tfds.core.tfds_path("datasets/imagenet2012/labels.txt")
    return set(names.read_text().split())
