"""Finding the pictures below a folder, and keeping account of all that is left out."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from densenet_jax.data.examples import is_picture, list_names
from densenet_jax.data.readers.pictures.scanners import refuse_scanner_files
from densenet_jax.errors import UserError

CLUTTER = frozenset({"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir"})
HEATMAP_NAME = re.compile(r"\.heatmap(-\d+)?\.png$")  # As `predict --heatmaps` names its files.


class FoundPictures:
    """The pictures at any depth below a folder. All names are relative to it, and use `/`."""

    def __init__(self, root: Path, skip: Sequence[str] = ()) -> None:
        """Walk `root`, leaving out what the patterns `skip` match. "none" keeps even heatmaps."""
        self.names: list[str] = []  # In order of name, folder by folder.
        self.others: list[str] = []  # The files that are no pictures.
        self.keeps_all = tuple(skip) == ("none",)
        self._skipped: dict[str, list[str]] = {} if self.keeps_all else {each: [] for each in skip}
        self._heatmaps: list[str] = []
        self._walk(root, "", ())
        refuse_scanner_files([root / name for name in self.others], len(self.names))

    @property
    def idle_patterns(self) -> list[str]:
        """The patterns that matched nothing."""
        return [pattern for pattern, names in self._skipped.items() if not names]

    def describe_left_out(self, unused: Sequence[str] = ()) -> list[str]:
        """Tell the user what is not among the examples.

        Args:
            unused: Pictures or folders that were found, but belong to no class.

        Returns:
            A note for each reason.
        """
        reasons = {
            "item(s), as --skip says": [name for each in self._skipped.values() for name in each],
            "heatmap(s) that predict drew": self._heatmaps,
            "item(s) that are no class's pictures": unused,
            "item(s) that are no pictures": self.others,
        }
        return [
            f"skipped {len(names):,} {reason}: {list_names(names)}"
            for reason, names in reasons.items()
            if names
        ]

    def _walk(self, folder: Path, prefix: str, above: tuple[Path, ...]) -> None:
        """`above` are the folders that hold this one, so that a link back to one is noticed."""
        if (resolved := folder.resolve()) in above:
            raise UserError(f"{folder} is a link to a folder that holds it; remove the link")
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise UserError(f"cannot read {folder}: {error.strerror}") from error
        for entry in entries:
            name = prefix + entry.name
            if entry.name[0] == "." or entry.name.lower() in CLUTTER or self._skip(name):
                continue
            if entry.is_dir():
                self._walk(folder / entry.name, f"{name}/", (*above, resolved))
            elif not is_picture(name) or (not entry.is_file() and Path(entry).is_fifo()):
                self.others.append(name)
            elif HEATMAP_NAME.search(name) and not self.keeps_all:
                self._heatmaps.append(name)
            else:
                self.names.append(name)

    def _skip(self, name: str) -> bool:
        """Record a file or folder as skipped if a pattern matches it, and say whether one does."""
        for pattern, names in self._skipped.items():
            text = name if "/" in pattern.strip("/") else name.rpartition("/")[2]
            if text == pattern or fnmatchcase(text, pattern.strip("/")):
                names.append(name)
                return True
        return False
