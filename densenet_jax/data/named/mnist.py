"""MNIST and Fashion-MNIST, from their gzipped IDX files."""

import gzip
import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from densenet_jax.data.dataset import Augmentation
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset
from densenet_jax.data.named.digits import DIGIT_NAMES
from densenet_jax.data.named.downloads import Download, make_damage_error
from densenet_jax.errors import UserError

MAX_IDX_BYTES = 1 << 30
FILES = {
    "train": ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
    "test": ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
}


@dataclass(frozen=True)
class Mnist:
    """The reader of one data set that is stored as MNIST is."""

    name: str
    url: str
    checksums: dict[str, tuple[str, str]]  # One for each name in FILES.
    classes: tuple[str, ...]
    augmentation: Augmentation
    # The other data set, and its first training labels. The two have the same file names and
    # sizes, so only the labels show that a folder holds the wrong one.
    lookalike: str
    lookalike_labels: tuple[int, ...]

    def __call__(self, data_dir: Path) -> RawDataset:
        """Read the data set, downloading it first if need be.

        Args:
            data_dir: The data folder.

        Returns:
            The training and test splits.
        """
        folder = data_dir / self.name
        if not folder.is_dir() and (data_dir / FILES["train"][0]).is_file():
            folder = data_dir
        splits, files = {}, []
        for split, names in FILES.items():
            images, labels = (
                Download(self.url + name, checksum).fetch(folder)
                for name, checksum in zip(names, self.checksums[split], strict=True)
            )
            files += [images, labels]
            inputs = _read_idx(images, axes=3)[..., None]
            splits[split] = Examples(str(labels), inputs, _read_idx(labels, axes=1), self.classes)
        if tuple(splits["train"].labels[: len(self.lookalike_labels)]) == self.lookalike_labels:
            raise UserError(f"{folder} holds {self.lookalike}, not {self.name}; change --data-dir")
        raw = RawDataset(splits, InputFormat(inputs.shape[1:]), augmentation=self.augmentation)
        return raw.add_files(*files)


def _read_idx(path: Path, axes: int) -> np.ndarray:
    try:
        with gzip.open(path) as file:
            magic, *shape = struct.unpack(f">{1 + axes}I", file.read(4 + 4 * axes))
            if magic != 0x800 + axes or math.prod(shape) > MAX_IDX_BYTES:
                raise ValueError("its header is not MNIST's")
            # Asking for one more byte makes gzip reach the end of the file and check its CRC.
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise make_damage_error(path, error) from error


MNIST = Mnist(
    "mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    {
        "train": (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        ),
        "test": (
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    },
    DIGIT_NAMES,
    Augmentation(shift=2),
    "fashion-mnist",
    (9, 0, 0, 3, 0, 2, 7, 2),
)
FASHION_MNIST = Mnist(
    "fashion-mnist",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    {
        "train": (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        ),
        "test": (
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
    },
    (
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    ),
    Augmentation(flip=True, shift=2),
    "mnist",
    (5, 0, 4, 1, 9, 2, 1, 3),
)
