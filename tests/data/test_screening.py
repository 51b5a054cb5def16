"""Inputs on another scale, and wild values, are refused. Honest data is not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets

import densenet_jax as dn
from densenet_jax.data.inputs import read_inputs
from densenet_jax.data.opening import open_data, open_test_data
from densenet_jax.errors import UserError
from densenet_jax.training.defaults import ModelRequest
from densenet_jax.training.options import Options
from densenet_jax.training.plan import make_plan
from densenet_jax.weights import native

Y = np.arange(200) % 2


def draw(kind, seed=0):
    rng = np.random.default_rng(seed)
    if kind == "features":
        return rng.normal([0, 40, 3500, 1], [1, 10, 600, 0.1], (200, 4))
    if kind == "signals":
        return np.sin(np.arange(64) / 4 + rng.normal(size=(200, 1))) + rng.normal(0, 0.1, (200, 64))
    return rng.integers(20, 256, (200, 8, 8, 1)) / 255


def plan(data, loaded=None, **reading):
    dataset = open_data(data, trained_on=loaded and loaded.data, **reading)
    return make_plan(ModelRequest(None), dataset, loaded, Options(devices=1))


def describe(data, old=False, **reading):
    weights = native.from_arrays(native.to_arrays(plan(data, **reading).start), "m.npz")
    return (weights.with_data(input_extent=None, target_extent=None) if old else weights).data


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("factor", [1e-3, 1e3])
@pytest.mark.parametrize("kind", ["features", "signals", "pictures"])
def test_other_units_are_refused_and_drift_is_not(kind, factor, old):
    model, new = describe((draw(kind), Y), old), draw(kind, 1)
    for use in (
        lambda x, **how: read_inputs(x, model, **how).inputs,
        lambda x, **how: open_test_data((x, Y), model, **how).train.inputs,
        lambda x, **how: open_data((draw(kind), Y), test=(x, Y), **how).test.inputs,
    ):
        with pytest.raises(UserError, match=r"values from .* training data .*--any-scale"):
            use(new * factor)
        assert len(use(new * factor, any_scale=True)) == len(use(new * 1.3 + 0.1)) == 200
    for example in new[:50]:
        assert len(read_inputs(example[None], model).inputs) == 1


def test_bytes_and_fractions_are_told_apart_but_a_dark_picture_passes():
    unit = draw("pictures")
    whole = (unit * 255).round().astype(np.uint8)
    of_unit, of_bytes = describe((unit, Y)), describe((whole, Y))
    with pytest.raises(UserError, match=r"from 2\d to 25\d, but the training data ran from 0.07"):
        read_inputs(whole[:1], of_unit)
    for wrong in unit, (unit - 0.5) / 0.25, whole * 16.0:
        with pytest.raises(UserError, match="takes 0 to 255"):
            read_inputs(wrong[:1], of_bytes)
    for dark, model in (
        (whole // 200, of_bytes),
        (whole // 200 * 1.0, of_bytes),
        (unit / 200, of_unit),
    ):
        assert len(read_inputs(dark[:1], model).inputs) == 1


def test_fine_tuning_in_other_units_is_refused_or_measures_them():
    first, other = plan((draw("signals"), Y)).start, (draw("signals", 1) * 1e6, Y)
    with pytest.raises(UserError, match="--any-scale"):
        plan(other, first)
    (std,) = plan(other, first, any_scale=True).start.data.normalization.std
    assert std == pytest.approx(1e6 * first.data.normalization.std[0], rel=0.05)


@pytest.mark.parametrize("rows", [[7], range(7, 200, 20)])
@pytest.mark.parametrize("value", [-9999, 999999, 3.21e7, 1e30])
@pytest.mark.parametrize("kind", ["features", "signals"])
def test_wild_rows_are_named_and_the_advice_works(kind, value, rows, tmp_path):
    x, path = draw(kind), tmp_path / "a.csv"
    model = describe((x, Y))
    x[list(rows), 1:3] = value
    header = ",".join(f"t{i}" for i in range(x.shape[1])) + ",label"
    np.savetxt(path, np.c_[x, Y], "%.9g", ",", header=header, comments="")
    named = rf"{len(rows)} example.*a.csv, row 9 has .* in column 't1' and .*'t2'.*--wild-values"
    with pytest.raises(UserError, match=named):
        dn.load_dataset(path)
    dropped, clean = dn.load_dataset(path, wild_values="drop"), np.delete(x, rows, 0)
    np.testing.assert_allclose(dropped.train.inputs[..., 0], clean, rtol=1e-6)
    assert dropped.separate_columns == (kind == "features")
    assert any("left out" in note and "row 9" in note for note in dropped.notes)
    assert len(dn.load_dataset(path, wild_values="keep").train) == 200
    with pytest.raises(UserError, match="the test data, row 7 "):
        open_data((clean, Y[: len(clean)]), test=(x, Y))
    with pytest.raises(UserError, match="row 7 "):
        read_inputs(x[:8], model)
    assert "the array, row 7" not in read_inputs(x, model, wild_values="drop").names
    stored = describe(path, wild_values="drop")
    assert len(open_test_data(path, stored).train) == len(clean)
    with pytest.raises(UserError, match="row 9 "):
        read_inputs(path, stored)


def test_a_wild_target_is_refused():
    x = draw("features")
    y = x[:, 1].copy()
    model = describe((x, y))
    y[5] = -9999
    for use in (
        lambda **how: open_data((x, y), **how),
        lambda **how: open_test_data((x, y), model, **how),
    ):
        with pytest.raises(UserError, match="row 5 has -9999 in the target"):
            use()
        assert_array_equal(use(wild_values="drop").train.targets[:, 0], np.delete(y, 5))


@pytest.mark.parametrize("seed", range(5))
def test_honest_tails_sparse_columns_and_spikes_pass(seed):
    rng = np.random.default_rng(seed)
    tails = rng.lognormal(0, 2, 200), rng.pareto(1.5, 200), rng.standard_t(2, 200)
    sparse = [rng.lognormal(5, 1, 200) * (rng.random(200) < share) for share in (0.01, 0.05, 0.3)]
    spiky = rng.normal(size=(200, 128))
    spiky[::30, 50] = 200
    for x in np.stack([*tails, *sparse], 1), spiky:
        assert len(open_data((x[:150], Y[:150]), test=(x[150:], Y[150:])).train) == 150


@pytest.mark.parametrize(
    "name", ["iris", "wine", "breast_cancer", "digits", "diabetes", "linnerud"]
)
def test_scikit_learns_tables_pass(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    task = "regression" if name in ("diabetes", "linnerud") else None
    assert len(open_data((x, y), task=task).train) == len(x)
    assert len(open_data((x[::2], y[::2]), test=(x[1::2], y[1::2]), task=task).test) == len(x) // 2
