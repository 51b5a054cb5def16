"""Tables that list pictures: which files they mean, and what their other columns are for."""

import re

import numpy as np
import pytest

from densenet_jax.data.dataset import read
from densenet_jax.data.opening import load_dataset, open_test_data
from densenet_jax.errors import UserError
from tests.data.reading import describe, read_as

ROWS = range(12)


@pytest.fixture
def make(write):
    """Writes a picture for each row, whose brightness is its number, and a table of them."""

    def save(file, header, row, table="t.csv"):
        for i in ROWS:
            write(file(i), np.full((8, 8), i, np.uint8))
        return write(table, header + "".join(f"{row(i)}\n" for i in ROWS))

    return save


def list_rows(inputs):
    return read(inputs, np.arange(len(inputs)))[:, 0, 0, 0].tolist()


def follow_advice(path, **settings):
    """Expects a short refusal that names --picture-dir, and does as it says."""
    with pytest.raises(UserError, match="--picture-dir") as caught:
        load_dataset(path, **settings)
    message = str(caught.value)
    assert len(message.replace(str(path.parent), "")) < 200
    for flag, value in reversed(re.findall(r"--(inputs|picture-dir) '([^']*)'", message)):
        settings[flag.replace("-", "_")] = value
    return load_dataset(path, **settings)


@pytest.mark.parametrize("folder", ["images", "images_{}/images"])
def test_pictures_that_lie_elsewhere(make, folder):
    path = make(
        lambda i: f"{folder.format(i // 6)}/{i // 3}_{i % 3}.png",
        "Image Index,Finding,Patient ID,Patient Age,\n",
        lambda i: f"{i // 3}_{i % 3}.png,{('No Finding', 'Mass')[i % 2]},{i // 3},50",
    )
    with pytest.raises(UserError, match="--picture-dir"):
        load_dataset(path)
    dataset = follow_advice(path, target="Finding")
    assert list_rows(dataset.train.inputs) == list(ROWS)
    assert dataset.train.groups.tolist() == list("000111222333")
    assert "not used: 'Patient Age'" in dataset.notes[-1]
    assert list_rows(open_test_data(path, describe(dataset)).train.inputs) == list(ROWS)
    assert list_rows(read_as(path, dataset.format).inputs) == list(ROWS)


@pytest.mark.parametrize("name", ["image_id", "bild"])
def test_names_without_an_ending_are_never_passed_over(make, name):
    path = make(
        lambda i: f"part_{i // 6}/IMG_{i}.png",
        f"lesion_id,{name},dx,age\n",
        lambda i: f"L{i // 2},IMG_{i},{('nv', 'mel')[i // 2 % 2]},{40 + i % 5}",
    )
    for dataset in (
        follow_advice(path, target="dx"),
        load_dataset(path, target="dx", picture_dir=path.parent),
    ):
        assert list_rows(dataset.train.inputs) == list(ROWS)
        assert dataset.format.group_column == "lesion_id"
    assert list_rows(read_as(path, dataset.format).inputs) == list(ROWS)
    assert load_dataset(path, target="dx", inputs="*").format.columns == ("age",)


def test_an_image_column_without_pictures_in_sight(write):
    path = write("t.csv", "image,age,label\n" + "".join(f"X{i},{i**2},{i % 2}\n" for i in ROWS))
    with pytest.raises(UserError, match=r"'image' seems to name pictures.*--picture-dir FOLDER"):
        load_dataset(path)


@pytest.mark.parametrize("stem", ["{}", "a{}f"])
def test_a_table_of_only_names_and_labels(make, stem):
    def row(i):
        return f"{stem.format(i)},{('cat', 'dog')[i % 2]}"

    beside = make(lambda i: f"a/{stem.format(i)}.png", "id,label\n", row, "a/t.csv")
    below = make(lambda i: f"b/train/{stem.format(i)}.png", "id,label\n", row, "b/t.csv")
    for dataset in load_dataset(beside), follow_advice(below):
        assert list_rows(dataset.train.inputs) == list(ROWS)


def test_paths_from_a_folder_above_or_another_machine(make):
    def file(i):
        return f"set/train/patient{i // 2}/view{i % 2}.png"

    path = make(file, "Path,label\n", lambda i: f"{file(i)},{i % 2}", "set/train.csv")
    dataset = load_dataset(path)
    assert (list_rows(dataset.train.inputs), len(set(dataset.train.groups))) == (list(ROWS), 6)
    assert len(set(load_dataset(path, group=r"view\d").train.groups)) == 2
    moved = make(file, "Path,label\n", lambda i: f"/old/disk/{file(i)},{i % 2}")
    assert list_rows(load_dataset(moved, picture_dir=path.parent).train.inputs) == list(ROWS)


def test_a_name_that_fits_two_pictures(make, tmp_path):
    for folder in "masks", "scans":
        path = make(f"{folder}/{{}}.png".format, "file,label\n", lambda i: f"{i}.png,{i % 2}")
    with pytest.raises(UserError, match=r"'0.png' may be .*masks.*scans.*--picture-dir"):
        load_dataset(path, picture_dir=tmp_path)
    dataset = load_dataset(path, picture_dir=tmp_path / "scans")
    with pytest.raises(UserError, match="--picture-dir"):
        open_test_data(path, describe(dataset))


def test_one_of_two_picture_columns(make):
    path = make("{}.png".format, "scan,mask,label\n", lambda i: f"{i}.png,0.png,{i % 2}")
    with pytest.raises(UserError, match="--inputs 'scan'"):
        load_dataset(path)
    dataset = load_dataset(path, inputs="scan")
    assert list_rows(read_as(path, dataset.format).inputs) == list(ROWS)


def test_sizes_beside_the_pictures_are_no_inputs(make):
    header = "Width,Height,ClassId,Path\n"
    train = make(
        lambda i: f"Train/{i % 6}/{i}.png", header, lambda i: f"8,8,{i % 6},Train/{i % 6}/{i}.png"
    )
    test = make("Test/{}.png".format, header, lambda i: f"8,8,{i % 6},Test/{i}.png", "Test.csv")
    dataset = load_dataset(train, target="ClassId", task="classification", test=test)
    assert (len(dataset.task.names), list_rows(dataset.test.inputs)) == (6, list(ROWS))


def test_a_split_column_beside_pictures(make):
    roles = ("train", "train", "test")
    path = make("{}.png".format, "file,set,label\n", lambda i: f"{i}.png,{roles[i % 3]},{i % 2}")
    assert list_rows(load_dataset(path).test.inputs) == [2, 5, 8, 11]


@pytest.mark.parametrize("header", ["file,label\n", ""])
def test_a_bar_between_labels_is_no_separator(make, header):
    labels = ("Mass|Pleural Fluid", "Edema|Mass")
    path = make("{}.png".format, header, lambda i: f"{i}.png,{labels[i % 2]}")
    assert load_dataset(path, task="multilabel").task.names == ("Edema", "Mass", "Pleural Fluid")


def test_listed_scans_are_not_passed_over(write):
    path = write("t.csv", "file,age,label\n" + "".join(f"{i}.dcm,{i**2},{i % 2}\n" for i in ROWS))
    with pytest.raises(UserError, match=r"DICOM.*--inputs"):
        load_dataset(path)
    assert load_dataset(path, inputs="age").format.columns == ("age",)
