"""Labels are text, and a Dataset that is held out is matched to the training data by name."""

import numpy as np
import pytest

from densenet_jax.data.opening import load_dataset, open_data, open_test_data
from densenet_jax.errors import UserError
from tests.data.reading import describe


@pytest.fixture
def table(write):
    """Writes a table of three features, with the given cells under `header`."""

    def save(cells, name="t.csv", header="label"):
        values = np.random.default_rng(0).normal(size=(len(cells), 3)).round(3)
        rows = [f"{a},{b},{c},{cell}\n" for (a, b, c), cell in zip(values, cells, strict=True)]
        return write(name, f"a,b,c,{header}\n" + "".join(rows))

    return save


@pytest.mark.parametrize(
    "codes",
    [
        ["250.1", "250.10", "401.9", "V30"],
        ["1A1", "1E1", "1E2"],
        ["1E1", "1E2", "10"],
        ["0389", "389", "401"],
        ["250.0", "250.00", "401.0"],
        ["Na", "K", "Ca"],
        ["NA", "EU", "AS"],
        ["inf", "ant", "None"],
        ["1", "2", "other"],
    ],
)
def test_codes_stay_apart_and_come_back(table, codes):
    dataset = load_dataset(table(codes * 10), test=table(codes[:1], "test.csv"))
    names = np.array(dataset.task.names)
    assert names[dataset.train.targets].tolist() == codes * 10
    assert names[dataset.test.targets].tolist() == codes[:1]


@pytest.mark.parametrize(
    "cells",
    [
        ["250.1", "250.10", "401.9"],
        ["wild", "null", "het"],
        ["1", "2", "4", "<LOD"],
        ["cat", "dog", "cat dog"],
    ],
)
def test_labels_with_two_readings_ask_for_the_task(table, cells):
    with pytest.raises(UserError, match="--task classification"):
        load_dataset(table(cells * 10))
    assert set(load_dataset(table(cells * 10), task="classification").task.names) == set(cells)


def test_whole_numbers_match_by_value_and_codes_do_not(table):
    dataset = load_dataset(table(["1", "1.0", "2"] * 4), test=table(["2.0"], "u.csv"))
    assert (dataset.task.names, dataset.test.targets.tolist()) == (("1", "2"), [1])
    with pytest.raises(UserError, match=r"the class '250\.10' is not one"):
        load_dataset(table(["250.1", "V30"] * 6), test=table(["250.10"], "u.csv"))


@pytest.mark.parametrize("word", ["<LOD", "pending", "V30"])
@pytest.mark.parametrize("task", [None, "classification", "regression"])
def test_words_among_amounts_are_refused(table, word, task):
    cells = [word if row % 5 == 4 else f"{1 + row / 7:.2f}" for row in range(60)]
    with pytest.raises(UserError, match=f"row 6: the target '{word}'"):
        load_dataset(table(cells), task=task)


def test_amounts_with_units_are_no_classes(table):
    with pytest.raises(UserError, match="save amounts as numbers"):
        load_dataset(table([f"{row / 7:.2f} mg" for row in range(60)]))


@pytest.mark.parametrize("names", [("Edema", "Mass"), ("0", "16")])
@pytest.mark.parametrize("mark", ["|", ";", " "])
def test_lists_of_labels_are_never_classes(table, names, mark):
    path = table([*names, mark.join(names)] * 8)
    with pytest.raises(UserError, match="--task multilabel"):
        load_dataset(path)
    dataset = load_dataset(path, task="multilabel", test=table(names[1:], "u.csv"))
    assert (dataset.task.names, dataset.test.targets.tolist()) == (names, [[0, 1]])
    assert dataset.train.targets[:3].tolist() == [[1, 0], [0, 1], [1, 1]]


def test_a_blank_list_of_labels(table):
    path = table(["Edema|Mass", "", "Mass"] * 4)
    with pytest.raises(UserError, match="--task multilabel --blank-as 0"):
        load_dataset(path)
    assert load_dataset(path, task="multilabel", blank_as=0).train.targets[1].tolist() == [0, 0]


def test_blank_and_uncertain_labels_get_one_refusal(table):
    path = table(["1.0,0.0", ",1.0", "-1.0,", "0.0,1.0"] * 3, header="Edema,Mass")
    target = ["Edema", "Mass"]
    advice = r"row 3: .* 6 blank\(s\) and 3 label\(s\) of -1; give --blank-as 0 --uncertain-as 0"
    for task in None, "multilabel":
        with pytest.raises(UserError, match=advice):
            load_dataset(path, target=target, task=task)
    dataset = load_dataset(path, target=target, blank_as=0, uncertain_as=1)
    expected = [[1, 0], [0, 1], [1, 0], [0, 1]] * 3
    assert (dataset.task.kind, dataset.train.targets.tolist()) == ("multilabel", expected)
    assert open_test_data(path, describe(dataset)).train.targets.tolist() == expected
    with pytest.raises(UserError, match="leave them out"):
        load_dataset(table(["2.5", "3.5"]), blank_as=0)


def test_a_held_out_dataset_is_matched_by_name(write):
    train = load_dataset(write("t.csv", "a,b,label\n1.5,2.5,x\n3.5,0.5,y\n"))
    swapped = load_dataset(write("v.csv", "B,c,a,label\n2.5,7.5,1.5,x\n0.5,8.1,3.5,y\n"))
    dataset = open_data(train, swapped, swapped)
    for split in dataset.validation, dataset.test, open_test_data(swapped, describe(train)).train:
        np.testing.assert_array_equal(split.inputs, train.train.inputs)
    renamed = load_dataset(write("w.csv", "a,z,label\n1.5,2.5,x\n3.5,0.5,y\n"))
    with pytest.raises(UserError, match="it lacks 'b'"):
        open_data(train, renamed)


def test_a_held_out_dataset_with_another_reading_is_refused(write, table):
    path = write("s.ts", "@classLabel true a b\n@data\n1,2:a\n1,2,3:b\n")
    with pytest.raises(UserError, match="differ in lengths"):
        open_data(load_dataset(path), load_dataset(path, lengths="resample"))
    fat, water = (table(["1.5", "2.5"], f"{name}.csv", name) for name in ("fat", "water"))
    with pytest.raises(UserError, match="has the targets 'water'"):
        open_data(load_dataset(fat, target="fat"), load_dataset(water, target="water"))
