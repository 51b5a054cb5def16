"""Street View House Numbers: the cropped digits, with the extra set as the papers use it."""

from pathlib import Path

import numpy as np

from densenet_jax.data.dataset import Augmentation
from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset
from densenet_jax.data.named.digits import DIGIT_NAMES
from densenet_jax.data.named.downloads import Download, make_damage_error
from densenet_jax.data.readers.arrays import join_pictures

SHAPE = (32, 32, 3)
DOWNLOADS = {
    part: Download(f"http://ufldl.stanford.edu/housenumbers/{part}_32x32.mat", checksum)
    for part, checksum in {
        "train": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
        "extra": "a133a4beb38a00fcdda90c9489e0c04f900b660ce8a316a5e854838379a71eb3",
        "test": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
    }.items()
}


def read_svhn(data_dir: Path) -> RawDataset:
    """Read the data set, downloading it first if need be.

    Args:
        data_dir: The data folder.

    Returns:
        The test split, and a training split of the `train` and `extra` files together.
    """
    folder = data_dir if (data_dir / DOWNLOADS["train"].name).is_file() else data_dir / "svhn"
    paths = {part: download.fetch(folder) for part, download in DOWNLOADS.items()}
    splits = {}
    for split, parts in {"train": ("train", "extra"), "test": ("test",)}.items():
        images, labels = zip(*(_read_mat(paths[part]) for part in parts), strict=True)
        inputs = join_pictures(images)
        splits[split] = Examples(f"{folder} ({split})", inputs, np.concatenate(labels), DIGIT_NAMES)
    raw = RawDataset(splits, InputFormat(SHAPE), augmentation=Augmentation(shift=4))
    return raw.add_files(*paths.values())


def _read_mat(path: Path) -> tuple[np.ndarray, np.ndarray]:
    from scipy.io import loadmat

    try:
        content = loadmat(path, variable_names=("X", "y"))
        images, labels = np.moveaxis(content["X"], -1, 0), content["y"].ravel()
    except Exception as error:  # SciPy has no one error for a broken file.
        raise make_damage_error(path, error) from error
    if images.shape != (len(labels), *SHAPE) or images.dtype != np.uint8:
        raise make_damage_error(path, f"its images are {images.dtype} of shape {images.shape}")
    if (wrong := np.flatnonzero(~np.isin(labels, range(1, 11)))).size:
        raise make_damage_error(path, f"row {wrong[0]} has the label {labels[wrong[0]]}")
    return images, labels.astype(np.int32) % 10  # The digit 0 is stored as 10.
