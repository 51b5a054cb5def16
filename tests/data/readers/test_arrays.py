import numpy as np
import pytest

from densenet_jax.data.description import DataDescription, InputFormat
from densenet_jax.data.opening import load_dataset, open_data, open_test_data
from densenet_jax.errors import UserError
from densenet_jax.tasks import Classification, MultiLabel, Regression
from tests.data.reading import read_as

X = np.random.default_rng(0).normal(size=(6, 20)).astype(np.float32)
Y = np.array([0, 1, 2, 0, 1, 2])


def test_npz_with_all_splits(write):
    arrays = {"x_train": X, "y_train": Y, "x_val": X[:2], "y_val": [2, 1]}
    dataset = load_dataset(write("d.npz", arrays | {"X_test": X[:1], "y_test": [2]}))
    np.testing.assert_array_equal(dataset.train.inputs, X[..., None])
    assert (dataset.validation.targets.tolist(), dataset.test.targets.tolist()) == ([2, 1], [2])
    assert load_dataset(write("e.npz", {"x": X, "y": Y})).test is None
    dataset = load_dataset(write("f.npz", {"x": X, "y": Y, "x_test": X[:2], "y_test": Y[:2]}))
    assert (len(dataset.train), len(dataset.test)) == (6, 2)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": X}, "no array y_train"),
        ({"x_test": X, "y_test": Y, "x_val": X, "y_val": Y}, "no array x_train"),
        ({"x_train": X, "y_train": Y[:5]}, r"6 inputs but targets of shape \(5,\)"),
        ({"x_train": X[:0], "y_train": Y[:0]}, "no examples"),
        ({"x_train": X.astype(str), "y_train": Y}, "must be real numbers"),
        ({"x_train": X.astype(object), "y_train": Y}, "plain arrays"),
        ({"x_train": np.where(Y[:, None] == 2, np.nan, X), "y_train": Y}, "row 2: an input is NaN"),
        ({"x_train": X * np.float64(1e300), "y_train": Y}, "row 0: .* too large"),
        ({"x_train": X, "y_train": [0, 1, np.nan, 0, 1, 1]}, "row 2: .* missing"),
        ({"x_train": X, "y_train": Y * 0}, "only the class '0'"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, :9], "y_test": Y}, r"shape \(9, 1\)"),
        ({"x_train": X, "y_train": Y, "x_test": X, "y_test": Y + 1}, "row 2: the class '3'"),
    ],
)
def test_bad_arrays_are_named(write, arrays, message):
    with pytest.raises(UserError, match=rf"d\.npz.*{message}"):
        load_dataset(write("d.npz", arrays))


@pytest.mark.parametrize("label", [10, -1])
def test_a_label_outside_the_declared_classes(write, label):
    arrays = {"x_train": X, "y_train": [0, 1, 2, label, 4, 5], "class_names": list("abcdefghij")}
    with pytest.raises(UserError, match=f"row 3: the target '{label}' is not among the declared"):
        load_dataset(write("d.npz", arrays))


def test_bad_sources_and_flags(write):
    with pytest.raises(UserError, match="nor one of cifar10"):
        load_dataset("cifar11")
    with pytest.raises(UserError, match="not a whole"):
        load_dataset(write("cut.npz", b"PK\x03\x04"))
    path = write("d.npz", {"x": X, "y": Y})
    for flag, value in [("target", ["y"]), ("image_size", 8), ("task", "ranking")]:
        with pytest.raises(UserError, match=flag.replace("_", "-")):
            load_dataset(path, **{flag: value})


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([1, -1, 1], ("-1", "1")),
        ([3, 1, 2], ("1", "2", "3")),
        ([2.0, 1.0, 2.0], ("1.0", "2.0")),
        (["10", "9", "9"], ("9", "10")),
        (["dog", "cat", "=1+1"], ("=1+1", "cat", "dog")),
        (["a", "A", "b"], ("A", "a", "b")),
        ([True, False, True], ("False", "True")),
    ],
)
def test_labels_come_back_as_they_came(labels, names):
    dataset = open_data((X, labels * 2))
    assert dataset.task == Classification(names)
    assert dataset.train.targets.dtype == np.int32
    assert [names[index] for index in dataset.train.targets] == list(map(str, labels * 2))


