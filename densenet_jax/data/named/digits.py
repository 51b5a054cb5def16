"""The 1,797 handwritten digits of 8x8 pixels that come with scikit-learn."""

from pathlib import Path

import numpy as np

from densenet_jax.data.description import InputFormat
from densenet_jax.data.examples import Examples, RawDataset

DIGIT_NAMES = tuple("0123456789")
TEST_EXAMPLES = 360


def read_digits(data_dir: Path) -> RawDataset:
    """Read the digits from scikit-learn's own files.

    Args:
        data_dir: Not used, since nothing is downloaded.

    Returns:
        The training split, and the last 360 digits as the test split.
    """
    from sklearn.datasets import load_digits  # Slow to import.

    digits = load_digits()
    images = digits.images[..., None].astype(np.uint8)  # The values run from 0 to 16.
    parts = {"train": slice(-TEST_EXAMPLES), "test": slice(-TEST_EXAMPLES, None)}
    splits = {
        split: Examples("digits", images[part], digits.target[part], DIGIT_NAMES)
        for split, part in parts.items()
    }
    return RawDataset(splits, InputFormat(images.shape[1:], pixels=False))
