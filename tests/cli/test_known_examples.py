"""On labels that are a coin toss, no way of using the commands may give a good score."""

import json
from pathlib import Path

import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.files.npz import read_npz
from tests.training.runs import contents

# The model for separate features compiles quickly, and learns a few hundred rows by heart.
QUICK = ["--devices=1", "--batch-size=16"]
FEATURES = [f"{name}_level" for name in "abcdef"]


def write_table(name, header, rows):
    Path(name).write_text("".join(",".join(map(str, line)) + "\n" for line in [header, *rows]))


def write_patients(name, patients, visits=10, seed=0):
    """Each patient has values of their own, and a class that has nothing to do with them."""
    rng, rows = np.random.default_rng(seed), []
    for patient in patients:
        own = np.random.default_rng([1, patient]).normal(size=6)
        for _ in range(visits):
            rows.append([f"P{patient}", "ab"[patient % 2], *rng.normal(own, 0.02).round(4)])
    write_table(name, ["patient_id", "label", *FEATURES], rows)


def make_noise(count):
    values = np.random.default_rng(0).normal(size=(count, 6)).round(4)
    return [["ab"[i % 2], *row] for i, row in enumerate(values)]


def train(command, *flags, output="m.npz"):
    command("train", *QUICK, f"--save-weights={output}", *flags)
    return dn.load_history(output).test


def evaluate(command, data, *flags):
    return json.loads(
        command("evaluate", "m.npz", f"--dataset={data}", "--json", "--devices=1", *flags)
    )


def test_several_rows_a_patient(command):
    write_patients("visits.csv", range(80))
    scores = train(command, "--dataset=visits.csv", "--group=patient_id")
    assert (scores["examples"], scores["groups"]) == (160, 16)
    assert scores["lower error"] < 0.5 < scores["upper error"]
    assert evaluate(command, "visits.csv") == pytest.approx(scores)
    leaky = train(command, "--dataset=visits.csv", "--group=none", output="leaky.npz")
    assert leaky["error"] < scores["lower error"]

    write_patients("later.csv", range(100), visits=1, seed=1)
    assert evaluate(command, "later.csv")["examples"] == 16 + 20
    assert evaluate(command, "later.csv", "--score-all")["examples"] == 100


def test_the_advice_on_too_few_groups_works(command):
    write_patients("two.csv", range(2), visits=20)
    flags = ["train", "--dataset=two.csv", "--epochs=1", *QUICK]
    refusal = command(*flags, status=2)
    for advice in "--test-fraction 0", "--group none":
        assert advice in refusal
        command(*flags, *advice.split())


def test_forty_rows_five_times_each(command):
    write_table("copies.csv", ["label", *FEATURES], make_noise(40) * 5)
    scores = train(command, "--dataset=copies.csv")
    assert (scores["examples"], scores["groups"]) == (40, 8)
    assert scores["error"] >= 0.25
    assert train(command, "--dataset=copies.csv", "--score-all", output="o.npz")["error"] == 0


def test_the_training_file_is_known_in_any_order_and_under_any_name(command):
    rows = make_noise(100)
    write_table("a.csv", ["label", *FEATURES], rows)
    scores = train(command, "--dataset=a.csv")
    write_table("b.csv", [*FEATURES[::-1], "label"], [row[::-1] for row in rows[::-1]])
    assert evaluate(command, "b.csv") == pytest.approx(scores, abs=1e-5)
    assert evaluate(command, "b.csv", "--score-all")["examples"] == 100

    model = dn.load("m.npz", devices=1)
    found = dn.evaluate(model, "a.csv")
    assert "so only the other 20 are scored; --score-all" in found.notes[-1]
    np.testing.assert_allclose(found.predictions, model.predict("a.csv")[found.rows], atol=1e-5)
    with pytest.warns(UserWarning, match="only the other 20"):
        assert model.evaluate("b.csv")["examples"] == 20
    assert model.evaluate("b.csv", score_all=True)["examples"] == 100

    write_table("c.csv", ["label", *FEATURES], [rows[i] for i in range(100) if i not in found.rows])
    assert "--score-all" in command("evaluate", "m.npz", "--dataset=c.csv", status=2)
    assert evaluate(command, "c.csv", "--score-all")["examples"] == 80


def test_training_further_tests_on_nothing_that_the_weights_have_seen(command):
    write_table("a.csv", ["label", *FEATURES], make_noise(200))
    flags = ["--dataset=a.csv", "--epochs=1"]
    train(command, *flags, "--test-fraction=0.5")
    unseen = set(dn.evaluate(dn.load("m.npz", devices=1), "a.csv").rows)

    tune = [*flags, "--load-weights=m.npz", "--seed=1", "--validate"]
    scores = train(command, *tune, "--restart")
    left = set(dn.evaluate(dn.load("m.npz", devices=1), "a.csv").rows)
    assert (scores["examples"], len(left)) == (40, 40 + 16)
    assert left < unseen
    before = contents(Path())
    assert train(command, *tune) == scores  # Tuning in place is known to be done.
    assert contents(Path()) == before

    model = dn.load("m.npz", devices=1)
    options = {"epochs": 1, "batch_size": 16, "devices": 1}
    last = dn.fit(None, "a.csv", weights=model, test_fraction=0.5, seed=2, **options)
    assert set(dn.evaluate(last.model, "a.csv").rows) == left
    everything = dn.fit(None, "a.csv", weights=model, **options).model
    everything.save("all.npz")
    further = ["train", *QUICK, *flags, "--load-weights=all.npz"]
    refusal = command(*further, status=2)
    for advice in "--test-fraction 0", "--score-all":
        assert advice in refusal
        command(*further, *advice.split())


def test_the_weights_hold_a_few_bytes_for_each_example(command):
    write_table("a.csv", ["label", *FEATURES], make_noise(1000))
    train(command, "--dataset=a.csv", "--epochs=1")
    stored = {key: array for key, array in read_npz("m.npz").items() if key.startswith("seen/")}
    assert list(stored) == ["seen/0/examples"]
    assert stored["seen/0/examples"].nbytes < 8 * 800
