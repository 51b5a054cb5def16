from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densenet_jax.data.opening import open_data
from densenet_jax.data.splitting import Splitting, divide
from densenet_jax.errors import UserError
from densenet_jax.training.options import Options


def numbered(targets):
    """A data set whose inputs are their own row numbers."""
    return open_data((np.arange(len(targets))[:, None], targets))


def split_up(dataset, **asked):
    return divide(dataset, Splitting(**asked)).dataset


def rows(split):
    return split.inputs.ravel().astype(int).tolist()


def test_data_sorted_by_class_is_held_out_in_proportion():
    dataset = numbered(np.repeat([0, 1, 2], [100, 60, 40]))
    assert np.bincount(split_up(dataset, validate=True).validation.targets).tolist() == [10, 6, 4]
    tests = [split_up(dataset, test_fraction=0.2, seed=seed).test for seed in (0, 0, 1)]
    assert np.bincount(tests[0].targets).tolist() == [20, 12, 8]
    assert rows(tests[0]) == rows(tests[1]) != rows(tests[2])
    assert np.bincount(split_up(dataset, train_limit=10).train.targets).tolist() == [5, 3, 2]


def test_a_named_set_gives_its_first_examples_but_sorted_test_data_does_not():
    sorted_by_class = numbered(np.repeat([2, 0, 1], 20)).train
    dataset = replace(numbered(np.arange(60) % 3), official_order=True, test=sorted_by_class)
    few = split_up(dataset, train_limit=6, test_limit=6)
    assert rows(few.train) == list(range(6))
    assert np.bincount(few.test.targets).tolist() == [2, 2, 2]


@given(st.lists(st.integers(1, 30), min_size=2, max_size=8), st.floats(0.01, 0.99))
def test_a_split_loses_no_example_and_no_class(sizes, fraction):
    sizes = [*sizes, 2]
    dataset = numbered(np.repeat(np.arange(len(sizes)), sizes))
    split = split_up(dataset, test_fraction=fraction)
    assert sorted(rows(split.train) + rows(split.test)) == list(range(sum(sizes)))
    assert len(split.test) > 0
    assert set(split.train.targets) == set(range(len(sizes)))
    assert set(split_up(dataset, train_limit=len(sizes)).train.targets) == set(range(len(sizes)))


def test_amounts_and_rare_labels_are_stratified_too():
    test = split_up(numbered(np.arange(200) + 0.5), test_fraction=0.2).test
    assert np.bincount(np.array(rows(test)) // 20).tolist() == [4] * 10
    labels = np.column_stack([np.arange(200) % 2, np.arange(200) < 10])
    assert split_up(numbered(labels), test_fraction=0.2).test.targets[:, 1].sum() == 2


def test_splits_that_exist_stay():
    dataset = numbered([0, 1] * 10)
    assert split_up(dataset).test is None
    first = split_up(dataset, test_fraction=0.2, validate=True)
    again = split_up(first, test_fraction=0.5, validate=True, seed=1)
    for name in "train", "validation", "test":
        assert rows(getattr(again, name)) == rows(getattr(first, name))


def test_impossible_splits():
    with pytest.raises(UserError, match="--test-fraction 0"):
        split_up(numbered([0, 1]), test_fraction=0.2)
    with pytest.raises(UserError, match="below 1"):
        Options(test_fraction=1)
    with pytest.raises(UserError, match="at least 1"):
        split_up(numbered([0, 1]), train_limit=0)
