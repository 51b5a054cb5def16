"""Starting from trained weights on other data."""

from dataclasses import replace

import numpy as np
import pytest

from densenet_jax.architectures import architecture
from densenet_jax.data.description import InputFormat, Normalization
from densenet_jax.nn.variables import initial_variables
from densenet_jax.tasks import Classification, MultiLabel, Regression
from densenet_jax.weights.adapting import adapt_normalization, adapt_variables
from tests.weights.models import (
    PETS,
    PLAIN,
    assert_refused,
    assert_same_variables,
    outputs,
    random_inputs,
    random_model,
)


def adapt(model, design=PLAIN, task=PETS, shape=(8, 8, 3)):
    variables, notes = adapt_variables(model, design, task, InputFormat(shape), "fan-out", seed=7)
    return replace(model.with_data(task=task), architecture=design, variables=variables), notes


def test_the_same_task_changes_nothing():
    model = random_model()
    new, notes = adapt(model, replace(PLAIN, dropout=0.2, head_dropout=0.5), shape=(12, 9, 3))
    assert_same_variables(new.variables, model.variables)
    assert notes == []


def test_nameless_classes_keep_their_order():
    model = random_model().with_data(task=Classification(("0", "1", "2")), names_known=False)
    new, _ = adapt(model, task=Classification(("z", "y", "x")))
    assert_same_variables(new.variables, model.variables)


def test_classes_in_another_order_follow_their_names():
    model, x = random_model(), random_inputs()
    new, _ = adapt(model, task=Classification(("dog", "émeu", "cat")))
    np.testing.assert_allclose(outputs(new, x), outputs(model, x)[:, [1, 2, 0]], atol=1e-6)


def test_a_regression_head_predicts_the_same_under_a_new_scaling_and_epsilon():
    model = random_model(task=Regression(("a", "b", "c"), (1.0, 2.0, 3.0), (4.0, 5.0, 6.0)))
    task = Regression(("c", "a", "b"), (-7.0, 8.0, 0.0), (0.5, 10.0, 3.0))
    new, _ = adapt(model, replace(PLAIN, epsilon=0.1), task)
    expected = model.data.task.decode(outputs(model, random_inputs()))[:, [2, 0, 1]]
    np.testing.assert_allclose(task.decode(outputs(new, random_inputs())), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("design", "task"),
    [
        (PLAIN, Classification(("ant", "bee"))),
        (PLAIN, Classification(("ant", "bee", "wasp"))),
        (PLAIN, MultiLabel(PETS.names)),
        (replace(PLAIN, head_units=(5,)), PETS),
        (replace(PLAIN, pooling="flatten"), PETS),
    ],
)
def test_another_task_or_head_gets_a_new_head_on_the_old_body(design, task):
    model = random_model()
    new, notes = adapt(model, design, task)
    fresh = initial_variables(design, (8, 8, 3), len(task.names), "fan-out", seed=7)["params"]
    head = {name: layer for name, layer in fresh.items() if name.startswith("head_")}
    expected = model.variables | {"params": model.variables["params"] | head}
    assert_same_variables(new.variables, expected)
    assert "replaced the head" in notes[0]


@pytest.mark.parametrize(("old", "new"), [(3, 1), (1, 3), (3, 4), (3, 2)])
def test_another_channel_count_keeps_the_response_to_grey(old, new):
    model, grey = random_model(shape=(8, 8, old)), random_inputs((8, 8, 1))
    result, notes = adapt(model, shape=(8, 8, new))
    np.testing.assert_allclose(
        outputs(result, grey.repeat(new, -1)), outputs(model, grey.repeat(old, -1)), atol=2e-5
    )
    assert notes == [f"adapted the first convolution from {old} to {new} channels"]


def test_the_input_statistics_follow_the_stem():
    colour = Normalization((1.0, 2.0, 6.0), (4.0, 5.0, 9.0))
    assert adapt_normalization(colour, 3) == colour
    assert adapt_normalization(colour, 1) == Normalization((3.0,), (6.0,))
    assert adapt_normalization(colour, 4) == Normalization((1, 2, 6, 1), (4, 5, 9, 4))


@pytest.mark.parametrize(
    ("design", "shape", "message"),
    [
        (replace(PLAIN, growth_rate=5), (8, 8, 3), "growth rate 3, not 5"),
        (architecture("wrn-10-1"), (8, 8, 3), "not a WRN-10-1"),
        (PLAIN, (8, 3), "for 2D inputs and the data is 1D"),
    ],
)
def test_another_body_is_refused(design, shape, message):
    assert_refused(adapt, random_model(), design, PETS, shape, match=message)
