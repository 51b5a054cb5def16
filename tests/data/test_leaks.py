"""No split that we make, and no score, mixes training data with test data."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densenet_jax.data.dataset import Split
from densenet_jax.data.leaks.digests import digest_examples
from densenet_jax.data.leaks.seen import select_unseen
from densenet_jax.data.opening import load_dataset, open_data
from densenet_jax.data.splitting import Splitting, divide
from densenet_jax.errors import UserError

ALL_SPLITS = {"test_fraction": 0.2, "validate": True}


def noise(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 6), np.float32)


def make(x, y, groups=None):
    dataset = open_data((x, np.asarray(y)))
    groups = None if groups is None else np.asarray(groups).astype(str)
    return replace(dataset, train=replace(dataset.train, groups=groups))


def patients(ids, each=5, seed=0):
    count = len(ids) * each
    return make(noise(count, seed), np.arange(count) // each % 2, np.repeat(ids, each))


def coarse(count, seed):
    """Three columns of 0 and 1, so that eight different rows recur by chance."""
    x = np.random.default_rng(seed).integers(0, 2, (count, 3))
    return make(x.astype(np.float32), x.sum(1) % 2)


def split_up(dataset, earlier=(), **asked):
    return divide(dataset, Splitting(**asked), earlier)


def content(split):
    return {row.tobytes() for row in split.inputs}


def shuffle(dataset):
    order = np.random.default_rng(1).permutation(len(dataset.train))
    return replace(dataset, train=dataset.train[order])


def assert_apart(dataset, keys):
    parts = [set(keys(split)) for split in (dataset.train, dataset.validation, dataset.test)]
    assert sum(map(len, parts)) == len(set().union(*parts))


def test_a_digest_is_the_start_of_the_sha256_of_the_values():
    """Weights files hold these digests, so they must never change."""
    wanted = int.from_bytes(hashlib.sha256(b"\0\0\0\0\0\0\x80\x3f").digest()[:8], "little")
    for example in np.uint8([[[0], [1]]]), np.float32([[[-0.0, 1]]]):
        assert digest_examples(example).tolist() == [wanted]


def test_data_without_groups_or_copies_is_split_as_in_0_2_0():
    dataset = split_up(make(np.arange(30)[:, None], np.arange(30) % 3), **ALL_SPLITS).dataset
    assert dataset.test.inputs.ravel().tolist() == [1, 14, 15, 17, 22, 24]
    assert dataset.validation.inputs.ravel().tolist() == [2, 19]


@pytest.mark.parametrize("seed", range(3))
def test_groups_stay_on_one_side_and_the_classes_in_proportion(seed):
    dataset = split_up(shuffle(patients(range(50))), seed=seed, **ALL_SPLITS).dataset
    assert_apart(dataset, lambda split: split.groups)
    assert np.bincount(dataset.test.targets).tolist() == [25, 25]
    assert np.bincount(dataset.validation.targets).tolist() == [10, 10]


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 3), st.integers(0, 60)), min_size=20))
def test_any_groups_and_copies_are_split_cleanly_or_refused(rows):
    groups, labels, sources = np.array([*rows, (0, 0, 0), (1, 1, 1)]).T
    whole = make(noise(61)[sources], labels, groups)
    try:
        dataset = split_up(whole, **ALL_SPLITS).dataset
    except UserError as error:
        assert "--group none" in str(error) or "--score-all" in str(error)  # noqa: PT017
        return
    assert not content(dataset.train) & (content(dataset.test) | content(dataset.validation))
    assert not set(dataset.train.groups) & set(dataset.validation.groups)
    assert set(dataset.train.targets) == set(whole.train.targets)


def test_few_groups_still_give_a_test_of_each_class():
    for seed in range(5):
        test = split_up(patients(range(6)), test_fraction=0.2, seed=seed).dataset.test
        assert np.bincount(test.targets).tolist() == [5, 5]
    notes = split_up(patients(range(3)), test_fraction=0.2).dataset.notes
    assert "the held-out examples have none of '1'" in notes


def test_groups_with_a_rare_class_or_amounts_are_spread():
    groups = np.arange(500) // 10
    rare = (groups < 10) & (np.arange(500) % 10 == 0)
    for seed in range(5):
        asked = {"test_fraction": 0.2, "seed": seed}
        assert split_up(make(noise(500), rare, groups), **asked).dataset.test.targets.sum() == 2
        amounts = split_up(make(noise(500), groups + 0.5, groups), **asked).dataset.test.targets
        assert amounts.min() < 9 and amounts.max() > 41  # noqa: PT018


def test_too_few_groups_are_refused():
    with pytest.raises(UserError, match=r"too few groups \(2\).*--test-fraction 0.*--group none"):
        split_up(patients([1, 2]), test_fraction=0.2)
    with pytest.raises(UserError, match=r"too few groups \(4\) for 5 folds.*--folds 4"):
        split_up(patients(range(4)), folds=5)
    assert np.bincount(split_up(patients(range(4)), folds=4).folds.numbers).tolist() == [5] * 4


def test_copies_stay_on_one_side_and_count_as_one_case():
    whole = shuffle(make(np.repeat(noise(40), 5, 0), np.arange(200) // 5 % 2))
    dataset = split_up(whole, **ALL_SPLITS).dataset
    assert_apart(dataset, content)
    assert (len(dataset.test), len(set(dataset.test.groups))) == (40, 8)
    assert "160 of 200 examples repeat another; copies are kept together" in dataset.notes
    mixed = split_up(whole, test_fraction=0.2, score_all=True).dataset
    assert content(mixed.test) <= content(mixed.train)
    assert "--score-all scores them too" in mixed.notes[-1]


def test_a_copy_joins_two_groups_but_a_common_blank_does_not_join_all():
    whole = patients(range(20))
    whole.train.inputs[50::5] = whole.train.inputs[:50:5]
    train = split_up(whole, test_fraction=0.2).dataset.train
    ids = set(train.groups.astype(int))
    assert len(train) == 80
    assert ids == {(each + 10) % 20 for each in ids}

    whole.train.inputs[::5] = 0
    dataset, seen, *_ = split_up(whole, test_fraction=0.2)
    assert (len(dataset.train), len(dataset.test)) == (80, 16)
    assert content(select_unseen(whole, [seen], False).split) == content(dataset.test)
    assert len(split_up(whole, [seen], test_fraction=0.2, seed=1).dataset.test) == 16
    assert not content(dataset.train) & content(dataset.test)
    assert np.bincount(split_up(whole, folds=4).folds.numbers + 1).tolist() == [20] * 5


def test_rows_that_are_equal_by_chance_are_separate_cases():
    whole = coarse(500, 0)
    dataset, seen, *_ = split_up(whole, test_fraction=0.2)
    assert (len(dataset.test), len(content(dataset.test)), dataset.test.groups) == (100, 8, None)
    assert len(select_unseen(coarse(500, 1), [seen], False).split) == 500
    assert len(split_up(replace(whole, test=coarse(90, 1).train)).dataset.test) == 90

    again = select_unseen(shuffle(whole), [seen], False).split
    assert sorted(again.inputs.tolist()) == sorted(dataset.test.inputs.tolist())
    with pytest.raises(UserError, match="none is left"):
        split_up(replace(whole, test=shuffle(whole).train))


@pytest.mark.parametrize("role", ["test", "validation"])
def test_the_users_own_split_loses_what_training_knows(role):
    whole, other = patients(range(10)), patients(range(8, 14), seed=1).train
    other.inputs[-1] = whole.train.inputs[0]
    asked = {"validate": role == "validation"}
    dataset = split_up(replace(whole, **{role: other}), **asked).dataset
    assert set(getattr(dataset, role).groups) == {"10", "11", "12"}
    assert f"30 {role} examples, 1 are known" in dataset.notes[-1]
    assert "14 share a group" in dataset.notes[-1]

    copied = replace(whole, **{role: whole.train[np.arange(9)]})
    with pytest.raises(UserError, match=r"none is left.*--score-all"):
        split_up(copied, **asked)
    assert len(getattr(split_up(copied, score_all=True, **asked).dataset, role)) == 9


def test_evaluating_the_users_test_split_agrees_with_training():
    whole = replace(patients(range(10)), test=patients(range(8, 14), seed=1).train)
    dataset, seen, *_ = split_up(whole)
    assert content(select_unseen(whole, [seen], False).split) == content(dataset.test)


def test_a_group_is_known_by_its_examples_or_by_an_id_that_is_no_small_number():
    whole = patients(range(20))
    dataset, seen, *_ = split_up(whole, test_fraction=0.2, train_limit=60)
    renamed = replace(
        whole, train=replace(whole.train, groups=np.char.add("p", whole.train.groups))
    )
    for same in shuffle(whole), renamed:
        assert content(select_unseen(same, [seen], False).split) == content(dataset.test)

    unrelated = select_unseen(patients(range(20), seed=1), [seen], False)
    assert len(unrelated.split) == 100
    assert "80 examples of arrays are in groups that are numbered like" in unrelated.notes[0]

    for ids in [f"LES_{i}" for i in range(20)], range(70_000, 70_020):
        seen = split_up(patients(ids[:15])).seen
        later_visits = select_unseen(patients(ids, seed=1), [seen], False)
        assert later_visits.rows.tolist() == list(range(75, 100))


@pytest.mark.parametrize(
    "whole", [make(noise(200), np.arange(200) % 2), patients(range(40))], ids=["rows", "groups"]
)
def test_training_further_holds_out_only_what_no_ancestor_has_seen(whole):
    first = split_up(whole, test_fraction=0.4)
    second = split_up(shuffle(whole), [first.seen], test_fraction=0.2, seed=1)
    assert len(second.dataset.test) == 40
    assert content(second.dataset.test) < content(first.dataset.test)
    elsewhere = split_up(make(noise(9, 1), np.arange(9) % 2))
    earlier = [first.seen, second.seen, elsewhere.seen]
    last = split_up(whole, earlier, seed=2, **ALL_SPLITS).dataset
    assert content(last.test) | content(last.validation) <= content(second.dataset.test)
    folds = split_up(whole, earlier, folds=2).folds.numbers
    assert content(whole.train[folds >= 0]) == content(second.dataset.test)

    with pytest.raises(UserError, match=r"loaded weights have not trained on.*--score-all"):
        split_up(whole, [split_up(whole).seen], test_fraction=0.2)
    assert split_up(whole, [split_up(whole).seen], test_fraction=0.2, score_all=True).dataset.test


def test_a_named_set_is_known_by_position_without_being_read():
    class Unreadable:
        def __getitem__(self, rows):
            return self

    digits = load_dataset("digits")
    blind = replace(digits, train=Split(Unreadable(), digits.train.targets))
    first = split_up(blind, validate=True)
    again = split_up(blind, [first.seen], validate=True, seed=1)
    assert again.dataset.validation.places.tolist() == first.dataset.validation.places.tolist()
    assert len(again.dataset.test) == 360
    with pytest.raises(UserError, match="leave out --validate"):
        split_up(blind, [split_up(blind).seen], validate=True)


def test_folds_hold_whole_groups_and_are_alike():
    sizes = np.random.default_rng(0).integers(1, 12, 60)
    groups = np.repeat(np.arange(60), sizes)
    folds = split_up(make(noise(len(groups)), groups % 3 == 0, groups), folds=5).folds.numbers
    assert len(set(zip(groups, folds, strict=True))) == 60
    for members in groups % 3 == 0, groups % 3 != 0:
        assert np.ptp(np.bincount(folds[members])) <= 2
