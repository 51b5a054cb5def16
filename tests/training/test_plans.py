"""What a run decides before it compiles anything: defaults, schedules and batches."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import densenet_jax as dn
from densenet_jax.data.dataset import Augmentation, Split
from densenet_jax.data.named.papers import find_paper_set
from densenet_jax.data.named.registry import NAMED
from densenet_jax.data.opening import open_data
from densenet_jax.training.batches import Batches
from densenet_jax.training.defaults import ModelRequest
from densenet_jax.training.recipes import Drops, WarmCosine
from tests.training import tiny


def pictures(name):
    x = np.random.default_rng(0).integers(256, size=(300, 32, 32, 3), dtype=np.uint8)
    dataset = open_data((x, np.arange(300) % 10))
    facts = {"paper_set": find_paper_set(name), "official_order": name in NAMED}
    test = open_data((255 - x[:20], np.arange(20) % 10)).train
    return replace(dataset, name=name, test=test, **facts)


def epoch_rates(plan):
    return plan.rates(np.arange(plan.recipe.epochs) * plan.steps_per_epoch)


def test_cifar_gets_the_originals_defaults():
    dataset = pictures("cifar10")
    plan = tiny.plan(dataset)
    recipe = plan.recipe
    assert plan.start.architecture == dn.architecture(
        blocks=(12, 12, 12), growth_rate=12, stem_channels=16, dropout=0, epsilon=1e-4
    )
    assert (recipe.name, recipe.batch_size, recipe.weight_decay) == ("lasagne", 64, 2e-4)
    assert (recipe.init, recipe.unbiased_variance) == ("fan-in", False)
    assert plan.augmentation == Augmentation(flip=True, shift=4, fill="zero")
    assert (plan.dataset.validation, plan.options.seed) == (None, 0)
    assert plan.steps_per_epoch == 4  # The partial batch is dropped.
    np.testing.assert_allclose(epoch_rates(plan), np.repeat([0.1, 0.01, 0.001], [150, 75, 75]))
    standardised = plan.start.data.normalization(dataset.train.inputs).astype(float)
    np.testing.assert_allclose(standardised.mean((0, 1, 2)), 0, atol=1e-6)
    np.testing.assert_allclose(standardised.std((0, 1, 2)), 1, atol=1e-6)


def test_options_come_before_the_recipe():
    asked = {"epochs": 8, "batch_size": 10, "learning_rate": 0.5, "weight_decay": 0}
    plan = tiny.plan(pictures("cifar10"), tiny.DESIGN, recipe="paper", augment=False, **asked)
    assert {name: getattr(plan.recipe, name) for name in asked} == asked
    assert (plan.recipe.init, plan.start.architecture.epsilon) == ("fan-out", 1e-5)
    assert plan.augmentation is None


def test_an_optimiser_implies_the_quick_recipe_and_a_shift_augmentation():
    plan = tiny.plan(pictures("cifar10"), optimizer="muon", shift=1)
    assert (plan.recipe.name, plan.recipe.optimizer) == ("quick", "muon")
    assert plan.augmentation == Augmentation(flip=True, shift=1)
    assert tiny.plan(pictures("mine.npz"), shift=3).augmentation.shift == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"optimizer": "muon", "recipe": "paper"}, "paper recipe has its own optimiser"),
        ({"optimizer": "muon", "freeze_body": True}, "frozen body"),
        ({"optimizer": "lion"}, "adamw"),
        ({"shift": 32}, "at most 31"),
        ({"shift": 1.5}, "whole number"),
        ({"shift": 2, "augment": False}, "turned off"),
    ],
)
def test_an_optimiser_or_shift_that_cannot_apply_is_refused(options, cause):
    with pytest.raises(dn.UserError, match=cause):
        tiny.plan(pictures("cifar10"), **options)


def test_validation_holds_out_the_last_tenth_of_cifar_even_from_the_statistics():
    dataset = pictures("cifar10")
    plan, inputs = tiny.plan(dataset, tiny.DESIGN, validate=True), dataset.train.inputs
    np.testing.assert_array_equal(plan.dataset.validation.inputs, inputs[270:])
    np.testing.assert_array_equal(plan.dataset.train.inputs, inputs[:270])
    np.testing.assert_allclose(plan.start.data.normalization.mean, inputs[:270].mean((0, 1, 2)))


@pytest.mark.parametrize("name", ["cifar10", "arrays", "mine.npz"])
def test_the_wide_resnet_preset_for_cifar(name):
    plan = tiny.plan(pictures(name), "wrn-cifar10")
    assert plan.start.architecture == dn.architecture("wrn-28-10", dropout=0.3, epsilon=1e-5)
    recipe = plan.recipe
    assert (recipe.batch_size, recipe.weight_decay, recipe.init) == (128, 5e-4, "wrn")
    assert plan.augmentation == Augmentation(flip=True, shift=4, fill="reflect")
    expected = np.repeat([0.1, 0.02, 0.004, 0.0008], [60, 60, 40, 40])
    np.testing.assert_allclose(epoch_rates(plan), expected)


@pytest.mark.parametrize("name", ["svhn", "arrays"])
def test_the_wide_resnet_preset_for_svhn(name):
    plan = tiny.plan(pictures(name), "wrn-svhn")
    assert plan.start.architecture == dn.architecture("wrn-16-8", dropout=0.4, epsilon=1e-5)
    assert (plan.recipe.batch_size, plan.augmentation) == (128, None)
    np.testing.assert_allclose(epoch_rates(plan), np.repeat([1e-2, 1e-3, 1e-4], [80, 40, 40]))
    np.testing.assert_allclose(plan.start.data.normalization(np.array([0, 51, 255])), [0, 0.2, 1])


@pytest.mark.parametrize("describe", [ModelRequest, lambda name, x: dn.architecture(name, **x)])
@pytest.mark.parametrize(
    ("name", "dropout", "rate", "augments"),
    [
        ("wrn-cifar10", 0, 0.1, True),
        ("WRN-SVHN", 0.3, 0.01, False),
        ("wrn-16-8", 0.4, 0.1, False),
        ("wrn-28-10", 0.3, 0.1, False),
    ],
)
def test_a_preset_goes_by_its_name_alone(describe, name, dropout, rate, augments):
    plan = tiny.plan(pictures("mine.npz"), describe(name, {"dropout": dropout}), batch_size=2)
    assert (plan.recipe.learning_rate, bool(plan.augmentation)) == (rate, augments)
    assert plan.start.architecture.dropout == dropout
    assert "preset" not in plan.settings


@pytest.mark.parametrize("name", ["tfds:cifar10", "tfds:cifar10:3.0.2", "tfds:cifar100:3.*.*"])
def test_any_version_of_cifar_gets_the_originals_recipe(name):
    plan = tiny.plan(pictures(name), tiny.DESIGN)
    assert (plan.recipe.name, plan.augmentation) == ("lasagne", Augmentation(flip=True, shift=4))


@pytest.mark.parametrize("epochs", [2, 3, 4, 7, 10, 299])
def test_the_rate_drops_in_the_originals_epochs(epochs):
    rate, expected = 1.0, []
    for epoch in range(epochs):
        rate *= 0.1 if epoch in (epochs // 2, epochs * 3 // 4) else 1
        expected += [rate] * 3
    np.testing.assert_allclose(Drops()(np.arange(3 * epochs), 3, epochs), expected)


def test_a_single_epoch_has_the_full_rate():
    assert Drops()(range(3), 3, 1) == [1, 1, 1]


@given(st.integers(1, 50), st.integers(1, 50))
def test_the_cosine_rises_to_the_full_rate_and_wastes_no_step(steps_per_epoch, epochs):
    total = steps_per_epoch * epochs
    shares = np.array(WarmCosine()(range(total), steps_per_epoch, epochs))
    peak = shares.argmax()
    assert shares[peak] == 1
    assert abs(peak - 0.15 * total) <= 1
    assert shares.min() > 0
    assert (np.diff(shares[: peak + 1]) > 0).all()
    assert (np.diff(shares[peak:]) < 0).all()
    assert total < 100 or shares[-1] < 1e-3


def test_each_epoch_is_a_new_permutation_of_data_that_is_sorted_by_class():
    dataset = open_data((tiny.separable()[0], np.arange(64) // 32))
    numbered = np.ones((64, 8, 8, 3), np.float32) * np.arange(64).reshape(-1, 1, 1, 1)
    examples = Split(numbered.astype(np.float32), dataset.train.targets)

    def order(seed, epoch):
        plan = tiny.plan(dataset, tiny.DESIGN, batch_size=16, seed=seed)
        batches = Batches(plan, examples).load(range(4 * epoch, 4 * epoch + 4))
        numbers = np.asarray(batches.inputs)[:4, :, 0, 0, 0].astype(int)
        np.testing.assert_array_equal(np.asarray(batches.targets)[:4], numbers // 32)
        assert all(set(batch // 32) == {0, 1} for batch in numbers)
        assert sorted(numbers.ravel()) == list(range(64))
        return tuple(numbers.ravel())

    assert order(0, 1) == order(0, 1)
    assert len({order(seed, epoch) for seed in (0, 1) for epoch in (0, 1, 2)}) == 6


def test_numpy_numbers_are_options_too():
    options = {"seed": np.int64(3), "epochs": np.int32(2), "learning_rate": np.float32(0.5)}
    plan = tiny.plan(open_data(tiny.separable()), tiny.DESIGN, **options)
    saved = json.loads(json.dumps(plan.settings))
    assert {name: saved[name] for name in options} == options


@pytest.mark.parametrize(
    ("name", "recipe", "expected"),
    [
        ("arrays", "wrn", Augmentation(flip=True, shift=4, fill="reflect")),
        ("mine.npz", "paper", Augmentation(flip=True, shift=4)),
        ("arrays", "quick", Augmentation(shift=2)),
        ("svhn", "paper", Augmentation(shift=2)),  # The set's own: a mirrored digit is no digit.
    ],
)
def test_a_papers_recipe_augments_pictures_like_cifars_as_the_paper_does(name, recipe, expected):
    plan = tiny.plan(pictures(name), tiny.DESIGN, recipe=recipe, augment=True)
    assert plan.augmentation == expected


def test_separate_features_are_never_shifted():
    table = open_data((np.random.default_rng(0).random((40, 5)), np.arange(40) % 2))
    with pytest.raises(dn.UserError, match="a shift would mix up"):
        tiny.plan(table, augment=True)


def test_numpy_numbers_and_single_counts_describe_a_model():
    design = dn.architecture(depth=np.int64(10), dropout=np.float32(0.5), head_units=np.int32(8))
    assert design == dn.architecture(blocks=np.array([2, 2, 2]), dropout=0.5, head_units=(8,))
    saved = json.loads(json.dumps(tiny.plan(open_data(tiny.separable()), design).settings))
    assert (saved["dropout"], saved["head_units"]) == (0.5, [8])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"augment": 0}, "augment must be True or False"),
        ({"validate": 1}, "validate must be True, False"),
        ({"learning_rate": "1e-3"}, "learning rate must be a number"),
        ({"val": tiny.separable(), "validate": "test"}, "would leave val unused"),
        ({"test": "test.npz"}, "the test data must be arrays"),
    ],
)
def test_an_option_is_never_misread(arguments, message):
    with pytest.raises(dn.UserError, match=message):
        tiny.fit(tiny.separable(), **arguments)
