"""The files that the examples expect a reader to have, and local stand-ins for all downloads."""

import re
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import densenet_jax as dn
from densenet_jax.papers.published import find_row
from densenet_jax.tasks import Classification
from densenet_jax.training.history import TRAINING_COLUMNS
from tests.weights.models import random_model

SHAPE, CLASSES = (32, 32, 3), ("ants", "bees")
CIFAR10_CLASSES = tuple("abcdefghij")
PICTURES = np.random.default_rng(0).integers(256, size=(12, *SHAPE), dtype=np.uint8)
TINY = dn.architecture(blocks=(1,), growth_rate=2, stem_channels=4, epsilon=1e-5)
TINY_PRETRAINED = dn.architecture("densenet121", blocks=(1,), growth_rate=2, epsilon=1e-5)


def write_picture(path):
    Image.fromarray(PICTURES[0]).save(path)


def write_folder(path):
    # `evaluate` would leave out pictures that the model was trained on.
    for number, picture in enumerate(255 - PICTURES if path.name == "LABELLED" else PICTURES):
        (folder := path / CLASSES[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{number}.png")


def write_signals(path):
    rows = [[number % 2, *np.sin(number + np.arange(16) / 5)] for number in range(12)]
    header = ",".join(["label", *(f"t{step}" for step in range(16))])
    np.savetxt(path, rows, delimiter=",", header=header, comments="")


def write_log(path):
    path.write_text("x,y,z,label\n" + "".join(f"1,2,{step},walk\n" for step in range(100)))


def write_weights(path, classes=CLASSES):
    dn.Model(random_model(TINY, SHAPE, Classification(classes))).save(path)


def write_history(path, row="L40-k12-C10+", seed=0):
    settings = find_row(row).facts | {"seed": seed}
    falling = np.linspace(1, 0.1, settings["epochs"])
    parts = np.stack([falling, falling], 1), TRAINING_COLUMNS, falling.round(), falling
    test = {"examples": settings["test_examples"], "error": 0.1}
    dn.History(*parts, settings, {"dataset": settings["dataset"]}, test).save(path)


# How to make each input, by a pattern of the names that the examples use.
INPUTS = {
    r"\w+\.(jpe?g|png)": write_picture,
    r"\w*photos/|new/|PATH|NEW|LABELLED": write_folder,
    r"(signals|new)\.csv": write_signals,
    r"log\.csv": write_log,
    r"(errors|other)\.npz": write_history,
    r"model\.npz": write_weights,
    r"(model\.checkpoint|cifar)\.npz": partial(write_weights, classes=CIFAR10_CLASSES),
}


def provide(names):
    for name in names:
        for pattern, write in INPUTS.items():
            if re.fullmatch(pattern, name) and not Path(name).exists():
                write(Path(name))


def write_cifar(folder):
    """Write noise in the format and at the size of CIFAR-10 and CIFAR-100."""
    pixels = np.random.default_rng(0).integers(256, size=(10_000, 3072), dtype=np.uint8)

    def write_batch(path, classes, copies=1):
        labels = np.uint8(np.arange(10_000) % classes)
        records = np.column_stack([labels // 5] * (classes == 100) + [labels, pixels])
        path.write_bytes(records.tobytes() * copies)

    (ten := folder / "cifar-10-batches-bin").mkdir()
    (ten / "batches.meta.txt").write_text("\n".join(CIFAR10_CLASSES))
    write_batch(ten / "test_batch.bin", 10)
    for number in range(1, 6):
        (ten / f"data_batch_{number}.bin").hardlink_to(ten / "test_batch.bin")
    (hundred := folder / "cifar-100-binary").mkdir()
    (hundred / "fine_label_names.txt").write_text("\n".join(f"c{n}" for n in range(100)))
    write_batch(hundred / "train.bin", 100, copies=5)
    write_batch(hundred / "test.bin", 100)


def write_hub_cache(folder):
    """Put a tiny model into a cache of the Hugging Face hub, under DenseNet-121's name."""
    repository, commit = folder / "models--timm--densenet121.tv_in1k", "0" * 40
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    (snapshot / "config.json").write_text("{}")
    weights = random_model(TINY_PRETRAINED, SHAPE, Classification(tuple("uvwxyz")))
    dn.Model(weights).export(snapshot / "model.safetensors", "torch")
