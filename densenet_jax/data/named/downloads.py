"""The official files of the named data sets: found in the data folder, or fetched into it."""

import os
from dataclasses import dataclass
from pathlib import Path

from densenet_jax.errors import UserError
from densenet_jax.files.paths import PathLike, expand_home

DATA_DIR_VARIABLE = "DENSENET_JAX_DATA"
TIMEOUT_SECONDS = 30


def find_data_folder(chosen: PathLike | None) -> Path:
    if folder := chosen or os.environ.get(DATA_DIR_VARIABLE):
        return expand_home(folder)
    import platformdirs

    return platformdirs.user_cache_path("densenet-jax", appauthor=False) / "data"


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def fetch(self, folder: Path) -> Path:
        """The file in `folder`. Only a whole download with the right checksum gets its name."""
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


def damaged(path: Path, cause: object) -> UserError:
    return UserError(f"{path} is damaged ({cause}); replace it, or delete it to download it again")
