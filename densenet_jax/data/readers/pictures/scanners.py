"""The files of medical scanners, which we do not read but recognise, to point to a recipe."""

import re
from collections.abc import Sequence
from pathlib import Path

from densenet_jax.errors import UserError

SCANNER_NAME = re.compile(r"\.(?:(dcm|dicom|ima)|nii|nii\.gz)$", re.IGNORECASE)


def refuse_scanner_files(paths: Sequence[Path], pictures: int = 0) -> None:
    """Refuse DICOM and NIfTI files, unless they are the lesser part of the data.

    Args:
        paths: Files that are no pictures.
        pictures: How many pictures lie beside them.
    """
    found = [(path, match) for path in paths if (match := SCANNER_NAME.search(path.name))]
    if len(found) > pictures:
        path, kind = found[0][0], "DICOM" if found[0][1][1] else "NIfTI"
    elif len(paths) > pictures and _starts_like_dicom(path := paths[len(paths) // 2]):
        kind = "DICOM"  # Scanners often name their files by a number, without an ending.
    else:
        return
    raise UserError(
        f"{path} is a {kind} file, whose window and spacing are yours to choose; convert such "
        'files with the recipe under "DICOM and NIfTI" in docs/pictures.md'
    )


def _starts_like_dicom(path: Path) -> bool:
    if not path.is_file():  # Opening a pipe would wait for ever.
        return False
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False
