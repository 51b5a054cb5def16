"""One call opens all splits, and the data set knows its files and which paper's set it is."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from densenet_jax.data.dataset import read
from densenet_jax.data.named.papers import find_paper_set
from densenet_jax.data.opening import load_dataset, open_data
from densenet_jax.data.splitting import Splitting, divide
from densenet_jax.errors import UserError
from densenet_jax.files.paths import locate
from tests.data.reading import describe

X, Y = np.arange(80).reshape(20, 4), np.arange(20) % 2
PICTURE = np.zeros((8, 8), np.uint8)


@pytest.fixture(autouse=True)
def _in_an_empty_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def files(dataset):
    return set(map(Path, dataset.files))


def test_the_files_of_every_split_are_listed_and_survive_splitting(write):
    a, b, c = (write(f"{name}.npz", {"x": X, "y": Y}) for name in "abc")
    Path("link.npz").symlink_to(b)
    assert files(load_dataset("~/a.npz", test="link.npz")) == {a, b}
    assert files(open_data("a.npz", load_dataset("c.npz"), "b.npz")) == {a, b, c}
    assert files(open_data((X, Y), test=load_dataset("b.npz"))) == {b}
    asked = Splitting(test_fraction=0.2, validate=True, train_limit=4, test_limit=2)
    assert files(divide(load_dataset("a.npz"), asked).dataset) == {a}
    assert load_dataset(locate("link.npz")).name == "link.npz"


def test_twins_and_pictures_are_listed(write, monkeypatch):
    twins = {write(f"X/X_{split}.tsv", "1\t0\t2\n2\t1\t3\n") for split in ("TRAIN", "TEST")}
    assert files(load_dataset("X")) == files(load_dataset("X/X_TRAIN.tsv")) == twins
    pictures = {write(f"p/{name}/1.png", PICTURE) for name in ("cat", "dog")}
    table = write("p/list.csv", "file,label\ncat/1.png,cat\ndog/1.png,dog\n")
    folder, listed = load_dataset("p"), load_dataset("p/list.csv")
    assert (files(folder), files(listed)) == (pictures, {table, *pictures})
    monkeypatch.chdir("X")
    for dataset in (folder, listed):
        assert read(dataset.train.inputs, np.arange(2)).shape == (2, 8, 8, 1)


@pytest.mark.parametrize(
    ("paper_set", "names"),
    [
        ("cifar10", ["cifar10", "tfds:cifar10", "tfds:cifar10:3.0.2", "tfds:Cifar10:3.*.*"]),
        ("cifar100", ["cifar100", "tfds:cifar100:3.0.2"]),
        ("svhn", ["svhn", "tfds:svhn_cropped:3.1.0", "tfds:SvhnCropped"]),
        (None, ["./cifar10", "cifar10.npz", "mnist", "tfds:cifar10_1", "tfds:cifar100_n"]),
    ],
)
def test_the_papers_sets_under_any_spelling(paper_set, names):
    assert {find_paper_set(name) for name in names} == {paper_set}


def test_only_the_official_order_holds_out_the_last_examples():
    own = open_data((np.arange(200)[:, None], np.arange(200) % 2))

    def hold_out(**facts):
        divided = divide(replace(own, **facts), Splitting(validate=True)).dataset
        return divided.validation.inputs.ravel().tolist()

    assert hold_out(paper_set="cifar10", official_order=True) == list(range(180, 200))
    assert hold_out(paper_set="cifar10") == hold_out() != list(range(180, 200))


def test_splits_are_checked_against_the_training_data():
    pixels = np.full((4, 8, 8, 3), 200, np.uint8), [0, 1, 0, 1]
    with pytest.raises(UserError, match="the test data has values up to 1"):
        open_data(pixels, test=(pixels[0] / 255, pixels[1]))
    with pytest.raises(UserError, match="the validation data has examples of shape"):
        open_data(pixels, (X, Y))
    with pytest.raises(UserError, match="image_size is for data that is given by name or path"):
        open_data(pixels, image_size=8)


def test_a_table_is_read_in_the_order_of_the_loaded_weights_columns(write):
    trained_on = describe(load_dataset(write("old.csv", "a,b,label\n1,2,x\n3,4,y\n")))
    same = open_data(write("new.csv", "B,a,label\n2,1,u\n4,3,v\n"), trained_on=trained_on)
    assert (same.train.inputs.ravel().tolist(), same.task.names) == ([1, 2, 3, 4], ("u", "v"))
    with pytest.raises(UserError, match="no column 'b'"):
        open_data(write("other.csv", "c,a,label\n2,1,u\n4,3,v\n"), trained_on=trained_on)
