"""What a file holds, so that an output only ever replaces an earlier output of its own kind."""

import zipfile
from collections.abc import Iterable
from enum import Enum

from densenet_jax.errors import UserError
from densenet_jax.files.paths import Location, PathLike, locate
from densenet_jax.files.writing import check_writable, refuse_overwriting

CHECKPOINT_ENDING = ".checkpoint.npz"


class Kind(Enum):
    """The kinds of output. Each value is what a message calls it."""

    WEIGHTS = "a model"
    CHECKPOINT = "a checkpoint"
    HISTORY = "a history"


def check_output(path: PathLike, kind: Kind, inputs: Iterable[PathLike] = ()) -> Location:
    """Resolve an output's `path`, and refuse it now if writing there would fail or lose anything.

    Args:
        path: As the user gave it.
        kind: What is to be written. Only a file of this kind, or an empty one, may be replaced.
        inputs: The files that the same command reads.

    Returns:
        The resolved path.
    """
    output = locate(path)
    check_writable(output)
    if not output.path.exists():
        return output
    refuse_overwriting(output, inputs)
    if output.path.stat().st_size and (found := identify(output)) is not kind:
        held = f"holds {found.value}" if found else f"exists, and is not {kind.value}"
        raise UserError(
            f"{output} {held}, and would be lost: choose another output, or remove the file"
        )
    return output


def identify(file: Location) -> Kind | None:
    """Tell which of our outputs `file` is, from the start of its content. None if it is none."""
    try:
        with zipfile.ZipFile(file) as archive:
            keys = {name.removesuffix(".npy") for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile):
        # `--restart` must be able to replace a checkpoint that is damaged past recognition.
        return Kind.CHECKPOINT if file.typed.endswith(CHECKPOINT_ENDING) else None
    if "checkpoint/description" in keys:
        return Kind.CHECKPOINT
    if "description" in keys and "params/stem_conv/kernel" in keys:
        return Kind.WEIGHTS
    if "history/description" in keys or keys == {"errors"}:  # The latter is the original's.
        return Kind.HISTORY
    return None
