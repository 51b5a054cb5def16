"""Time each source of data and each file of weights: python -m benchmarks.reading

Beside each is the plain library call that reads or writes the same bytes, and checks nothing.
Our writers also wait until the file is on the disk.
Times are the best of a few, with imports done and the files in the system's cache.
"""

import gzip
import io
import struct
import tempfile
import timeit
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.io
import tensorflow_datasets as tfds
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import densenet_jax as dn
from benchmarks.cases import CASES, CIFAR, CLASSES
from densenet_jax.data.dataset import read
from densenet_jax.data.opening import open_data
from densenet_jax.data.readers.pictures.formats import SMALL_SIDE
from densenet_jax.files.npz import read_npz, write_npz
from densenet_jax.training.options import Options
from densenet_jax.training.plan import Plan, make_plan
from densenet_jax.training.saving import checkpoints
from densenet_jax.training.step import make_learner

Call = Callable[[], object]
TimedJob = tuple[str, Call, str, Call]  # A name and a call: ours, then the plain one.
MODELS = {
    "L=40": CASES["train-l40"],
    "DenseNet-121": CASES["train-121"],
    "WRN-28-10": CASES["train-wrn-28-10"],
}
RANDOM = np.random.default_rng(0)


def make_labels(count: int) -> np.ndarray:
    return (np.arange(count) % CLASSES).astype(np.uint8)


def make_pixels(*shape: int) -> np.ndarray:
    return RANDOM.integers(256, size=shape, dtype=np.uint8)


