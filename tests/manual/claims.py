"""What the manual says that each command yields. The figures here are copied from its prose.

A command's check takes the parsed flags, the standard output, and the plans of its training runs.
"""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import densenet_jax as dn
from tests.manual.inputs import CLASSES, PICTURES, TINY_PRETRAINED

ORIGINAL_RUN = {
    "model": "DenseNet L=40 k=12",
    "recipe": "lasagne",
    "epochs": 300,
    "batch_size": 64,
    "learning_rate": 0.1,
    "dropout": 0,
    "augmentation": {"flip": True, "shift": 4, "fill": "zero"},
    "training_examples": 50_000,
    "validation_examples": 0,
    "precision": "float32",
    "seed": 0,
}
# How a named model's run on CIFAR differs from that.
NAMED_MODELS = {
    "densenet": {},
    "densenet-bc": {"model": "DenseNet-BC L=100 k=12", "compression": 0.5, "stem_channels": 24},
    "wrn-cifar10": {
        "model": "WRN-28-10",
        "dropout": 0.3,
        "recipe": "wrn",
        "epochs": 200,
        "augmentation": {"flip": True, "shift": 4, "fill": "reflect"},
        "batch_size": 128,
    },
}
FLAGS_THAT_SET = (
    *("recipe", "optimizer", "epochs", "batch_size", "learning_rate", "weight_decay", "seed"),
    *("dropout", "growth_rate", "precision", "formulation", "freeze_body"),
)
PARAMETERS = {"densenet121": 7_978_856}  # As torchvision counts them.


def read_printed(printed, label):
    """Return the number after the last `label:`. A percentage becomes a fraction."""
    number, percent = re.findall(rf"{label}:\s+([\d.,]+)(%?)", printed)[-1]
    return float(number.replace(",", "")) / (100 if percent else 1)


def read_table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return [*csv.DictReader(file)]


def assert_planned(plan, expected):
    found = plan.settings | {"model": plan.settings["model"].partition(" (")[0]}
    wrong = {name: (found[name], value) for name, value in expected.items() if found[name] != value}
    assert not wrong, f"planned and promised: {wrong}"


def describe_run(flags):
    """Return the settings that the manual promises for `train` with these flags."""
    if flags.dataset in ("cifar10", "cifar100"):
        expected = ORIGINAL_RUN | NAMED_MODELS[flags.model or "densenet"]
    else:
        expected = {"recipe": "quick", "optimizer": "adamw", "batch_size": 16}
        if flags.dataset == "digits":
            expected |= {"batch_size": 64, "blocks": [4, 4, 4], "growth_rate": 12}
        if flags.dataset.endswith(".csv"):
            expected |= {"blocks": [3, 3, 3], "growth_rate": 12, "augmentation": None}
        if flags.weights:
            expected |= {"blocks": list(TINY_PRETRAINED.blocks), "stem": "imagenet"}
        if flags.freeze_body or not flags.weights:
            expected["learning_rate"] = 0.003
    if flags.optimizer:
        expected["recipe"] = "quick"
        del expected["epochs"], expected["learning_rate"]  # These follow the data's size.
    if flags.depth:
        expected["model"] = re.sub(r"L=\d+", f"L={flags.depth}", expected["model"])
    if flags.shift:
        expected["augmentation"] = expected["augmentation"] | {"shift": flags.shift}
    if flags.augment is False:
        expected["augmentation"] = None
    if flags.validate == "test":
        expected["validation_examples"] = 10_000
    given = {name: getattr(flags, name) for name in FLAGS_THAT_SET}
    return expected | {name: value for name, value in given.items() if value is not None}


def check_train(flags, printed, plans):
    (plan,) = plans
    expected, data = describe_run(flags), plan.dataset
    if "batch_size" in expected:  # A batch is at most the training set.
        expected["batch_size"] = min(expected["batch_size"], len(data.train))
    assert_planned(plan, expected)
    assert (plan.loaded is not None) == bool(flags.weights)
    if Path(flags.dataset).exists():  # A fifth of one's own data is held out for the test.
        assert len(data.test) == pytest.approx((len(data.train) + len(data.test)) / 5, abs=1)
    assert printed.index("Final results:") < printed.index("baseline error:")
    if flags.save_weights:
        model = dn.load(flags.save_weights)
        assert model.task.names == data.task.names
        assert model.weights.data.format.shape == data.format.shape
        if flags.freeze_body:
            stems = (each.variables["params"]["stem_conv"] for each in (model, plan.loaded))
            np.testing.assert_array_equal(*(stem["kernel"] for stem in stems))
    if flags.save_errors:
        history = dn.load_history(flags.save_errors)
        assert np.load(flags.save_errors)["errors"].shape == (1, 4 if flags.validate else 2)
        for name in "loss", "error":
            shown = read_printed(printed, f"test {name}")
            assert shown == pytest.approx(history.test[name], abs=1e-4)


