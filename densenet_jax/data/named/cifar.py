"""CIFAR-10 and CIFAR-100, in the binary or the Python version, extracted or not."""

import gzip
import io
import math
import pickle
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from densenet_jax.data.dataset import Augmentation
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset
from densenet_jax.data.named.downloads import Download, make_damage_error
from densenet_jax.data.readers.arrays import join_pictures

SHAPE = (32, 32, 3)
IMAGE_BYTES = math.prod(SHAPE)
MAX_MEMBER_BYTES = 256 << 20


@dataclass(frozen=True)
class Cifar:
    """The reader of one CIFAR data set. Its fields say where the two versions keep each part."""

    download: Download
    binary_folder: str
    python_folder: str
    batches: dict[str, tuple[str, ...]]  # Each split's files. The binary version adds `.bin`.
    batch_sizes: dict[str, int]  # The number of images in one file of each split.
    label_bytes: int  # A binary record starts with so many labels, and we use the last.
    names_file: str  # The file of class names in the binary version.
    python_meta: str  # The same in the Python version.
    python_prefix: str  # What the Python version puts before `labels` and `label_names`.

    def __call__(self, data_dir: Path) -> RawDataset:
        """Read the data set, downloading it first if need be.

        Args:
            data_dir: The data folder.

        Returns:
            The training and test splits.
        """
        path = self._locate(data_dir)
        try:
            files = self._read_files(path)
            binary = self.names_file in files
            classes = self._read_classes(files, binary)
            splits = {
                split: self._read_split(path, files, split, binary, classes)
                for split in self.batches
            }
        except KeyError as error:
            raise make_damage_error(path, f"it lacks {error}") from error
        except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
            raise make_damage_error(path, error) from error
        augmentation = Augmentation(flip=True, shift=4)
        raw = RawDataset(
            splits, InputFormat(SHAPE), augmentation=augmentation, augment_by_default=True
        )
        return raw.add_files(*(path / name for name in files) if path.is_dir() else [path])

    def _locate(self, data_dir: Path) -> Path:
        """Return the first copy that the data folder has, or else download the binary archive."""
        folders = (self.binary_folder, self.python_folder)
        if data_dir.name in folders and data_dir.is_dir():
            return data_dir
        archives = (self.download.name, self.download.name.replace("binary", "python"))
        copies = (data_dir / name for name in (*folders, *archives))
        return next(filter(Path.exists, copies), None) or self.download.fetch(data_dir)

    def _read_files(self, path: Path) -> dict[str, bytes]:
        """Return the content of the files that we need, by name. An archive is never extracted."""
        batches = [
            name + end for names in self.batches.values() for name in names for end in ("", ".bin")
        ]
        wanted = {*batches, self.names_file, self.python_meta}
        if path.is_dir():
            return {name: (path / name).read_bytes() for name in wanted if (path / name).exists()}
        files = {}
        with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if member.size > MAX_MEMBER_BYTES:
                    raise ValueError(f"{name} is too large")
                if name in wanted and member.isfile() and (file := archive.extractfile(member)):
                    files[name] = file.read()
            stream.read(MAX_MEMBER_BYTES)  # gzip checks its CRC only at the very end.
        return files

    def _read_classes(self, files: dict[str, bytes], binary: bool) -> tuple[str, ...]:
        if binary:
            return tuple(files[self.names_file].decode().split())
        if self.python_meta not in files:
            raise KeyError(self.names_file)
        return tuple(_unpickle(files[self.python_meta])[f"{self.python_prefix}label_names"])

    def _read_split(
        self,
        path: Path,
        files: dict[str, bytes],
        split: str,
        binary: bool,
        classes: tuple[str, ...],
    ) -> Examples:
        names, size = self.batches[split], self.batch_sizes[split]
        images = []
        labels = np.empty((len(names), size), np.int32)
        for index, name in enumerate(names):
            if binary:
                content = np.frombuffer(files[f"{name}.bin"], np.uint8)
                if len(content) != size * (self.label_bytes + IMAGE_BYTES):
                    raise ValueError(f"{name}.bin does not hold {size:,} images")
                records = content.reshape(size, -1)
                pixels, labels[index] = records[:, -IMAGE_BYTES:], records[:, self.label_bytes - 1]
            else:
                batch = _unpickle(files[name])
                pixels, labels[index] = batch["data"].array, batch[f"{self.python_prefix}labels"]
            images.append(np.moveaxis(pixels.reshape(size, SHAPE[-1], *SHAPE[:-1]), 1, -1))
        return Examples(f"{path} ({split})", join_pictures(images), labels.ravel(), classes)


class _StandIn:
    """Takes the place of each NumPy class that a batch names, so that a pickle can run no code."""

    def __init__(self, *arguments: object) -> None:
        self.array = np.empty(0, np.uint8)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        content = state[-1]  # An array's state ends with its bytes. A dtype's does not.
        if isinstance(content, str | bytes):
            content = content.encode("latin-1") if isinstance(content, str) else content
            self.array = np.frombuffer(content, np.uint8)


class _DataUnpickler(pickle.Unpickler):
    """Refuses every class and function but the three that make a NumPy array."""

    def find_class(self, module: str, name: str) -> Any:
        """Return the stand-in for those three."""
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _StandIn
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which CIFAR never does")


def _unpickle(content: bytes) -> dict[str, Any]:
    try:
        return dict(_DataUnpickler(io.BytesIO(content), encoding="latin-1").load())
    except Exception as error:  # A broken pickle can raise nearly anything.
        raise ValueError(error) from error


CIFAR10 = Cifar(
    Download(
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    ),
    binary_folder="cifar-10-batches-bin",
    python_folder="cifar-10-batches-py",
    batches={"train": tuple(f"data_batch_{i}" for i in range(1, 6)), "test": ("test_batch",)},
    batch_sizes={"train": 10_000, "test": 10_000},
    label_bytes=1,
    names_file="batches.meta.txt",
    python_meta="batches.meta",
    python_prefix="",
)
CIFAR100 = Cifar(
    Download(
        "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    ),
    binary_folder="cifar-100-binary",
    python_folder="cifar-100-python",
    batches={"train": ("train",), "test": ("test",)},
    batch_sizes={"train": 50_000, "test": 10_000},
    label_bytes=2,
    names_file="fine_label_names.txt",
    python_meta="meta",
    python_prefix="fine_",
)
