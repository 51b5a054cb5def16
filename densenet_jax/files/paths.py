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

    def __truediv__(self, name: str) -> "Location":
        return Location(locate(self.path / name).path, str(Path(self.typed, name)))

    @property
    def suffix(self) -> str:
        """The ending of the name as it was typed, in lower case."""
        return Path(self.typed).suffix.lower()


def locate(path: PathLike) -> Location:
    """Resolve a path, unless that was done already. Call it where a user's path enters.

    Args:
        path: It may be relative, start with `~` or lead through links.

    Returns:
        The place that it names now.
    """
    if isinstance(path, Location):
        return path
    # `Path.resolve` would raise on a loop of links.
    return Location(Path(os.path.realpath(expand_home(path))), os.fspath(path))


def expand_home(path: PathLike) -> Path:
    """Expand a leading `~`, which the shell leaves as it is in `--dataset=~/a.csv`.

    Args:
        path: As the user gave it.

    Returns:
        The path, with its links kept, and still relative if it was.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own method raises on `~a.csv`.)


def same_file(first: PathLike, second: PathLike) -> bool:
    """Tell whether two paths lead to one file, also through hard links.

    Args:
        first: A path, which need not exist.
        second: Another.

    Returns:
        Whether writing to one would change the other.
    """
    paths = locate(first).path, locate(second).path
    if all(map(os.path.exists, paths)):
        return paths[0].samefile(paths[1])
    return paths[0] == paths[1]