def check_reproduce(flags, printed, plans):
    assert re.search(r"^L40-k12-C10\+ +5\.24 +5\.4 ", printed, re.M)
    runs = [(row, seed) for seed in range(flags.seeds) for row in flags.rows]
    for plan, (row, seed) in zip(plans, runs, strict=True):
        expected = ORIGINAL_RUN | {"seed": seed, "validation_examples": 10_000}
        if not row.endswith("+"):
            expected |= {"dropout": 0.2, "augmentation": None}
        assert_planned(plan, expected | {"epochs": flags.epochs or 300})
        assert [*Path(flags.results).glob(f"{row}_*seed-{seed}.npz")]
    if not flags.rows:
        assert "densenet-jax train --model densenet --depth 40" in printed


def check_predict(flags, printed, _):
    model = dn.load(flags.weights)
    probabilities, names = model.predict(flags.inputs), model.task.names
    listed = [*csv.DictReader(printed.splitlines(), delimiter="\t")]
    assert bool(listed) != bool(flags.output)  # The table is printed or written, never both.
    rows = listed or read_table(flags.output)
    ranks = ["", *(f"_{n}" for n in range(2, min(flags.top_k or 1, len(names)) + 1))]
    for row, expected in zip(rows, probabilities, strict=True):
        likeliest = np.argsort(-expected, kind="stable")[: len(ranks)]
        assert [row[f"label{rank}"] for rank in ranks] == [names[each] for each in likeliest]
        shown = [float(row[f"probability{rank}"]) for rank in ranks]
        assert shown == pytest.approx(expected[likeliest], abs=1e-5)
        if flags.heatmaps:
            assert Path(row["heatmap"]).parent.samefile(flags.heatmaps)


def check_evaluate(flags, printed, _):
    if not flags.dataset:
        assert read_printed(printed, "test examples") == 10_000  # CIFAR-10's test set.
        return
    model, pictures = dn.load(flags.weights), sorted(Path(flags.dataset).glob("*/*.png"))
    guesses = [model.task.names[each] for each in model.predict(pictures).argmax(1)]
    right = [guess == path.parent.name for guess, path in zip(guesses, pictures, strict=True)]
    assert read_printed(printed, "test examples") == len(pictures)
    assert read_printed(printed, "test error") == pytest.approx(1 - np.mean(right), abs=1e-4)
    if flags.report:
        report = read_table(flags.report)
        assert [int(row["predicted"]) for row in report] == [*map(guesses.count, CLASSES)]
        assert sum(int(row["correct"]) for row in report) == sum(right)


def check_summary(flags, printed, _):
    if flags.json:
        totals = json.loads(printed)
        assert totals["parameters"] == sum(stage["parameters"] for stage in totals["stages"]) > 0
        return
    *stages, total = (
        int(count.replace(",", ""))
        for count in re.findall(r"^\w+ +(?:[\dx]+ +)?([\d,]+) +[\d,]+$", printed, re.M)
    )
    assert total == sum(stages) == PARAMETERS.get(flags.model, total)


def check_export(flags, *_):
    model, exported = dn.load(flags.weights), dn.load(flags.output)
    if flags.format == "torch":
        assert len(load_file(flags.output)["classifier.weight"]) == len(model.task.names)
    else:
        assert "arr_0" in np.load(flags.output)
    x = model.normalization(PICTURES[:2])
    outputs = (each.network.apply(each.variables, x) for each in (model, exported))
    np.testing.assert_allclose(*outputs, atol=1e-4)


def check_plot(flags, *_):
    assert flags.output, "an example should name its figure, whose format is then checked"


CHECKS = {
    "train": check_train,
    "reproduce": check_reproduce,
    "predict": check_predict,
    "evaluate": check_evaluate,
    "summary": check_summary,
    "export": check_export,
    "plot": check_plot,
}


def check_format(path):
    """The file, or each picture in the folder, is whole and is what its suffix says."""
    if path.is_dir():
        pictures = [*path.rglob("*.png")]
        assert pictures
        for picture in pictures:
            check_format(picture)
    elif path.suffix == ".png":
        with Image.open(path, formats=["PNG"]) as picture:
            assert np.ptp(picture) > 0
    elif path.suffix == ".pdf":
        assert re.fullmatch(rb"%PDF.*%%EOF\s*", path.read_bytes(), re.S)
    else:
        read = {".csv": read_table, ".safetensors": load_file, ".npz": lambda at: {**np.load(at)}}
        assert read[path.suffix](path)


def check_readme(names, plans):
    assert_planned(plans[0], ORIGINAL_RUN | NAMED_MODELS["densenet-bc"])
    saved = dn.load("bc100.npz").predict(PICTURES)
    np.testing.assert_array_equal(saved, names["run"].model.predict(PICTURES))


def check_reports_page(names, _):
    assert names["maps"].shape == PICTURES.shape[:-1]  # [inputs, *places]
    assert len(read_table("predictions.csv")) == len(PICTURES)


def check_reproducing_page(names, plans):
    assert not plans  # Finished runs are not repeated.
    assert [*names["comparison"].errors["L40-k12-C10+"].values()] == [0.1] * 3


# Each takes the names that the page's Python examples have set, and the plans of the last example.
PYTHON_CHECKS = {
    "README.md": check_readme,
    "docs/reports.md": check_reports_page,
    "docs/reproducing.md": check_reproducing_page,
}
