"""`fit` and the model that it returns, on inputs that break similar tools."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.data.opening import open_data
from densenet_jax.nn.network import is_head
from densenet_jax.runtime import inference
from tests.training.tiny import DESIGN, fit, separable

X, Y = separable()
HELD_OUT = separable(64, seed=1)
PIXELS = np.clip(128 + 40 * X, 0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def run():
    return fit((X, Y), val=HELD_OUT, test=HELD_OUT)


def assert_identical(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_a_run_learns_and_reports_what_its_model_scores(run):
    history = run.history
    assert history.columns == ("training loss", "L2 loss", "validation loss", "validation error")
    assert history.errors.shape == (10, 4)
    assert run.test == run.model.evaluate(HELD_OUT)
    assert history.errors[-1, 2:].tolist() == [run.test["loss"], run.test["error"]]
    assert run.test["error"] < 0.05
    assert run.baseline == {"error": 0.5}
    weights = jax.tree.leaves(run.model.variables["params"])
    squares = sum(np.square(each).sum() for each in weights)
    assert history["L2 loss"][-1] == pytest.approx(0.05 / 2 * squares, rel=1e-5)


def test_the_seed_alone_decides_the_weights(run):
    again, other = fit((X, Y)), fit((X, Y), seed=1)
    assert_identical(again.model.variables, run.model.variables)
    assert again.history.columns == ("training loss", "L2 loss")
    assert again.test == {}
    assert (other.history.errors != again.history.errors).all()


def test_running_statistics_do_not_lag_after_forty_steps(run):
    model = run.model
    in_training = jax.jit(lambda v, x: model.network.apply(v, x, True, mutable="batch_stats")[0])
    logits = in_training(model.variables, model.normalization(X))
    np.testing.assert_allclose(model.predict(X), jax.nn.softmax(logits), atol=1e-4)


def test_test_labels_have_no_effect_on_the_weights(run):
    x, y = HELD_OUT
    shuffled = fit((X, Y), test=(x, np.random.default_rng(0).permutation(y)), validate="test")
    assert_identical(shuffled.model.variables, run.model.variables)
    assert shuffled.history["validation error"][-1] > 0.3


@pytest.mark.parametrize("batch", [7, 64, 256])
def test_one_wrong_among_101(run, batch, monkeypatch):
    divide = inference._divide_work
    monkeypatch.setattr(inference, "_divide_work", lambda *x: divide(*x)._replace(per_device=batch))
    x = separable(101, seed=2)[0]
    probabilities = run.model.predict(x)
    y = probabilities.argmax(1)
    y[-1] = 1 - y[-1]
    loss = pytest.approx(-np.log(probabilities[np.arange(101), y]).mean(), rel=1e-5)
    found = run.model.evaluate((x, y))
    assert (found["examples"], found["error"], found["loss"]) == (101, 1 / 101, loss)


@pytest.mark.parametrize("count", [5, 17], ids=["under one batch", "a last batch of one"])
def test_tiny_sets_train(count):
    losses = fit((X[:count], Y[:count]), epochs=40).history["training loss"]
    assert losses[-1] < 0.8 * losses[0]


def test_a_constant_channel_and_a_large_offset():
    def spoiled(x):
        return (x * [1, 0, 1] + [1e4, 7, 1e4]).astype(np.float32)

    run = fit((spoiled(X), Y), test=(spoiled(HELD_OUT[0]), HELD_OUT[1]))
    assert np.isfinite(run.history.errors).all()
    assert run.test["error"] < 0.05


def test_regression_takes_either_shape_and_answers_in_the_targets_units(tmp_path):
    def amount(x):
        return 1e5 + 100 * x[..., 0].mean((1, 2), dtype=float)

    x, y = HELD_OUT[0], amount(HELD_OUT[0])
    options = {"learning_rate": 0.03, "epochs": 20}
    flat = fit((X, amount(X)), val=(x, y), **options)
    column = fit((X, amount(X)[:, None]), val=(x, y[:, None]), **options)
    np.testing.assert_array_equal(flat.history.errors, column.history.errors)
    assert flat.history.columns[2:] == ("validation loss", "validation rmse")

    flat.model.save(tmp_path / "model.npz")
    model = dn.load(tmp_path / "model.npz", devices=1)
    errors = model.predict(x)[:, 0] - y
    rmse = np.sqrt(np.mean(errors**2))
    assert rmse < 0.4 * y.std()
    assert flat.history["validation rmse"][-1] == pytest.approx(rmse)
    assert model.evaluate((x, y))["mae"] == pytest.approx(np.abs(errors).mean())


def test_multiple_labels_are_scored_by_auc():
    def labelled(seed):
        y = np.random.default_rng(seed).integers(2, size=(64, 3))
        return (separable(seed=seed)[0] + 3 * y[:, None, None]).astype(np.float32), y

    x, y = labelled(1)
    run = fit(labelled(0), val=(x, y), task="multilabel", learning_rate=0.03)
    assert run.history.columns[2:] == ("validation loss", "validation auc")
    assert run.history.errors.shape == (10, 4)
    ordered_pairs = [
        np.mean(scores[truth == 1, None] > scores[truth == 0])
        for scores, truth in zip(run.model.predict(x).T, y.T, strict=True)
    ]
    metrics = run.model.evaluate((x, y))
    assert [metrics[f"auc {label}"] for label in range(3)] == pytest.approx(ordered_pairs)
    assert run.history["validation auc"][-1] == pytest.approx(np.mean(ordered_pairs))
    assert min(ordered_pairs) > 0.9


def test_an_augmented_run_compiles_one_step_and_evaluates_plain_inputs(caplog):
    x, y = separable(37, seed=1)
    with jax.log_compiles():
        run = fit((X, Y), val=(x, y), recipe="lasagne", epochs=3, augment=True)
    compiled = [text for text in caplog.messages if text.startswith("Compiling")]
    assert sum("run_steps" in text for text in compiled) == 1
    np.testing.assert_allclose(run.history.rates, [0.1, 0.01, 0.001])

    model = run.model
    logits = jax.jit(model.network.apply)(model.variables, model.normalization(x))
    loss = -np.asarray(jax.nn.log_softmax(logits))[np.arange(37), y].mean()
    assert run.history["validation loss"][-1] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("augment", [False, True], ids=["on stored features", "through the body"])
def test_a_frozen_body_stays_bit_identical(run, augment):
    words = np.array(["odd", "even"])
    options = {"weights": run.model, "freeze_body": True, "learning_rate": 0.05}
    tuned = fit((X, words[Y]), test=(HELD_OUT[0], words[Y]), augment=augment, **options)
    before, after = run.model.variables, tuned.model.variables
    assert_identical(after["batch_stats"], before["batch_stats"])
    for name in before["params"]:
        if not is_head(name):
            assert_identical(after["params"][name], before["params"][name])
    assert tuned.model.task.names == ("even", "odd")
    assert tuned.test["error"] < 0.05


def test_a_dataloaders_random_transform_is_drawn_in_every_epoch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)

    def loader(x, y, noise):
        class Noisy(torch.utils.data.TensorDataset):
            def __getitem__(self, index):
                picture, label = super().__getitem__(index)
                return picture + noise * torch.randn_like(picture), label

        dataset = Noisy(torch.from_numpy(x).movedim(-1, 1), torch.from_numpy(y))
        return torch.utils.data.DataLoader(dataset, batch_size=10, shuffle=True)

    run = fit(loader(X, Y, 0.3), val=loader(*HELD_OUT, 0))
    assert run.history["validation error"][-1] == run.model.evaluate(HELD_OUT)["error"] < 0.05

    def spread_of_losses(noise):  # Of one batch under weights that stand still.
        still = fit(loader(X[:16], Y[:16], noise), learning_rate=0, epochs=4)
        return np.diff(np.sort(still.history["training loss"]))

    assert spread_of_losses(0).max() < 1e-6 < spread_of_losses(1).min()


def test_pictures_on_another_scale_are_not_scored(run):
    weights = run.model.weights
    pictures = fit((PIXELS, Y), epochs=1).model.weights.data
    model = dn.Model(replace(weights, data=pictures))
    with pytest.raises(dn.UserError, match="multiply by 255"):
        model.evaluate((PIXELS / 255, Y))
    with pytest.raises(dn.UserError, match="multiply by 255"):
        model.evaluate(list(zip(PIXELS / 255, Y, strict=True)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lr": 0.1}, "unknown option 'lr'.*learning_rate"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"validate": "yes"}, "validate must be"),
        ({"validate": "test"}, "no test data"),
        ({"image_size": 16}, "image_size is for data that is given by name or path"),
        ({"model": len}, "no architecture"),
        ({"data": open_data((X, Y)), "task": "regression"}, "was read for classification"),
        ({"val": (X[:, :4], Y)}, "make them alike"),
        ({"data": (PIXELS, Y), "val": (PIXELS / 255, Y)}, "validation data .*multiply by 255"),
    ],
)
def test_an_argument_that_cannot_be_followed_is_refused(arguments, message):
    with pytest.raises(dn.UserError, match=message):
        dn.fit(**{"model": DESIGN, "data": (X, Y)} | arguments)
