"""The official files of the named data sets: found in the data folder, or fetched into it."""

import os
from dataclasses import dataclass
from pathlib import Path

from densenet_jax.errors import UserError
from densenet_jax.files.paths import PathLike, expand_home

DATA_DIR_VARIABLE = "DENSENET_JAX_DATA"
TIMEOUT_SECONDS = 30


def find_data_folder(chosen: PathLike | None) -> Path:
    """Find the folder that keeps the named data sets.

    Args:
        chosen: The user's `--data-dir`, if any.

    Returns:
        That folder, else the one in `$DENSENET_JAX_DATA`, else one in the user's cache.
    """
    if folder := chosen or os.environ.get(DATA_DIR_VARIABLE):
        return expand_home(folder)
    import platformdirs

    return platformdirs.user_cache_path("densenet-jax", appauthor=False) / "data"


@dataclass(frozen=True)
class Download:
    """One official file, and its checksum."""

    url: str
    sha256: str

    @property
    def name(self) -> str:
        """The file's name in the data folder."""
        return self.url.rpartition("/")[2]

    def fetch(self, folder: Path) -> Path:
        """Download the file, unless it is there. Only a download with the right checksum is kept.

        Args:
            folder: Where the file belongs.

        Returns:
            Its path.
        """
        path = folder / self.name
        if path.is_file():
            return path
        import pooch

        try:
            downloader = pooch.HTTPDownloader(progressbar=os.isatty(2), timeout=TIMEOUT_SECONDS)
            pooch.retrieve(self.url, f"sha256:{self.sha256}", self.name, folder, None, downloader)
        except (OSError, ValueError) as error:
            cause = "wrong checksum" if type(error) is ValueError else type(error).__name__
            raise UserError(
                f"cannot download {self.url} ({cause}); try again, or put a copy in {folder} "
                "(--data-dir chooses the folder); --dataset digits works offline"
            ) from error
        return path


def make_damage_error(path: Path, cause: object) -> UserError:
    """Describe a data set's file that cannot be read.

    Args:
        path: The file.
        cause: What is wrong with it.

    Returns:
        The error to raise.
    """
    return UserError(f"{path} is damaged ({cause}); replace it, or delete it to download it again")
