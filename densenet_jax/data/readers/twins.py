"""The time-series archives' pairs of files, `X_TRAIN` and `X_TEST`."""

from pathlib import Path

from densenet_jax.data.examples import list_names
from densenet_jax.errors import UserError

TABLE_ENDINGS = (".tsv", ".txt", ".csv", ".tab", ".dat", ".data", "")
# An archive's folder holds the same data in several formats; the first of these is read.
PREFERRED = (".ts", *TABLE_ENDINGS)


def twin_of(path: Path) -> Path | None:
    """The `X_TEST` beside an `X_TRAIN`."""
    stem, _, split = path.stem.rpartition("_")
    # The `x_test.csv` of a competition has no targets, so a CSV pairs up only in capitals.
    spellings = {"TRAIN": "TEST"} | (
        {} if path.suffix == ".csv" else {"train": "test", "Train": "Test"}
    )
    twin = path.with_name(f"{stem}_{spellings.get(split)}{path.suffix}")
    return twin if split in spellings and twin.is_file() else None


def training_file(folder: Path) -> Path | None:
    """The `X_TRAIN` of a folder that holds such a pair."""
    files = [
        path
        for path in sorted(folder.glob("[!.]*"))
        if path.suffix.lower() in PREFERRED and path.is_file() and twin_of(path)
    ]
    # Some folders also hold each channel alone, as `XDimension1_TRAIN`.
    files = [path for path in files if path.stem[: -len("_TRAIN")] == folder.name] or files
    if len({path.stem for path in files}) > 1:
        raise UserError(f"{folder} holds several data sets; name one of {list_names(files)}")
    return min(files, key=lambda path: PREFERRED.index(path.suffix.lower()), default=None)