def test_regression_targets_of_either_shape_keep_their_units():
    values = 1e5 + np.arange(6) / 1000
    for y in (values, values[:, None]):
        dataset = open_data((X, y))
        assert dataset.task == Regression(("target",))
        np.testing.assert_array_equal(dataset.train.targets, values[:, None], strict=True)


def test_the_task_follows_the_targets():
    assert open_data((X, np.eye(3)[Y])).train.targets.tolist() == Y.tolist()
    assert open_data((X, X[:, :2] > 0)).task == MultiLabel(("0", "1"))
    assert open_data((X, X[:, :2])).task == Regression(("0", "1"))
    assert len(open_data((np.zeros((300, 8)), np.arange(300) % 100)).task.names) == 100
    ages = (np.zeros((300, 8)), 18 + np.arange(300) % 70)
    with pytest.raises(UserError, match="--task regression"):
        open_data(ages)
    assert open_data(ages, task="regression").train.targets.max() == 87


def open_for(task, data):
    return open_test_data(data, DataDescription(InputFormat((8, 1)), task))


def test_a_known_task_keeps_its_indices():
    task = Classification(("a", "b", "c"))
    assert open_for(task, (X[:2], ["c", "c"])).train.targets.tolist() == [2, 2]
    assert open_for(task, (X[:2], [2, 1])).train.targets.tolist() == [2, 1]
    with pytest.raises(UserError, match="the class 'd'"):
        open_for(task, (X[:2], ["a", "d"]))
    with pytest.raises(UserError, match="the class '0'"):
        open_for(task, "digits")
    loaded = open_data((X[:2], ["c", "b"]))
    assert open_for(task, loaded).train.targets.tolist() == [2, 1]
    assert open_data((X[:3], list("abc")), loaded).validation.targets.tolist() == [2, 1]
    fitted = Regression(("fat",), (3.0,), (2.0,))
    assert open_for(fitted, (X, Y)).task == fitted


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ((100, 12), (100, 12)),
        ((1, 187), (187, 1)),
        ((28, 28), (28, 28, 1)),
        ((33, 47, 3), (33, 47, 3)),
        ((3, 33, 47), (33, 47, 3)),
        ((8, 8, 12), (8, 8, 12)),
        ((8, 9, 10, 2), (8, 9, 10, 2)),
    ],
)
def test_layouts(given, read):
    x = np.random.default_rng(0).normal(size=(6, *given))
    dataset = open_data((x, Y))
    assert (dataset.format.shape, bool(dataset.notes)) == (read, given != read)
    np.testing.assert_array_equal(read_as(x, dataset.format)[1], dataset.train.inputs)
    np.testing.assert_array_equal(read_as(x[3], dataset.format)[1], dataset.train.inputs[3:4])


def test_predicting_on_array_files(write, tmp_path):
    np.save(tmp_path / "one.npy", X[5])
    paths = [write("d.npz", {"x_train": X, "x_test": X[:2]}), tmp_path / "one.npy"]
    names, inputs = read_as(paths, InputFormat((20, 1)))
    assert names[1:] == [f"{paths[0]} (x_test), row 1", f"{paths[1]}, row 0"]
    np.testing.assert_array_equal(inputs[..., 0], X[[0, 1, 5]])
    with pytest.raises(UserError, match=r"\(21, 1\)"):
        read_as(paths, InputFormat((21, 1)))
    np.save(tmp_path / "objects.npy", X.astype(object))
    with pytest.raises(UserError, match="plain numbers"):
        read_as(tmp_path / "objects.npy", InputFormat((20, 1)))


def test_pictures_scaled_to_one_are_refused_by_a_model_of_bytes():
    with pytest.raises(UserError, match="multiply by 255"):
        read_as(np.full((8, 8, 3), 0.5), InputFormat((8, 8, 3)))
