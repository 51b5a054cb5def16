"""CIFAR-10 in parts that are small enough to travel with a job.

The pictures are tiled into sheets of lossless WebP, which take about 100 MB where the official
archive takes 170. Every part holds a manifest that lists the files of all parts.
"""

import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.offline import SetupError

SIDE = 32  # Of a picture, in pixels.
GRID = 50  # A sheet has this many rows and columns of pictures.
SHEETS = tuple(f"sheet_{number:02d}.webp" for number in range(24))
LABELS = "labels.npy"
MANIFEST = "manifest.json"
FOLDER = "cifar-10-batches-bin"
BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def pack_parts(source: Path, kit: Path, part_bytes: int) -> list[Path]:
    """Write CIFAR-10 into the folders `part-1`, `part-2` and so on.

    Args:
        source: A folder that holds CIFAR-10 as `--data-dir` takes it, or its sheets and labels.
        kit: The folder in which the parts are made. They replace any earlier ones.
        part_bytes: The most that a part may hold. Parts are filled in order, so the last one has
            the most room left.

    Returns:
        The parts' folders.
    """
    if not all((source / name).is_file() for name in (LABELS, *SHEETS)):
        source = _encode_sheets(source, kit / "sheets")
    sizes = {name: (source / name).stat().st_size for name in (LABELS, *SHEETS)}
    if max(sizes.values()) > part_bytes:
        raise SetupError("a job has no room for even one sheet of CIFAR-10: raise --carry-mib")
    manifest, number, used = {}, 1, 0
    for name, size in sizes.items():
        if used + size > part_bytes:
            number, used = number + 1, 0
        used += size
        manifest[name] = {"part": f"part-{number}", "sha256": _hash_file(source / name)}
    for earlier in kit.glob("part-*"):
        shutil.rmtree(earlier)
    for name, entry in manifest.items():
        (part := kit / entry["part"]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, part / name)
        (part / MANIFEST).write_text(json.dumps(manifest))
    return [kit / f"part-{each}" for each in range(1, number + 1)]


def receive_parts(kit: Path, sheets: Path) -> list[str]:
    """Keep the parts that came with this job, and find out which are still to come.

    Args:
        kit: The folder that holds whichever parts were carried.
        sheets: The folder in which the machine collects their files from job to job.

    Returns:
        The names of the parts that are missing or damaged.
    """
    for part in kit.glob("part-*"):
        shutil.copytree(part, sheets, dirs_exist_ok=True, copy_function=shutil.copyfile)
    if not (sheets / MANIFEST).exists():
        return ["every part"]
    missing = {
        entry["part"]
        for name, entry in json.loads((sheets / MANIFEST).read_text()).items()
        if not (sheets / name).exists() or _hash_file(sheets / name) != entry["sha256"]
    }
    return sorted(missing)


def write_batches(sheets: Path, data_dir: Path) -> None:
    """Turn the sheets back into the official binary files, unless that has been done.

    Args:
        sheets: The folder of all the sheets and the labels.
        data_dir: The folder that will be given to `--data-dir`.
    """
    if (data_dir / FOLDER).exists():
        return
    with ThreadPoolExecutor() as pool:
        pixels = np.concatenate([*pool.map(_decode_sheet, (sheets / name for name in SHEETS))])
    records = np.column_stack([np.load(sheets / LABELS).astype(np.uint8), pixels])
    (unfinished := data_dir / "unfinished").mkdir(parents=True, exist_ok=True)
    for name, batch in zip(BATCHES, np.split(records, len(BATCHES)), strict=True):
        batch.tofile(unfinished / name)
    (unfinished / "batches.meta.txt").write_text("\n".join(CLASSES))
    unfinished.rename(data_dir / FOLDER)


def _encode_sheets(source: Path, sheets: Path) -> Path:
    import densenet_jax as dn

    # Given a folder without the data set, `load_dataset` would download it.
    if not (
        source.is_dir() and (source.name.startswith("cifar-10-") or [*source.glob("cifar-10-*")])
    ):
        raise SetupError(f"{source} holds neither {FOLDER}, its archive, nor sheets of CIFAR-10")
    try:
        dataset = dn.load_dataset("cifar10", data_dir=source)
    except dn.UserError as error:
        raise SetupError(error) from error
    assert dataset.test is not None
    splits = dataset.train, dataset.test
    pictures = np.concatenate([np.asarray(split.inputs) for split in splits])
    sheets.mkdir(parents=True, exist_ok=True)

    def encode(name: str, pictures: np.ndarray) -> None:
        rows = pictures.reshape(GRID, GRID, SIDE, SIDE, 3).swapaxes(1, 2)
        Image.fromarray(rows.reshape(GRID * SIDE, GRID * SIDE, 3)).save(
            sheets / name, lossless=True
        )

    with ThreadPoolExecutor() as pool:
        list(pool.map(encode, SHEETS, np.split(pictures, len(SHEETS))))
    np.save(sheets / LABELS, np.concatenate([split.targets for split in splits]).astype(np.uint8))
    return sheets


def _decode_sheet(path: Path) -> np.ndarray:
    """Return a row for each picture, with its channels one after another as in CIFAR's files."""
    with Image.open(path) as sheet:
        tiles = np.asarray(sheet).reshape(GRID, SIDE, GRID, SIDE, 3).swapaxes(1, 2)
    return np.moveaxis(tiles, -1, 2).reshape(GRID * GRID, -1)


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
