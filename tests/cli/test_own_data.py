"""From a user's files to a model, and from new files to predictions, with no settings."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_wine

import densenet_jax as dn
from densenet_jax.cli.main import main
from densenet_jax.data.dataset import read
from densenet_jax.data.opening import open_data
from densenet_jax.training.defaults import ModelRequest
from densenet_jax.training.options import Options
from densenet_jax.training.plan import make_plan
from densenet_jax.weights.metadata import check_consistent

TINY = "--blocks 1 -k 2 --stem-channels 2 --kernel-size 1 --epochs 2 --test-fraction 0"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        assert main([*line.split(), "--devices", "1"]) == 0
        return capsys.readouterr().out

    return run


def predicted(command, inputs):
    command(f"predict m.npz {inputs} --output p.npz")
    with np.load("p.npz") as file:
        return file["outputs"]


def as_in_training(source, **reading):
    """The saved network's predictions for the examples that training read and standardised."""
    model, inputs = dn.load("m.npz"), dn.load_dataset(source, **reading).train.inputs
    raw = read(inputs, np.arange(len(inputs))).astype(float)
    axes = tuple(range(raw.ndim - 1))
    x = (raw - raw.mean(axes)) / raw.std(axes)
    expected = model.task.decode(np.asarray(model.network.apply(model.variables, x)))
    assert np.ptp(expected[:, 0]) > 1e-3
    return expected


def test_pictures_are_predicted_as_they_were_trained(command, tmp_path):
    random = np.random.default_rng(0)
    for number in range(6):
        path = tmp_path / "photos" / "ab"[number // 3] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8))
        coarse.resize(random.integers(70, 120, 2).tolist()).save(path)
    command(f"train --dataset photos --image-size 8 {TINY} --save-weights m.npz")
    assert_allclose(predicted(command, "photos"), as_in_training("photos", image_size=8), atol=1e-5)


def test_series_are_predicted_as_they_were_trained(command, tmp_path):
    random = np.random.default_rng(0)
    rows = []
    for length in range(7, 13):
        channels = random.normal([[0], [500]], [[1], [30]], (2, length))
        rows.append(":".join(",".join(map(str, each)) for each in [*channels, [1e5 + length]]))
    (tmp_path / "old.ts").write_text("\n".join(["@targetLabel true", "@data", *rows]))
    # Without their targets, and without the longest series, which set the length.
    (tmp_path / "new.ts").write_text("\n".join(["@data", *(r.rsplit(":", 1)[0] for r in rows[:3])]))
    command(f"train --dataset old.ts {TINY} --save-weights m.npz")
    found = predicted(command, "new.ts")
    assert_allclose(found, as_in_training("old.ts")[:3], rtol=0, atol=1e-4)
    assert_allclose(found, 1e5, rtol=0, atol=50)


def test_a_table_of_features_is_learned_and_matched_by_name(command):
    wine = load_wine()  # Its columns' deviations run from 0.1 to 300.
    names, rows = [*wine.feature_names, "class"], np.column_stack([wine.data, wine.target])

    def save(path, rows, order, spell=str):
        header = ",".join(spell(names[column]) for column in order)
        np.savetxt(path, rows[:, order], "%g", ",", header=header, comments="")

    save("old.csv", rows[::2], range(14))
    save("new.csv", rows[1::2], range(13, -1, -1), str.upper)
    command("train --dataset old.csv --test-fraction 0 --save-weights m.npz")
    assert json.loads(command("evaluate m.npz --dataset new.csv --json"))["error"] < 0.1
    model, old = dn.load("m.npz"), wine.data[::2]
    x = (wine.data[1::2] - old.mean(0)) / old.std(0)
    expected = model.task.decode(np.asarray(model.network.apply(model.variables, x[..., None])))
    assert_allclose(predicted(command, "new.csv"), expected, atol=1e-4)
    for data in "new.csv", dn.load_dataset("new.csv"):
        tuned = dn.fit(None, data, weights=model, test_fraction=0, epochs=1, devices=1).model
        assert tuned.weights.data.format.columns == tuple(wine.feature_names)
        assert tuned.normalization == model.normalization


def plan_for(inputs, weights=None, changes=(), **options):
    axes = "LC" if inputs.ndim == 3 else None
    dataset = open_data((inputs, np.arange(len(inputs)) % 2), axes=axes)
    return make_plan(
        ModelRequest(None, dict(changes)), dataset, weights, Options(devices=1, **options)
    )


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("shape", "blocks", "kernel", "stem"),
    [
        ((150, 1), (3, 3, 3), 15, "small"),
        ((3, 2), (3, 3), 3, "small"),
        ((200, 100), (3, 3, 3), 15, "small"),
        ((512, 1), (3, 3, 3), 15, "imagenet"),
        ((16_000, 1), (3, 3, 3, 3, 3), 15, "imagenet"),
        ((28, 28, 1), (4, 4, 4), 3, "small"),
        ((8, 400, 1), (4, 4, 4), 3, "small"),
        ((64, 64, 3), (4, 4, 4), 3, "imagenet"),
        ((128, 128, 3), (4, 4, 4, 4), 3, "imagenet"),
        ((16, 32, 32, 1), (4, 4, 4), 3, "imagenet"),
    ],
)
def test_the_model_suits_the_input(shape, blocks, kernel, stem):
    design = plan_for(noise(16, *shape)).start.architecture
    assert (design.blocks, design.kernel_size, design.stem) == (blocks, kernel, stem)


