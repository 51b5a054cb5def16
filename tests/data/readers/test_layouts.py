"""The axes of arrays, the lengths of signals, and the names in an `.npz`."""

from dataclasses import replace

import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.data.description import InputFormat
from densenet_jax.data.inputs import read_inputs
from densenet_jax.data.opening import load_dataset, open_data, open_test_data
from densenet_jax.errors import UserError
from tests.data.reading import describe, read_as

Y = np.arange(6) % 2


def noise(*shape):
    return np.random.default_rng(0).normal(size=(6, *shape)).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "axes", "order", "read"),
    [
        ((12, 250), "CL", (0, 2, 1), (250, 12)),
        ((64, 96), "HW", (0, 1, 2), (64, 96, 1)),
        ((96, 64), "LC", (0, 1, 2), (96, 64)),
        ((28, 28, 28), "DHW", (0, 1, 2, 3), (28, 28, 28, 1)),
        ((13, 20, 20), "CHW", (0, 2, 3, 1), (20, 20, 13)),
        ((24, 24, 20), "HWC", (0, 1, 2, 3), (24, 24, 20)),
        ((5, 16, 16, 16), "CDHW", (0, 2, 3, 4, 1), (16, 16, 16, 5)),
    ],
)
def test_two_readings_are_refused_and_the_advice_is_stored(write, shape, axes, order, read):
    x = noise(*shape)
    path = write("d.npz", {"x": x, "y": Y})
    expected = x.transpose(order).reshape(6, *read)
    for source in (path, (x, Y), list(zip(x, Y, strict=True))):
        with pytest.raises(UserError, match=f"--axes {axes}"):
            open_data(source)
        dataset = open_data(source, (x, Y), axes=axes.lower())
        model = describe(dataset)
        assert any(axes in note for note in dataset.notes)
        for inputs in (
            dataset.train.inputs,
            dataset.validation.inputs,
            open_test_data(source, model).train.inputs,
            open_data(source, trained_on=model).train.inputs,
            read_as(path, dataset.format).inputs,
            read_as(expected, dataset.format).inputs,
        ):
            np.testing.assert_array_equal(inputs, expected)


def test_stored_axes_decide_where_the_shape_cannot():
    x = noise(12, 12)
    format = open_data((x, Y), axes="NCL").format
    np.testing.assert_array_equal(read_as(x, format).inputs, x.transpose(0, 2, 1))
    assert open_data((noise(9, 8, 7), Y), axes="HWD").format.shape == (7, 9, 8, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"axes": "HL"}, "names no layout"),
        ({"axes": "CCL"}, "names no layout"),
        ({"axes": "DHW"}, "does not fit"),
        ({"input_shape": (5, 5)}, "folds rows of 25 values"),
        ({"crop": "none"}, "--crop has no meaning"),
        ({"test_labels": "y.npy"}, "--test-labels has no meaning"),
        ({"groups": [1, 2]}, "one group for each of the 6"),
        ({"groups": [1, 2, 3, np.nan, 4, 5]}, "row 3 names no group"),
        ({"group": "site"}, "no array site"),
    ],
)
def test_settings_that_do_not_fit(write, settings, message):
    with pytest.raises(UserError, match=message):
        load_dataset(write("d.npz", {"x": noise(48), "y": Y}), **settings)


def test_rows_are_folded():
    x = noise(48)
    dataset = open_data((x, Y), (x, Y), input_shape=(3, 4, 4), axes="CHW")
    expected = x.reshape(6, 3, 4, 4).transpose(0, 2, 3, 1)
    for inputs in dataset.train.inputs, dataset.validation.inputs, read_as(x, dataset.format)[1]:
        np.testing.assert_array_equal(inputs, expected)
    with pytest.raises(UserError, match="--axes HW"):
        open_data((x, Y), input_shape=(6, 8))


@pytest.mark.parametrize(
    ("x", "y"), [("{}_images", "{}_labels"), ("X_{}", "Y_{}"), ("{}X", "{}Y"), ("x{}", "y{}")]
)
@pytest.mark.parametrize("val", ["val", "valid"])
def test_the_usual_names_of_three_splits(write, x, y, val):
    arrays = {}
    for shade, split in enumerate(("train", val, "test")):
        arrays[x.format(split)] = np.full((6, 28, 28), shade, np.uint8)
        arrays[y.format(split)] = Y[:, None].astype(np.uint8)
    dataset = load_dataset(write("set.npz", arrays))
    splits = dataset.train, dataset.validation, dataset.test
    assert [split.inputs.max() for split in splits] == [0, 1, 2]
    assert (dataset.format.shape, dataset.task.names) == ((28, 28, 1), ("0", "1"))


