"""What a file holds, so that an output only ever replaces an earlier output of its own kind.

A file is recognised by its content. Where content cannot tell our file from a user's, as with a
figure, the writer puts `Kind.mark` into the file's metadata.
"""

import csv
import io
import json
import re
import struct
import zipfile
from collections.abc import Iterable
from enum import Enum
from typing import BinaryIO

from densenet_jax.errors import UserError
from densenet_jax.files.npz import STRAY_KEY
from densenet_jax.files.paths import Location, PathLike, locate
from densenet_jax.files.tables import FLOAT32_DIGITS, format_number
from densenet_jax.files.writing import check_writable, refuse_overwriting

CHECKPOINT_ENDING = ".checkpoint.npz"
METADATA_KEY = "densenet_jax"  # Where a PyTorch export keeps its description.


class Kind(Enum):
    """The kinds of output. Each value is what a message calls it."""

    WEIGHTS = "a model"
    CHECKPOINT = "a checkpoint"
    HISTORY = "a history"
    TORCH_EXPORT = "an export of ours for PyTorch"
    LASAGNE_EXPORT = "an export of ours for Lasagne"
    PREDICTIONS = "a file of predictions"
    REPORT = "a report of `evaluate`"
    CURVES = "a figure of `plot`"
    CONFUSION = "a figure of `evaluate`"
    HEATMAP = "a heatmap"

    @property
    def mark(self) -> str:
        """The text in a file's metadata that says that we wrote it as this kind."""
        return f"densenet-jax {self.name.lower()}"


_FIGURES = (Kind.CURVES, Kind.CONFUSION, Kind.HEATMAP)
# The name of a kind that is not listed may have any ending.
_ENDINGS = {
    Kind.TORCH_EXPORT: (".safetensors",),
    Kind.PREDICTIONS: (".csv", ".npz"),
    Kind.REPORT: (".csv",),
    **dict.fromkeys(_FIGURES, (".png", ".svg", ".pdf")),
}
_REPORT_HEADERS = (
    b"class,examples,predicted,correct,precision,recall,f1,mistaken_for\r\n",
    b"label,examples,predicted,correct,precision,recall,f1,auc\r\n",
    b"target,examples,rmse,mae,bias,r2\r\n",
)
# How Matplotlib begins these files. A document that only includes a figure begins differently.
_MATPLOTLIB_PDF = b"%PDF-1.4\n%\xac\xdc \xab\xba\n"
_MATPLOTLIB_SVG = b'<?xml version="1.0" encoding="utf-8" standalone="no"?>\n<!DOCTYPE svg PUBLIC'
_MOST_BYTES = 64 << 20  # How much of a file is read to recognise it.
_MOST_TABLE_BYTES = 1 << 20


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
    if (endings := _ENDINGS.get(kind)) and output.suffix not in endings:
        raise UserError(f"cannot write {output}: give a name that ends in {' or '.join(endings)}")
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
    """Tell which of our outputs a file is.

    Args:
        file: The file to look into.

    Returns:
        Its kind, or None if it is not ours or cannot be read.
    """
    try:
        with file.path.open("rb") as stream:
            start = stream.read(256)
            stream.seek(0)
            if start.startswith(b"PK"):
                return _identify_archive(stream)
            if start.startswith(b"\x89PNG"):
                return _identify_png(start)
            if start.startswith((_MATPLOTLIB_PDF, _MATPLOTLIB_SVG)):
                return _identify_vector_figure(stream.read(_MOST_BYTES))
            if start.startswith(_REPORT_HEADERS):
                return Kind.REPORT
            if start.startswith(b"input,"):
                return _identify_table(stream)
            if start[8:9] == b"{":
                return _identify_safetensors(stream)
    except Exception:  # These parsers have many errors for a file that only begins like ours.
        pass
    # `--restart` must be able to replace a checkpoint that is damaged past recognition.
    return Kind.CHECKPOINT if file.typed.endswith(CHECKPOINT_ENDING) else None


def _identify_archive(stream: BinaryIO) -> Kind | None:
    with zipfile.ZipFile(stream) as archive:
        keys = {name.removesuffix(".npy") for name in archive.namelist()} - {STRAY_KEY}
        if archive.comment == Kind.LASAGNE_EXPORT.mark.encode():
            return Kind.LASAGNE_EXPORT
    if "checkpoint/description" in keys:
        return Kind.CHECKPOINT
    if "description" in keys and "params/stem_conv/kernel" in keys:
        return Kind.WEIGHTS
    if "history/description" in keys or keys == {"errors"}:  # The latter is the original's.
        return Kind.HISTORY
    if keys - {"heatmaps"} == {"outputs", "inputs", "names"}:
        return Kind.PREDICTIONS
    return None


def _identify_safetensors(stream: BinaryIO) -> Kind | None:
    """Such a file begins with the length of its JSON header, and then that header."""
    (length,) = struct.unpack("<Q", stream.read(8))
    header = json.loads(stream.read(min(length, _MOST_BYTES)))
    return Kind.TORCH_EXPORT if METADATA_KEY in (header.get("__metadata__") or {}) else None


def _identify_png(start: bytes) -> Kind | None:
    """Matplotlib names the software that wrote a PNG file near its start."""
    software = start.partition(b"tEXtSoftware\0")[2]
    return next((kind for kind in _FIGURES if software.startswith(kind.mark.encode())), None)


def _identify_vector_figure(content: bytes) -> Kind | None:
    """Recognise a PDF or SVG file that Matplotlib wrote."""
    if content.count(b"\n%%EOF") > 1:  # A PDF viewer has appended the user's annotations.
        return None
    for kind in _FIGURES:
        if re.search(rb"(/Creator \(|<dc:title>)" + kind.mark.encode(), content):
            return kind
    return None


def _identify_table(stream: BinaryIO) -> Kind | None:
    """Tell predictions from a user's table whose first column is also called `input`.

    A CSV file has no place for a mark. So it must be spelled exactly as we write it: no other
    text beside the inputs' names, labels and heatmaps, and every number in our own format.
    """
    start = b"".join([stream.readline(), *stream.readlines(_MOST_TABLE_BYTES)]).decode()
    header, *rows = csv.reader(io.StringIO(start, newline=""))
    ranks = header[1:3] == ["label", "probability"]
    text = "above_threshold|heatmap" + r"|label(_\d+)?" * ranks
    columns = [i for i, name in enumerate(header) if i and not re.fullmatch(text, name)]
    numbers = [row[i] for row in rows if len(row) == len(header) for i in columns if row[i]]
    first = re.fullmatch(r"-?\d\.(\d{9,16})e[+-]\d+", numbers[0]) if numbers else None
    wanted = 1 + len(first[1]) if first else FLOAT32_DIGITS
    if "\r\n" not in start or any(format_number(float(x), wanted) != x for x in numbers):
        return None
    # Without ranks, the columns might be a user's targets. But those seldom have eight digits,
    # and nearly every computed value does. A lone value may have lost some as trailing zeros.
    digits = [len(number.partition("e")[0].replace(".", "").strip("-0")) for number in numbers]
    computed = max(digits, default=0) >= (8 if len(digits) > 1 else 6)
    return Kind.PREDICTIONS if ranks or computed else None
