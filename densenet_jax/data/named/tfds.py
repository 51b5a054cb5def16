"""Supervised image data sets of TensorFlow Datasets, read without TensorFlow."""

import os
import sys
import threading
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np

from densenet_jax.data.examples import Examples, RawDataset, Request, list_names
from densenet_jax.data.readers.pictures.stream import Pictures, read_pictures
from densenet_jax.errors import UserError
from densenet_jax.files.paths import PathLike, expand_home

SPLITS = ("train", "validation", "test")


class _RecordField:
    """One feature of a TFDS data source's records, which several threads may index at once."""

    def __init__(self, records: Any, key: str) -> None:
        self._records, self._key, self._lock = records, key, threading.Lock()

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, position: int) -> Any:
        with self._lock:
            return self._records[position][self._key]


def read_tfds(name: str, request: Request, data_dir: PathLike | None) -> RawDataset:
    """Read a data set of TFDS, preparing it first if need be.

    Args:
        name: `NAME[/CONFIG][:VERSION]`.
        request: How to read its pictures.
        data_dir: The folder of prepared data sets, or None for TFDS's own.

    Returns:
        Its training, validation and test splits, as far as it has them with labels.
    """
    # Without this, Google's libraries try the network to see whether they run in its cloud.
    os.environ.setdefault("NO_GCE_CHECK", "true")
    try:
        with redirect_stdout(sys.stderr):  # TFDS prints its progress.
            return _read_splits(_find_builder(name, data_dir and expand_home(data_dir)), request)
    except UserError:
        raise
    except Exception as error:  # A builder is a program of its own, and may raise anything.
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, ImportError) and "tensorflow" in str(error).lower():
            raise UserError(
                f"tfds:{name} needs TensorFlow to be prepared; install that and try "
                "again, or prepare it elsewhere with `tfds build --file_format=array_record`"
            ) from error
        raise UserError(f"cannot load tfds:{name}: {type(error).__name__}: {cause}") from error


def _find_builder(name: str, data_dir: PathLike | None) -> Any:
    """Do what `tfds.builder` does, except that it asks a cloud host about an unknown name."""
    from tensorflow_datasets.core import naming, read_only_builder, registered

    parsed, settings = naming.parse_builder_name_kwargs(name)
    if parsed.namespace:
        raise UserError(f"tfds:{name} is a community data set; prepare it and give its plain name")
    try:
        return read_only_builder.builder_from_files(name, data_dir=data_dir)
    except registered.DatasetNotFoundError:
        pass
    try:
        builder_class = registered.imported_builder_cls(parsed.name)
    except registered.DatasetNotFoundError as error:
        raise UserError(
            f"tfds:{name} is neither prepared nor known; check the name and --data-dir"
        ) from error
    return builder_class(data_dir=data_dir, file_format="array_record", **settings)


def _read_splits(builder: Any, request: Request) -> RawDataset:
    import tensorflow_datasets as tfds

    name, keys = f"tfds:{builder.name}", builder.info.supervised_keys
    if not keys or not isinstance(builder.info.features[keys[0]], tfds.features.Image):
        raise UserError(f"{name} is not a supervised data set of images")
    if not builder.is_prepared():
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=config)
    if not builder.info.available_file_formats() & tfds.core.FileFormat.with_random_access():
        raise UserError(
            f"{name} is prepared as TFRecord, which needs TensorFlow; prepare it in another "
            "--data-dir, with `tfds build --file_format=array_record`"
        )
    if "train" not in builder.info.splits:
        raise UserError(f"{name} has no train split, only {list_names(list(builder.info.splits))}")
    image, label = keys[:2]
    classes = tuple(getattr(builder.info.features[label], "names", ()))
    # Decoding is left to Pillow in our threads, and skipped for features that we do not use.
    skip = {key: tfds.decode.SkipDecoding() for key in builder.info.features if key != label}
    splits = {}
    for split in filter(builder.info.splits.__contains__, SPLITS):
        records = builder.as_data_source(split, decoders=skip)
        labels = np.array([record[label] for record in records])
        # A split whose labels are kept secret has -1 for all of them, and cannot be scored.
        if split == "train" or not (classes and (labels == -1).all()):
            pictures: Any = _RecordField(records, image)
            splits[split] = Examples(f"{name} ({split})", pictures, labels, classes)
    raw = _read_as_usual(splits, request).add_files(*builder.data_path.iterdir())
    unused = [split for split in builder.info.splits if split not in splits]
    return raw.add_note(f"{name}: splits not used: {list_names(unused)}") if unused else raw


def _read_as_usual(splits: dict[str, Examples], request: Request) -> RawDataset:
    """Crop and augment photographs as is usual for such data sets, unless `--crop` is given."""
    if request.reading.crop:
        return read_pictures(splits, request)
    crop = None if request.format else "center"
    raw = read_pictures(splits, replace(request, reading=replace(request.reading, crop=crop)))
    train = raw.splits["train"]
    assert isinstance(train.inputs, Pictures)
    if not train.inputs.photographs:
        return raw
    train = replace(train, inputs=replace(train.inputs, may_crop=raw.format.crop == "center"))
    return replace(raw, splits={**raw.splits, "train": train}, augment_by_default=True)