def test_no_array_is_left_out_in_silence(write):
    x = noise(20)
    arrays = {"x_train": x, "y_train": Y, "x_valid": x + 1, "y_valid": Y, "x_extra": x}
    dataset = load_dataset(write("d.npz", arrays))
    np.testing.assert_array_equal(dataset.test.inputs[..., 0], x + 1)
    assert any("not used: 'x_extra'" in note for note in dataset.notes)
    with pytest.raises(UserError, match="any of 'x_valid', 'x_val'"):
        load_dataset(write("e.npz", arrays | {"x_val": x}))


def test_groups_of_arrays(write):
    x, groups = noise(20), [7, 7, 8, 8, 9, 9]
    text = list(map(str, groups))
    assert open_data((x, Y), groups=np.array(groups, float)).train.groups.tolist() == text
    assert open_data(list(zip(x, Y, strict=True)), groups=text).train.groups.tolist() == text
    for name in "groups", "groups_train", "patient_id":
        path = write("d.npz", {"x_train": x, "y_train": Y, name: groups, "site": Y})
        assert load_dataset(path).train.groups.tolist() == text
    assert load_dataset(path, group="none").train.groups is None
    assert load_dataset(path, group="site").train.groups.tolist() == list("010101")


def write_series(write, name, *series):
    rows = [",".join(map(str, values)) + f":{'ab'[row % 2]}\n" for row, values in enumerate(series)]
    return write(name, "@classLabel true a b\n@data\n" + "".join(rows))


def test_unequal_series_keep_their_time_scale(write):
    path = write_series(write, "R_TRAIN.ts", [10, 12], [1, 2, 3])
    write_series(write, "R_TEST.ts", [4, 5, 6, 7])
    dataset = load_dataset(path)
    assert dataset.train.inputs[..., 0].tolist() == [[10, 12, 11, 11], [1, 2, 3, 2]]
    assert dataset.test.inputs.ravel().tolist() == [4, 5, 6, 7]
    cut = load_dataset(path, lengths="cut")
    assert (cut.train.inputs.ravel().tolist(), cut.test.inputs.size) == ([10, 12, 1, 2], 2)

    model, longer = describe(dataset), write_series(write, "new.ts", [1, 2, 3, 4, 5])
    assert read_inputs(np.array([2.0, 4.0]), model).inputs.ravel().tolist() == [2, 4, 3, 3]
    for read in read_inputs, open_test_data:
        with pytest.raises(UserError, match=r"row 3 has 5 steps.*--lengths cut"):
            read(longer, model)
    assert read_inputs(longer, model, lengths="cut").inputs.ravel().tolist() == [1, 2, 3, 4]
    assert open_test_data(longer, model, lengths="cut").train.inputs.shape == (1, 4, 1)


def test_a_model_that_stretches_still_does(write):
    format = InputFormat((3, 1), stretch=True, pixels=False)
    path = write_series(write, "new.ts", [0, 4], [1, 2, 3, 4, 5])
    assert read_as(path, format).inputs[..., 0].tolist() == [[0, 2, 4], [1, 3, 5]]
    model = replace(describe(load_dataset(path)), format=format)
    assert open_data(path, trained_on=model).format.lengths == "resample"


@pytest.mark.parametrize("channels_first", [False, True])
def test_python_signals_of_unequal_length(channels_first):
    signals = [np.arange(2.0 * steps).reshape(steps, 2) for steps in (3, 5)]
    x = [signal.T for signal in signals] if channels_first else signals
    for source in (x, [0, 1]), list(zip(x, [0, 1], strict=True)):
        inputs = open_data(source).train.inputs
        assert inputs[0].tolist() == [[0, 1], [2, 3], [4, 5], [2, 3], [2, 3]]
        assert open_data(source, lengths="cut").format.shape == (3, 2)


def test_a_rate_is_learnt_from_signals_of_unequal_length():
    random = np.random.default_rng(0)

    def make(count):
        y = np.arange(count) % 2
        steps = [np.arange(random.integers(24, 65)) + random.uniform(0, 12) for _ in y]
        return [np.sin(2 * np.pi * t / (12, 9)[c]) for t, c in zip(steps, y, strict=True)], y

    design = dn.architecture("densenet", blocks=(2,), growth_rate=8, kernel_size=9)
    run = dn.fit(design, make(128), test=make(100), epochs=20, devices=1)
    assert run.test["error"] < 0.05
