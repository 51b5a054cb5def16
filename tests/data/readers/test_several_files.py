"""Inputs and labels in separate files, and folders with one file for each recording."""

import numpy as np
import pytest

from densenet_jax.data.opening import load_dataset, open_test_data
from densenet_jax.errors import UserError
from tests.data.reading import describe, read_as

X = np.random.default_rng(0).normal(size=(6, 30)).round(3).astype(np.float32)
Y = np.arange(6) % 3


def as_text(rows, separator=",", header=""):
    lines = [separator.join(map(str, np.atleast_1d(row))) for row in rows]
    return "\n".join([header] * bool(header) + lines) + "\n"


@pytest.mark.parametrize(
    ("x", "y"), [("x_{}", "y_{}"), ("{}_data", "{}_labels"), ("ecg-{}-X", "ecg-{}-y")]
)
def test_npy_pairs(tmp_path, x, y):
    for shift, split in enumerate(("train", "val", "test")):
        np.save(tmp_path / x.format(split), X + shift)
        np.save(tmp_path / y.format(split), np.roll(Y, shift))
    for source in tmp_path, tmp_path / f"{x.format('train')}.npy":
        dataset = load_dataset(source)
        for shift, split in enumerate((dataset.train, dataset.validation, dataset.test)):
            np.testing.assert_array_equal(split.inputs[..., 0], X + shift)
            assert split.targets.tolist() == np.roll(Y, shift).tolist()
        assert len(dataset.files) == 6


def test_labels_under_any_name(tmp_path, write):
    np.save(path := tmp_path / "beats.npy", X)
    with pytest.raises(UserError, match="with --labels"):
        load_dataset(path)
    labels = write("truth.txt", "diagnosis\n" + "No Finding\nMass\n" * 3)
    dataset = load_dataset(path, labels=labels)
    assert dataset.task.names == ("Mass", "No Finding")
    with pytest.raises(UserError, match="with --test-labels"):
        load_dataset(path, labels=labels, test=path)
    other = write("other.txt", "Mass\n" * 6)
    assert not load_dataset(path, labels=labels, test=path, test_labels=other).test.targets.any()
    with pytest.raises(UserError, match=r"6 examples but .* 4 rows"):
        load_dataset(path, labels=write("short.txt", "1\n2\n1\n2\n"))