def encode_picture(width: int, height: int, format: str) -> bytes:
    """Return a file's bytes. The picture is smooth, so it compresses about as a photograph does."""
    file = io.BytesIO()
    Image.fromarray(make_pixels(height // 8, width // 8, 3)).resize((width, height)).save(
        file, format
    )
    return file.getvalue()


def read_once(dataset: dn.Dataset) -> None:
    """Read every training example of `dataset`, a batch at a time."""
    for batch in np.array_split(np.arange(len(dataset.train)), 1 + len(dataset.train) // 64):
        read(dataset.train.inputs, batch)


def list_named_jobs() -> Iterator[TimedJob]:
    """Write the named data sets, and yield the jobs that use them."""

    def load(name: str) -> Call:
        return partial(dn.load_dataset, name, data_dir=".")

    def each(pattern: str, call: Callable[[Path], object]) -> Call:
        return lambda: list(map(call, Path().glob(pattern)))

    yield "digits", load("digits"), "load_digits", load_digits
    MODELS["L=40"].write_training_data(Path())
    yield "CIFAR-10", load("cifar10"), "np.fromfile", each("cifar*/*.bin", np.fromfile)
    for split, count in ("train", 60_000), ("t10k", 10_000):
        images = np.tile(
            make_pixels(1000, 28, 28) * (make_pixels(1000, 28, 28) < 50), (count // 1000, 1, 1)
        )
        for name, array in ("images-idx3", images), ("labels-idx1", make_labels(count)):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            Path(f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))
    yield "MNIST", load("mnist"), "gzip", each("*.gz", lambda at: gzip.decompress(at.read_bytes()))
    for part in "train", "extra", "test":
        content = {"X": make_pixels(20_000, 3, 32, 32).T, "y": make_labels(20_000)[:, None] + 1}
        scipy.io.savemat(f"{part}_32x32.mat", content)
    yield "SVHN, 60,000", load("svhn"), "loadmat", each("*.mat", scipy.io.loadmat)


def list_text_jobs() -> Iterator[TimedJob]:
    """Write tables and series in text files, and yield the jobs that use them."""
    for count, width in (150, 4), (200_000, 10), (10_000, 187), (100, 20_000):
        table = np.column_stack([make_labels(count), RANDOM.normal(size=(count, width))])
        formats = ["%d"] + ["%.5f"] * width
        header = ",".join(["label", *(f"x{column}" for column in range(width))])
        np.savetxt("a.csv", table, formats, ",", header=header, comments="")
        plain = partial(np.loadtxt, "a.csv", delimiter=",", skiprows=1)
        yield f"CSV, {count:,} x {width:,}", partial(dn.load_dataset, "a.csv"), "np.loadtxt", plain
    for count, length in (50, 150), (2_000, 1_000):
        table = np.column_stack([make_labels(count), RANDOM.normal(size=(count, length))])
        np.savetxt("a_TRAIN.tsv", table, ["%d"] + ["%.7f"] * length, "\t")
        plain, size = partial(np.loadtxt, "a_TRAIN.tsv"), f"{count:,} x {length:,}"
        yield f"UCR, {size}", partial(dn.load_dataset, "a_TRAIN.tsv"), "np.loadtxt", plain
        channels = ":".join([",".join(["%.7f"] * (length // 5))] * 5)
        header = "@classLabel true\n@data"
        np.savetxt("a.ts", np.roll(table, -1, 1), f"{channels}:%d", header=header, comments="")
        yield f"`.ts`, {size}", partial(dn.load_dataset, "a.ts"), "np.loadtxt of UCR", plain


def list_array_jobs() -> Iterator[TimedJob]:
    """Write NumPy files, and yield the jobs that use them."""
    for x in (
        make_pixels(100, *CIFAR),
        make_pixels(50_000, *CIFAR),
        RANDOM.random((10**6, 20), np.float32),
    ):
        np.savez("a.npz", x=x, y=make_labels(len(x)))
        job = f"`.npz`, {x.dtype} {x.shape}"
        yield job, partial(dn.load_dataset, "a.npz"), *make_plain_reader("a.npz")
    model = MODELS["L=40"].build_model()
    for count in 1, 50_000:
        np.save("a.npy", make_pixels(count, *CIFAR))
        job = f"`.npy` to predict on, {count:,}"
        yield job, partial(model.read, "a.npy"), "np.load", partial(np.load, "a.npy")


def list_stream_jobs(
    job: str, load: Callable[[], dn.Dataset], plain: str, call: Call
) -> Iterator[TimedJob]:
    """Yield two jobs for data that is read on demand: opening it, and reading all of it."""
    yield f"{job}: open", load, plain, call
    yield f"{job}: one pass", partial(read_once, load()), plain, call


def list_folder_jobs() -> Iterator[TimedJob]:
    """Write folders of pictures, and yield the jobs that use them."""

    def decode(folder: str, side: int) -> None:
        for path in Path(folder).glob("*/*"):
            with Image.open(path) as image:
                np.asarray(image.resize((side, side)))

    kinds = (20, 32, 32, "png"), (5_000, 32, 32, "png"), (300, 500, 375, "jpeg")
    for count, width, height, format in *kinds, (6, 4000, 3000, "jpeg"):
        folder, content = tempfile.mkdtemp(dir="."), encode_picture(width, height, format)
        for number in range(count):
            Path(folder, str(number % 2)).mkdir(exist_ok=True)
            Path(folder, str(number % 2), f"{number}.{format}").write_bytes(content)
        job, plain = f"{count:,} {format.upper()}, {width}x{height}", "Image.open, resize"
        decoding = partial(decode, folder, min(width, SMALL_SIDE))
        yield from list_stream_jobs(job, partial(dn.load_dataset, folder), plain, decoding)


class Noise(tfds.core.GeneratorBasedBuilder):  # type: ignore[misc]
    """A TFDS data set that is made on the spot, so that nothing is downloaded."""

    VERSION = "1.0.0"
    COUNT = 2_000

    def _info(self) -> Any:
        features = {"x": tfds.features.Image(), "y": tfds.features.ClassLabel(num_classes=2)}
        features = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("x", "y"))

    def _split_generators(self, manager: Any) -> dict[str, Any]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        content = encode_picture(32, 32, "png")
        return ((i, {"x": io.BytesIO(content), "y": i % 2}) for i in range(self.COUNT))


def list_pair_jobs() -> Iterator[TimedJob]:
    """Write PyTorch's and TFDS's data sets, and yield the jobs that use them."""
    for count in 100, 10_000:
        source = TensorDataset(torch.rand(count, 3, 32, 32), torch.arange(count) % 2)
        plain = partial(lambda items: [*DataLoader(items, 64)], source)
        job = f"PyTorch data set, {count:,}"
        yield from list_stream_jobs(job, partial(open_data, source), "DataLoader", plain)
    load = partial(dn.load_dataset, "tfds:noise", data_dir=".")
    tfds.disable_progress_bar()
    load()  # Prepares it.
    records = Noise(data_dir=".").as_data_source("train")
    yield from list_stream_jobs(
        f"TFDS, {Noise.COUNT:,} PNG", load, "as_data_source", lambda: [*records]
    )


def make_plain_reader(path: str) -> tuple[str, Call]:
    """Return the name of the plain call that reads `path`, and that call."""
    if path.endswith(".safetensors"):
        return "load_file", partial(load_file, path)
    return "np.load", lambda: {**np.load(path)}


def make_plain_writer(path: str) -> tuple[str, Call]:
    """Return the name of the plain call that writes what `path` holds, and that call."""
    if path.endswith(".safetensors"):
        return "save_file", partial(save_file, load_file(path), "plain.safetensors")
    return "np.savez", partial(np.savez, "plain.npz", **np.load(path))


def list_weight_jobs() -> Iterator[TimedJob]:
    """Write files of weights, and yield the jobs that use them."""
    for name, format in ("L=40", "lasagne"), ("DenseNet-121", "torch"), ("WRN-28-10", None):
        model = MODELS[name].build_model()
        writers = {"ours.npz": partial(model.save, "ours.npz")}
        if format:
            path = "torch.safetensors" if format == "torch" else "lasagne.npz"
            writers[path] = partial(model.export, path, format)
        for path, write in writers.items():
            write()
            yield f"Save {name}, `{path}`", write, *make_plain_writer(path)
            yield f"Load {name}, `{path}`", partial(dn.load, path), *make_plain_reader(path)
    tensors = load_file("torch.safetensors")
    torch.save({key: torch.tensor(value) for key, value in tensors.items()}, path := "torch.pth")
    job = f"Load DenseNet-121, `{path}`"
    yield job, partial(dn.load, path), "torch.load", partial(torch.load, path)


def list_checkpoint_jobs() -> Iterator[TimedJob]:
    """Write checkpoints, and yield the jobs that use them."""
    options = Options(recipe="paper", batch_size=2)

    def write_checkpoint(checkpoint: checkpoints.Checkpoint, plan: Plan) -> None:
        write_npz("run.npz", checkpoints.to_arrays(checkpoint, plan))

    def read_checkpoint(plan: Plan) -> None:
        checkpoints.from_arrays(read_npz("run.npz"), plan, "run.npz")

    for name in "L=40", "DenseNet-121":
        case = MODELS[name]
        plan = make_plan(case.architecture, open_data(case.make_data(CLASSES)), None, options)
        shapes = jax.tree.leaves(make_learner(plan).slot_shapes())
        slots = [np.ones(slot.shape, slot.dtype) for slot in shapes]
        write = partial(
            write_checkpoint, replace(checkpoints.first_checkpoint(plan), slots=slots), plan
        )
        write()
        yield f"Write a checkpoint of {name}", write, *make_plain_writer("run.npz")
        resume = partial(read_checkpoint, plan)
        yield f"Read a checkpoint of {name}", resume, *make_plain_reader("run.npz")


def time_best(call: Call) -> float:
    """Return the milliseconds of the fastest of a few calls."""
    first = timeit.timeit(call, number=1)
    return 1000 * min(first, *timeit.repeat(call, number=1, repeat=1 if first > 0.2 else 4))


def main() -> None:
    print("| Job | ms | Plain call | ms | Ratio |\n|---|---|---|---|---|")
    for list_jobs in (
        list_named_jobs,
        list_text_jobs,
        list_array_jobs,
        list_folder_jobs,
        list_pair_jobs,
        list_weight_jobs,
        list_checkpoint_jobs,
    ):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for job, ours, name, plain in list_jobs():
                times = time_best(ours), time_best(plain)
                cells = f"{times[0]:,.1f} | {name} | {times[1]:,.1f} | {times[0] / times[1]:.1f}"
                print(f"| {job} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
