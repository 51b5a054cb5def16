"""Small models whose every variable matters, and their outputs."""

from functools import cache

import jax
import numpy as np
import pytest

from densenet_jax.architectures import architecture
from densenet_jax.data.description import DataDescription, InputFormat, Normalization
from densenet_jax.errors import UserError
from densenet_jax.networks import build_network
from densenet_jax.nn.variables import initial_variables
from densenet_jax.tasks import Classification
from densenet_jax.weights.weights import Weights

PLAIN = architecture("densenet", blocks=(2, 2), growth_rate=3, stem_channels=4)
TORCHVISION_LIKE = architecture("densenet121", blocks=(2, 1), growth_rate=2)
PETS = Classification(("cat", "dog", "émeu"))


def random_model(design=PLAIN, shape=(8, 8, 3), task=PETS):
    rng = np.random.default_rng(0)
    variables = jax.tree.map(
        lambda value: (value + rng.uniform(-0.3, 0.3, value.shape)).astype(np.float32),
        initial_variables(design, shape, len(task.names), "fan-in", seed=0),
    )
    normalization = Normalization((120.0,) * shape[-1], (60.0,) * shape[-1])
    return Weights(design, variables, DataDescription(InputFormat(shape), task, normalization))


def random_inputs(shape=(8, 8, 3)):
    return np.random.default_rng(1).standard_normal((4, *shape), np.float32)


def outputs(weights, x):
    return np.asarray(
        _compiled(weights.architecture, len(weights.data.task.names))(weights.variables, x)
    )


@cache
def _compiled(design, outputs):
    return jax.jit(build_network(design, outputs, "standard").apply)


def assert_same_variables(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), ours, theirs)


def assert_same_model(ours, theirs):
    assert vars(ours) | {"variables": None} == vars(theirs) | {"variables": None}
    assert_same_variables(ours.variables, theirs.variables)


def assert_refused(function, *arguments, match):
    with pytest.raises(UserError, match=match) as refusal:
        function(*arguments)
    assert "\n" not in str(refusal.value)
