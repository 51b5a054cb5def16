"""Inputs far from zero keep their variation, and ordinary inputs are float32."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import densenet_jax as dn
from densenet_jax.data.opening import open_data
from densenet_jax.data.statistics import measure_normalization

Y = np.arange(48) % 2
X = np.random.default_rng(0).normal(0, 0.1, (48, 32)) + np.sin(np.arange(32) / (2 + Y[:, None]))


class Indexed:
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row], Y[row]


def make_source(kind, x, folder):
    path, rows = folder / f"a.{kind}", [",".join(map(repr, row)) for row in x.tolist()]
    if kind == "csv":
        header = ",".join(f"t{i}" for i in range(x.shape[1]))
        path.write_text(f"label,{header}\n" + "".join(map("{},{}\n".format, Y, rows)))
    elif kind == "ts":
        path.write_text("@classLabel true 0 1\n@data\n" + "".join(map("{}:{}\n".format, rows, Y)))
    elif kind == "npz":
        np.savez(path, x=x, y=Y)
    else:
        return {"arrays": (x, Y), "list": [*zip(x, Y, strict=True)], "indexed": Indexed(x)}[kind]
    return path


def standardise(source):
    dataset = open_data(source)
    inputs = dataset.train.inputs
    values = inputs if isinstance(inputs, np.ndarray) else inputs.read(np.arange(len(inputs)))
    return values, measure_normalization(inputs, dataset.separate_columns)(values)[..., 0]


@pytest.mark.parametrize("kind", ["csv", "ts", "npz", "arrays", "list", "indexed"])
def test_offsets_and_units_do_not_change_the_standardised_inputs(kind, tmp_path):
    plain, expected = standardise(make_source(kind, X, tmp_path))
    assert_array_equal(plain[..., 0], X.astype(np.float32), strict=True)
    for moved in X + 1e9, X * 1e-9, X * 1e-9 + 1, (X * 1e6).astype(np.int64) + 17 * 10**14:
        assert_allclose(standardise(make_source(kind, moved, tmp_path))[1], expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["csv", "npz", "indexed"])
def test_each_feature_may_have_an_offset_of_its_own(kind, tmp_path):
    x = np.random.default_rng(1).normal(size=(48, 4))
    expected = standardise(make_source(kind, x, tmp_path))[1]
    moved = x + np.array([1e9, 0, -3e8, 5])
    assert_allclose(standardise(make_source(kind, moved, tmp_path))[1], expected, atol=1e-5)


def test_a_model_learns_and_predicts_as_it_does_near_zero(tmp_path):
    def train(x, **options):
        return dn.fit(None, (x, Y), test=(x[:16] + 0.01, Y[:16]), epochs=2, **options)

    near = train(X, devices=1)
    far = train(X + 1e9, devices=1, save_weights=tmp_path / "m.npz")
    assert far.test["loss"] == pytest.approx(near.test["loss"], abs=2e-3)
    model, expected = dn.load(tmp_path / "m.npz"), near.model.predict(X[:16])
    assert_allclose(model.predict(X[:16] + 1e9), expected, atol=2e-3)
    assert_allclose(model.normalization(X[..., None] + 1e9).std(), 1, atol=0.01)
    tuned, same = (train(x, weights=run.model, devices=1) for x, run in ((X + 1e9, far), (X, near)))
    assert tuned.test["loss"] == pytest.approx(same.test["loss"], abs=2e-3)
