"""Checking where a report will go, before the work that makes it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from densenet_jax.errors import UserError
from densenet_jax.files.paths import PathLike
from densenet_jax.files.writing import check_writable, refuse_overwriting

FIGURE_ENDINGS = (".png", ".svg", ".pdf")


def check_destination(
    path: PathLike, endings: Sequence[str], inputs: Iterable[PathLike] = ()
) -> str:
    """The ending of `path`, if it is one of `endings` and writing there would lose no input."""
    ending = Path(path).suffix.lower()
    if ending not in endings:
        raise UserError(f"cannot write {path}: give a name that ends in {' or '.join(endings)}")
    check_writable(path)
    if Path(path).exists():
        refuse_overwriting(path, inputs)
    return ending
