"""Twin files: the time-series archives keep a data set as `X_TRAIN` and `X_TEST`."""

from collections.abc import Sequence
from pathlib import Path

from densenet_jax.data.examples import list_names
from densenet_jax.errors import UserError


def find_test_file(path: Path) -> Path | None:
    """Find the `X_TEST` beside an `X_TRAIN`.

    Args:
        path: Any file.

    Returns:
        The test file, or None if `path` has no such twin.
    """
    stem, _, split = path.stem.rpartition("_")
    spellings = {"TRAIN": "TEST"}
    # A competition's `x_test.csv` has no targets, so CSV files pair up only in capitals.
    if path.suffix != ".csv":
        spellings |= {"train": "test", "Train": "Test"}
    twin = path.with_name(f"{stem}_{spellings.get(split)}{path.suffix}")
    return twin if split in spellings and twin.is_file() else None


def find_training_file(folder: Path, endings: Sequence[str]) -> Path | None:
    """Find the `X_TRAIN` of a folder that holds a pair of twins.

    Args:
        folder: Any folder.
        endings: The formats to look for, the preferred one first.

    Returns:
        The training file, or None if the folder holds no pair.
    """
    files = [
        path
        for path in sorted(folder.glob("[!.]*"))
        if path.suffix.lower() in endings and path.is_file() and find_test_file(path)
    ]
    # Some folders also hold each channel alone, as `XDimension1_TRAIN`. Those are passed over.
    files = [path for path in files if path.stem[: -len("_TRAIN")] == folder.name] or files
    if len({path.stem for path in files}) > 1:
        raise UserError(f"{folder} holds several data sets; name one of {list_names(files)}")
    return min(files, key=lambda path: endings.index(path.suffix.lower()), default=None)
