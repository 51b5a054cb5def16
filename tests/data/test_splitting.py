from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densenet_jax.data.opening import open_data
from densenet_jax.data.splitting import limit_examples, with_test_split, with_validation_split
from densenet_jax.errors import UserError


def numbered(targets):
    """A data set whose inputs are their own row numbers."""
    return open_data((np.arange(len(targets))[:, None], targets))


def rows(split):
    return split.inputs.ravel().astype(int).tolist()


def test_data_sorted_by_class_is_held_out_in_proportion():
    dataset = numbered(np.repeat([0, 1, 2], [100, 60, 40]))
    assert np.bincount(with_validation_split(dataset, 0).validation.targets).tolist() == [10, 6, 4]
    tests = [with_test_split(dataset, 0.2, seed).test for seed in (0, 0, 1)]
    assert np.bincount(tests[0].targets).tolist() == [20, 12, 8]
    assert rows(tests[0]) == rows(tests[1]) != rows(tests[2])
    assert np.bincount(limit_examples(dataset, 10, None, 0).train.targets).tolist() == [5, 3, 2]


def test_a_named_set_gives_its_first_examples_but_sorted_test_data_does_not():
    sorted_by_class = numbered(np.repeat([2, 0, 1], 20)).train
    dataset = replace(numbered(np.arange(60) % 3), official_order=True, test=sorted_by_class)
    few = limit_examples(dataset, 6, 6, 0)
    assert rows(few.train) == list(range(6))
    assert np.bincount(few.test.targets).tolist() == [2, 2, 2]


@given(st.lists(st.integers(1, 30), min_size=2, max_size=8), st.floats(0.01, 0.99))
def test_a_split_loses_no_example_and_no_class(sizes, fraction):
    sizes = [*sizes, 2]
    dataset = numbered(np.repeat(np.arange(len(sizes)), sizes))
    split = with_test_split(dataset, fraction, 0)
    assert sorted(rows(split.train) + rows(split.test)) == list(range(sum(sizes)))
    assert len(split.test) > 0
    assert set(split.train.targets) == set(range(len(sizes)))
    assert set(limit_examples(dataset, len(sizes), None, 0).train.targets) == set(range(len(sizes)))


def test_amounts_and_rare_labels_are_stratified_too():
    test = with_test_split(numbered(np.arange(200) + 0.5), 0.2, 0).test
    assert np.bincount(np.array(rows(test)) // 20).tolist() == [4] * 10
    labels = np.column_stack([np.arange(200) % 2, np.arange(200) < 10])
    assert with_test_split(numbered(labels), 0.2, 0).test.targets[:, 1].sum() == 2


def test_splits_that_exist_stay():
    dataset = numbered([0, 1] * 10)
    assert with_test_split(dataset, 0, 0) is dataset
    split = with_validation_split(with_test_split(dataset, 0.2, 0), 0)
    assert with_validation_split(with_test_split(split, 0.5, 1), 1) is split


def test_impossible_splits():
    with pytest.raises(UserError, match="--test-fraction 0"):
        with_test_split(numbered([0, 1]), 0.2, 0)
    with pytest.raises(UserError, match="below 1"):
        with_test_split(numbered([0, 1]), 1, 0)
    with pytest.raises(UserError, match="at least 1"):
        limit_examples(numbered([0, 1]), 0, None, 0)