@pytest.mark.parametrize(
    ("examples", "batch", "epochs"),
    [(5, 5, 400), (100, 16, 67), (1_500, 64, 18), (20_000, 64, 10), (100_000, 64, 3)],
)
def test_the_length_of_a_run_suits_the_number_of_examples(examples, batch, epochs):
    recipe = plan_for(noise(examples, 3)).recipe
    assert (recipe.name, recipe.batch_size, recipe.epochs) == ("quick", batch, epochs)


def test_loaded_weights_are_tuned_gently_and_keep_their_statistics():
    first = plan_for(noise(64, 3))
    whole, frozen = (plan_for(noise(64, 3) + 1, first.start, freeze_body=f) for f in (False, True))
    assert (whole.steps, whole.recipe.learning_rate) == (100, 2e-4)
    assert (frozen.steps, frozen.recipe.learning_rate) == (400, 3e-3)
    assert not frozen.recipe.recompute_statistics
    assert (
        whole.start.data.normalization
        == frozen.start.data.normalization
        == first.start.data.normalization
    )
    assert len(plan_for(noise(64, 5), first.start).start.data.normalization.mean) == 5


def test_features_are_told_from_signals(tmp_path):
    waves = np.sin(np.arange(40) / 3 + 6 * noise(50, 1))
    for signals in (noise(50, 40), 1e4 + noise(50, 40), waves, noise(50, 40).cumsum(1)):
        assert not plan_for(signals).start.data.normalization.by_column
    one_large = noise(50, 40) * np.where(np.arange(40), 1, 1e3)
    for features in (noise(50, 6), one_large, load_breast_cancer().data):
        start = plan_for(features).start
        assert start.architecture.pooling == "flatten"
        assert_allclose(start.data.normalization(features[..., None]).std(0), 1, rtol=1e-4)
    path, rows = tmp_path / "t.csv", np.column_stack([np.arange(50) % 2, noise(50, 40)])
    for names, separate in (map(chr, range(0x4E00, 0x4E28)), True), (range(400, 440), False):
        header = ",".join(["label", *(f"nm {name}" for name in names)])
        np.savetxt(path, rows, "%g", ",", header=header, comments="", encoding="utf-8")
        assert dn.load_dataset(path).separate_columns == separate


def test_short_spiky_and_named_signals_are_signals(tmp_path):
    waves = np.sin(np.arange(40) / 3 + 6 * noise(50, 1)) + 0.2 * noise(50, 40)
    spikes = 0.02 * noise(50, 200) + 5 * np.eye(200)[noise(50, 200).argmax(1)]
    for signals in (waves[:, :20], spikes, waves + 50 * np.eye(40)[9]):
        assert not plan_for(signals).start.data.normalization.by_column
    path, labels = tmp_path / "t.csv", np.arange(50) % 2
    header = "label,jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec"
    np.savetxt(path, np.c_[labels, waves[:, :12]], "%g", ",", header=header, comments="")
    assert not dn.load_dataset(path).separate_columns
    np.savetxt(tmp_path / "Short_TRAIN.txt", np.c_[labels, noise(50, 15)])
    (tmp_path / "short.ts").write_text("@classLabel true a b\n@data\n1,5,2:a\n3,1,4:b")
    for name in "Short_TRAIN.txt", "short.ts":
        assert not dn.load_dataset(tmp_path / name).separate_columns


def test_column_statistics_survive_saving_and_fine_tuning(tmp_path):
    start = plan_for(noise(50, 6) * 10.0 ** np.arange(6)).start
    dn.Model(start).save(tmp_path / "m.npz")
    loaded = dn.load(tmp_path / "m.npz").weights
    assert loaded.data.normalization.by_column
    with pytest.raises(dn.UserError, match="in column 3, but the training data ran from"):
        plan_for(noise(50, 6), loaded)
    drifted = plan_for(noise(50, 6) * 1.5 * 10.0 ** np.arange(6), loaded).start
    assert drifted.data.normalization == start.data.normalization


def test_features_with_global_pooling_get_a_kernel_that_sees_their_order():
    plan = plan_for(noise(50, 6), changes={"pooling": "max"})
    assert plan.start.architecture.kernel_size == 7


@pytest.mark.parametrize(("shape", "message"), [((5, 1), "each input column"), ((6, 2), "no col")])
def test_column_statistics_must_fit_the_input(shape, message):
    start = plan_for(noise(50, 6)).start
    with pytest.raises(ValueError, match=message):
        check_consistent(start.with_data(format=replace(start.data.format, shape=shape)))
