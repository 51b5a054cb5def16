"""Our own weights format."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densenet_jax.architectures import architecture
from densenet_jax.data.description import InputFormat, Normalization
from densenet_jax.errors import UserError
from densenet_jax.files.npz import write_npz
from densenet_jax.tasks import MultiLabel, Regression
from densenet_jax.weights.loading import load_weights
from densenet_jax.weights.native import from_arrays, to_arrays
from tests.weights.models import assert_refused, assert_same_model, outputs, random_model

HERE = Path(__file__).parent
KERNEL = "params/block1_layer2_conv/kernel"


@pytest.fixture(scope="module")
def arrays():
    return to_arrays(random_model())


def edited(arrays, part, field, value):
    description = json.loads(str(arrays["description"]))
    (description[part] if part else description)[field] = value
    return arrays | {"description": np.array(json.dumps(description))}


@pytest.mark.parametrize(
    "make",
    [
        random_model,
        lambda: random_model().with_data(normalization=None, names_known=False),
        lambda: random_model(
            architecture("wrn-10-1"), (4, 4, 4, 1), MultiLabel(("=1+\udcff", 'a"\n'))
        ),
        lambda: random_model(
            shape=(2, 2), task=Regression(("y", "z"), (1e5, 0.1), (3.0, 1 / 3))
        ).with_data(format=InputFormat((2, 2), 7, "bilinear", columns=("a", "b", "c", "d"))),
    ],
    ids=["classes", "nameless", "wide-resnet", "regression"],
)
def test_a_saved_model_comes_back_whole(make, tmp_path):
    write_npz(tmp_path / "model.npz", to_arrays(model := make()))
    assert_same_model(load_weights(tmp_path / "model.npz"), model)


def test_a_version_1_file_opens_and_predicts_as_it_did():
    model = load_weights(HERE / "version1.npz")
    assert model.architecture == architecture(
        "densenet-bc", blocks=(1, 1), growth_rate=2, dropout=0.1, head_units=(3,), epsilon=1e-3
    )
    assert model.data.task == Regression(("fat", "water"), mean=(18.0, 63.0), std=(12.5, 10.0))
    assert model.data.format == InputFormat((4, 6, 2), short_side=8, interpolation="bilinear")
    assert model.data.normalization == Normalization((20.0, 25.0), (10.0, 15.0))
    raw = np.arange(96).reshape(2, 4, 6, 2) % 47
    predictions = model.data.task.decode(outputs(model, model.data.normalization(raw)))
    np.testing.assert_allclose(predictions, [[65.58115, 73.2508], [62.83933, 72.55623]], rtol=1e-5)


def test_a_checkpoint_opens_as_weights(arrays):
    extras = dict.fromkeys(["errors", "checkpoint/step", "history/rates"], np.array(np.nan))
    assert_same_model(from_arrays(arrays | extras, "f"), random_model())


def test_a_missing_array_is_named(arrays):
    for key in arrays.keys() - {"description"}:
        rest = {name: array for name, array in arrays.items() if name != key}
        assert_refused(from_arrays, rest, "f.npz", match=f"f.npz lacks the tensor {key}")


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        (KERNEL, lambda a: a[1:], rf"{KERNEL} has shape \(2, 3, 7, 3\), not \(3, 3, 7, 3\)"),
        (KERNEL, lambda a: a * np.nan, f"NaN or infinity in {KERNEL}"),
        (KERNEL, lambda a: a.astype(float) * 1e300, "NaN or infinity"),
        (KERNEL, lambda a: a.astype(str), "not as floating-point numbers"),
        ("batch_stats/final_norm/var", np.negative, "final_norm/var is negative"),
        ("params/other/kernel", lambda _: np.ones(1), "'params/other/kernel', which has no place"),
        ("description", lambda _: np.array('{"version": 1e999}'), "not a finite number"),
        ("description", lambda _: np.array("{"), "description in f is damaged"),
        ("description", lambda _: np.array("[" * 100_000), "description in f is damaged"),
        (
            "description",
            lambda _: np.array('{"version": 1}'),
            "missing required field `architecture`",
        ),
    ],
)
def test_a_damaged_array_is_refused(arrays, key, change, message):
    assert_refused(from_arrays, arrays | {key: change(arrays.get(key))}, "f", match=message)


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        (None, "version", 3, "format version 3.*upgrade"),
        ("architecture", "kind", "vgg", "Invalid value 'vgg' - at `..architecture.kind`"),
        ("architecture", "colour", 1, "unknown field `colour`"),
        ("format", "a\nb", 1, r"unknown field `a\\nb`"),
        (None, "colour", 1, "unknown field `colour`"),
        ("normalization", "mean", [1, float("nan"), 1], "NaN is not a finite number"),
        ("architecture", "epsilon", float("inf"), "Infinity is not a finite number"),
        (
            "architecture",
            "dropout",
            "0.5",
            "Expected `float`, got `str` - at `..architecture.dropout`",
        ),
        ("architecture", "blocks", [10**9], "past the limit"),
        ("architecture", "blocks", [1900], "far larger than its 32 tensors"),
        ("architecture", "growth_rate", 10**30, "far larger"),
        ("architecture", "kernel_size", 10**9 + 1, "far larger"),
        ("architecture", "head_units", [1] * 10_000, "far larger"),
        ("format", "shape", [10**6, 10**6, 3], "more than 268,435,456 values"),
        ("format", "short_side", 10**9, "short side"),
        ("normalization", "std", [1, 0, 1], "above 0"),
        ("normalization", "mean", [1, 2], "each input channel"),
        ("task", "names", [], "no outputs"),
    ],
)
def test_a_bad_description_is_refused(arrays, part, field, value, message):
    assert_refused(from_arrays, edited(arrays, part, field, value), "f", match=message)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.just("kind"), values),
    max_leaves=4,
)


@given(value=JSON)
def test_any_value_in_any_field_loads_or_gives_one_line(arrays, value):
    description = json.loads(str(arrays["description"]))
    places = [(None, part) for part in description] + [
        (part, field) for part, fields in description.items() if type(fields) is dict
        for field in fields
    ]  # fmt: skip
    messages = []
    for place in places:
        try:
            from_arrays(edited(arrays, *place, value), "f.npz")
        except UserError as error:
            messages.append(str(error))
    assert messages
    assert all("f.npz" in message and "\n" not in message for message in messages)


def test_other_files_are_refused(arrays, tmp_path):
    path = tmp_path / "model.npz"
    assert_refused(load_weights, path, match="cannot read")
    write_npz(path, arrays)
    path.write_bytes(path.read_bytes()[:5000])
    assert_refused(load_weights, path, match="not a whole .npz")
    np.savez(path, description=np.array([print], object))
    assert_refused(load_weights, path, match="plain arrays")
    np.savez(path, x_train=np.zeros(3))
    assert_refused(load_weights, path, match="not a weights file .it holds 'x_train'")
