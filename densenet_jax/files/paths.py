"""Paths as users give them, resolved once."""

import os
from dataclasses import dataclass
from pathlib import Path

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Location:
    """A resolved path. It opens as `path`, and messages show it as the user typed it."""

    path: Path  # Absolute, without `~` or links, so a later change of folder cannot move it.
    typed: str

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.typed

    @property
    def suffix(self) -> str:
        """The ending of the name as it was typed, in lower case."""
        return Path(self.typed).suffix.lower()


def locate(path: PathLike) -> Location:
    """Resolve `path`, unless that was done already. Call it where a user's path enters."""
    if isinstance(path, Location):
        return path
    # `Path.resolve` would raise on a loop of links.
    return Location(Path(os.path.realpath(expand_home(path))), os.fspath(path))


def expand_home(path: PathLike) -> Path:
    """Expand a leading `~`, which the shell leaves as it is in `--dataset=~/a.csv`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own method raises on `~a.csv`.)


def same_file(first: PathLike, second: PathLike) -> bool:
    """Whether two paths lead to one file, also through hard links."""
    paths = locate(first).path, locate(second).path
    if all(map(os.path.exists, paths)):
        return paths[0].samefile(paths[1])
    return paths[0] == paths[1]