def test_text_pairs_in_folders_for_each_split(tmp_path, write):
    for shift, split in enumerate(("train", "test")):
        write(f"{split}/X_{split}.txt", as_text(X + shift, "  "))
        write(f"{split}/y_{split}.txt", as_text(1 + Y))
        write(f"{split}/subject_{split}.txt", as_text(np.arange(6) // 2 + 10 * shift))
        for axis in "xy":
            write(f"{split}/raw/acc_{axis}_{split}.txt", as_text(X[:, :20], " "))
    for source in tmp_path, tmp_path / "train", tmp_path / "train/X_train.txt":
        dataset = load_dataset(source)
        np.testing.assert_array_equal(dataset.test.inputs[..., 0], X + 1)
        assert (dataset.task.names, dataset.train.targets.tolist()) == (("1", "2", "3"), Y.tolist())
        assert dataset.train.groups.tolist() == list("001122")
    new = tmp_path / "test/X_test.txt"
    assert open_test_data(new, describe(dataset)).train.targets.tolist() == Y.tolist()
    np.testing.assert_array_equal(read_as(new, dataset.format).inputs[..., 0], X + 1)

    axis = tmp_path / "train/raw/acc_x_train.txt"
    with pytest.raises(UserError, match=r"as wide as .* with --labels"):
        load_dataset(axis)
    assert len(load_dataset(axis, labels=tmp_path / "train/y_train.txt").test) == 6


def test_two_tables_are_joined_by_the_columns_that_they_share(write):
    rows = [[f"s{row}", *X[row, :3]] for row in range(6)]
    path = write("train_features.csv", as_text(rows, header="id,a,b,c"))
    rows = [[f"s{row}", f"p{row // 2}", "uvw"[Y[row]]] for row in reversed(range(6))]
    write("train_labels.csv", as_text(rows, header="id,patient_id,kind"))
    train = load_dataset(path).train
    assert (train.targets.tolist(), train.groups[0]) == (Y.tolist(), "p0")
    np.testing.assert_array_equal(train.inputs[..., 0], X[:, :3])


def test_a_table_with_its_own_labels_is_read_alone(write):
    write("labels.csv", "cat\ndog\n")
    path = write("data.csv", as_text(np.c_[X[:, :3], Y], header="a,b,c,label"))
    assert load_dataset(path).train.targets.tolist() == Y.tolist()
    path = write("data.csv", as_text(np.c_[Y, X[:, :3]]))
    with pytest.raises(UserError, match="--labels none"):
        load_dataset(path)
    assert load_dataset(path, labels="none", target="1").train.targets.tolist() == Y.tolist()


@pytest.mark.parametrize("ending", ["csv", "txt", "npy"])
def test_one_file_a_recording(tmp_path, write, ending):
    for row in range(6):
        path = write(f"{'abc'[row // 2]}/{'uv'[row % 2]}.{ending}", as_text(X[row]))
        if ending == "npy":
            np.save(path, X[row])
    write("a/notes.md", "hello")
    dataset = load_dataset(tmp_path)
    np.testing.assert_array_equal(dataset.train.inputs[..., 0], X)
    assert (dataset.task.names, dataset.train.targets.tolist()) == (
        tuple("abc"),
        [0, 0, 1, 1, 2, 2],
    )
    assert any("notes.md" in note for note in dataset.notes)
    assert len(open_test_data(tmp_path, describe(dataset)).train) == 6
    names, inputs = read_as([tmp_path / "b", path], dataset.format)
    assert names[0] == str(tmp_path / f"b/u.{ending}")
    np.testing.assert_array_equal(inputs[..., 0], X[[2, 3, 5]])


def test_the_channels_of_recordings(tmp_path, write):
    for row in range(6):
        steps = 30 - row
        columns = np.c_[100 * row + np.arange(30), X[row], -X[row], [row % 2] * 30][:steps]
        name = f"d/{('train', 'test')[row // 4]}/{'ab'[row % 2]}/patient{row}_0.csv"
        write(name, as_text(columns.astype(np.float32), header="ms,ax,ay,kind"))
    dataset = load_dataset(tmp_path / "d")
    assert (dataset.format.shape, dataset.format.channel_columns) == ((30, 2), ("ax", "ay"))
    assert (len(dataset.train), len(dataset.test)) == (4, 2)
    assert any("not used: 'ms', 'kind'" in note for note in dataset.notes)
    assert load_dataset(tmp_path / "d", inputs=["ay"]).format.shape == (30, 1)
    grouped = load_dataset(tmp_path / "d", group=r"patient\d")
    assert grouped.test.groups.tolist() == ["patient4", "patient5"]
    swapped = write("new.csv", as_text(np.c_[-X[0], X[0]], ";", "AY;ax"))
    np.testing.assert_array_equal(read_as(swapped, dataset.format)[1], dataset.train.inputs[:1])
    with pytest.raises(UserError, match="needs one each of 'ax', 'ay'"):
        read_as(write("other.csv", as_text(np.c_[X[0], X[0]], header="ax,az")), dataset.format)


def test_recordings_with_a_channel_on_each_line(tmp_path, write):
    for name in "ab":
        write(f"{name}/r.csv", as_text(X[:3]))
    with pytest.raises(UserError, match="--axes CL"):
        load_dataset(tmp_path)
    dataset = load_dataset(tmp_path, axes="CL")
    np.testing.assert_array_equal(read_as(tmp_path / "a", dataset.format).inputs[0], X[:3].T)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/r.csv": "1\n2\n", "b/r.csv": "?\n2\n"}, r"r\.csv, row 1, column '1': '\?'"),
        ({"a/r.csv": "1\n2\n", "b/r.csv": "1,2\n2,1\n"}, "make the recordings alike"),
        ({"a/r.csv": "1\n2\n", "b/r.csv": ""}, "is empty"),
        ({"part_1/r.csv": "1\n2\n", "part_2/r.csv": "1\n2\n"}, "no folders that name classes"),
        ({"train_eeg/r.csv": "1\n2\n", "test_eeg/r.csv": "1\n2\n"}, "which are no classes"),
    ],
)
def test_bad_recordings(tmp_path, write, files, message):
    for name, text in files.items():
        write(name, text)
    with pytest.raises(UserError, match=message):
        load_dataset(tmp_path)
