"""What the columns of a table of numbers are taken for."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from densenet_jax.data.opening import load_dataset, open_data, open_test_data
from densenet_jax.errors import UserError
from tests.data.reading import describe, read_as

ROWS = 120
COUNT = np.arange(ROWS)
SORTED = COUNT // 60  # Two classes, one after the other.
MIXED = np.random.default_rng(1).integers(0, 2, ROWS)
SHUFFLE = np.random.default_rng(2).permutation(ROWS)


def draw(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).round(3)


def make_features(rows=ROWS):
    return dict(zip("abc", draw(3, rows), strict=True))


def make_run(stem="t", steps=32, rows=ROWS, seed=0):
    walks = draw(steps, rows, seed=seed).cumsum(0).round(3) + 5 * draw(rows, seed=9)
    return {f"{stem}{step}": values.round(3) for step, values in enumerate(walks)}


@pytest.fixture
def save(write):
    """Writes a dict of columns as a CSV file."""

    def save_table(columns, name="t.csv", header=True, order=slice(None)):
        rows = list(zip(*(np.asarray(x)[order].tolist() for x in columns.values()), strict=True))
        lines = [list(columns)] * header + rows
        return write(name, "".join(",".join(map(str, line)) + "\n" for line in lines))

    return save_table


def refuse(path, match, **settings):
    """Expects a refusal of one line, and returns each piece of its advice as settings."""
    with pytest.raises(UserError, match=match) as caught:
        load_dataset(path, **settings)
    assert "\n" not in str(caught.value)
    found = re.findall(r"--(inputs|group|split) ('[^']*'|none)", str(caught.value))
    values = [(flag, shlex.split(value)[0]) for flag, value in found]
    return [{flag: value.split(",") if flag == "inputs" else value} for flag, value in values]


def tell(dataset):
    return "\n".join(dataset.notes)


@pytest.mark.parametrize(
    "name", ["patient_id", "Patient ID", "PatientID", "SUBJECTID", "subject#", "lesion", "ptid"]
)
@pytest.mark.parametrize("prefix", ["", "P"])
def test_a_plain_id_gives_the_groups(save, name, prefix):
    ids = [f"{prefix}{row // 4}" for row in SHUFFLE]
    path = save({name: ids, "label": MIXED} | make_features())
    dataset = load_dataset(path)
    assert (dataset.train.groups.tolist(), dataset.format.columns) == (ids, ("a", "b", "c"))
    assert f"grouped by {name!r}" in tell(dataset)
    assert open_test_data(path, describe(dataset)).train.groups.tolist() == ids
    apart = load_dataset(path, group="none")
    assert (apart.train.groups, apart.format.columns) == (None, ("a", "b", "c"))
    assert open_test_data(path, describe(apart)).train.groups is None


def test_the_widest_id_gives_the_groups(save):
    columns = {"lesion_id": COUNT // 2, "patient": COUNT // 6, "label": MIXED} | make_features()
    assert load_dataset(save(columns)).format.group_column == "patient"
    refuse(save(columns | {"speaker": COUNT % 7}), "'patient'.*'speaker'")


@pytest.mark.parametrize("inputs", [make_features, make_run])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("session", COUNT // 6),
        ("device_id", COUNT % 9),
        ("wer", COUNT // 6 + 300),
        ("wer", [f"K{row // 6}" for row in COUNT]),
        ("wer", ["abcdefghijklmnopqrst"[row // 6] * 3 for row in COUNT]),
    ],
)
def test_a_possible_id_is_asked_about(save, inputs, name, values):
    path = save({name: values, "label": COUNT // 6 % 2} | inputs(), order=SHUFFLE)
    grouped, apart = (load_dataset(path, **x) for x in refuse(path, f"{name!r}.*may name"))
    assert len(set(grouped.train.groups)) == len(set(values))
    assert apart.train.groups is None
    assert grouped.format.columns == apart.format.columns == tuple(inputs())
    assert open_test_data(path, describe(grouped)).train.groups is not None


def test_an_id_at_the_start_of_each_name_is_asked_about(save):
    names = [f"voice_S{row // 6:02}_{row % 6}" for row in COUNT]
    path = save({"name": names, "label": COUNT // 6 % 2} | make_features())
    grouped, apart = (load_dataset(path, **x) for x in refuse(path, "share a part"))
    for dataset in grouped, open_test_data(path, describe(grouped)):
        assert dataset.train.groups.tolist() == [name[:9] for name in names]
    assert apart.train.groups is None


def test_categories_and_whole_features_are_no_groups(save):
    level = np.random.default_rng(3).integers(0, 15, ROWS)
    numbers = {"level": level, "patient": MIXED, "lesion": draw(ROWS, seed=4), "lipid": level % 4}
    words = {"town": [f"town of {'abcdefgh'[x % 8]}" for x in SHUFFLE], "class_id": level > 7}
    dataset = load_dataset(save(numbers | words | {"label": level > 7}))
    assert (dataset.train.groups, dataset.format.columns) == (None, tuple(numbers))


def test_copied_rows_are_no_reason_to_ask(save):
    columns = {"level": SHUFFLE[:24], "label": MIXED[:24]} | make_features(24)
    assert "level" in load_dataset(save(columns, order=COUNT // 5)).format.columns


def test_groups_of_a_test_table_and_missing_groups(save):
    columns = {"who": COUNT // 4, "label": MIXED} | make_features()
    test = save(columns | {"who": COUNT // 4 + 50.0}, "new.csv")
    assert load_dataset(save(columns), group="WHO", test=test).test.groups[0] == "50"
    refuse(save(columns), "no column 'whom'.*--group", group="whom")
    refuse(save(columns), "another use", group="label")
    path = save(columns | {"who": ["", *columns["who"][1:]]})
    refuse(path, "row 2: column 'who' names no group", group="who")


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [("Usage", "Training", "PrivateTest"), ("x", "train", "test"), ("is_train", 1, 0)],
)
def test_a_plain_split_is_used(save, name, train, test):
    features = make_features()
    path = save({name: np.where(COUNT % 4, train, test), "label": MIXED} | features)
    dataset = load_dataset(path)
    np.testing.assert_allclose(dataset.test.inputs[:, 0, 0], features["a"][::4], 1e-6)
    assert (len(dataset.train), dataset.format.columns) == (90, ("a", "b", "c"))
    assert "90 train, 30 test" in tell(dataset)
    assert len(open_test_data(path, describe(dataset)).held_out) == 30
    assert len(read_as(path, dataset.format).inputs) == ROWS
    whole = load_dataset(path, split="none")
    assert (whole.test, whole.format.columns) == (None, ("a", "b", "c"))


def test_a_doubtful_split_is_asked_about(save):
    columns = {"label": MIXED} | make_features()
    path = save(columns | {"is_valid": COUNT % 4 == 0})
    used, ignored = (load_dataset(path, **x) for x in refuse(path, "'is_valid' may say"))
    assert (len(used.test), ignored.test) == (30, None)
    refuse(save(columns | {"partition": COUNT % 3}), "write train, val or test")
    roles = np.array(["train", "val", "test", "spare"])
    refuse(save(columns | {"set": roles[COUNT % 4]}), "row 5: 'spare'")
    dataset = load_dataset(save(columns | {"set": roles[COUNT % 3]}), split="set")
    assert len(dataset.train) == len(dataset.validation) == len(dataset.test) == 40


@pytest.mark.parametrize("order", [COUNT, SHUFFLE], ids=["sorted", "shuffled"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("SampleID", COUNT * 37 + COUNT**2),
        ("Sample code number", COUNT * 37 + COUNT**2),
        ("Unnamed: 0", COUNT),
        ("lfd", COUNT + 1),
        ("lfd", COUNT * 2 + COUNT // 7),
        ("lfd", COUNT + 5000 * SORTED + 10_000),
        ("wann", 1_700_000_000 + COUNT**3),
        ("wann", 1_700_000_000_000 + 1000 * COUNT**3),
        ("wann", 20240101 + COUNT // 20 * 100 + COUNT % 20),
        ("visit_date", 45_000 + COUNT // 3),
        ("Time", COUNT**3 / 7),
    ],
)
def test_counters_and_clocks_are_no_inputs(save, order, name, values):
    path = save({name: values, "label": SORTED} | make_features(), order=order)
    dataset = load_dataset(path)
    assert dataset.format.columns == ("a", "b", "c")
    assert f"not used: {name!r} (a" in tell(dataset)
    assert load_dataset(path, inputs=["*", name]).format.columns == (name, "a", "b", "c")


@pytest.mark.parametrize(
    ("values", "order"), [(COUNT / 8, SHUFFLE), (np.sort(draw(ROWS, seed=5)), COUNT)]
)
def test_what_may_be_a_clock_is_asked_about(save, values, order):
    path = save({"q": values, "label": SORTED} | make_features(), order=order)
    without, kept = (load_dataset(path, **x) for x in refuse(path, "'q' runs like"))
    assert (without.format.columns, kept.format.columns) == (tuple("abc"), tuple("qabc"))


def test_measurements_stay_inputs(save):
    radius = np.sort(draw(ROWS, seed=5))
    columns = {
        "radius": radius,
        "dose": COUNT,
        "glycemic index": draw(ROWS, seed=6),
        "reaction_time": draw(ROWS, seed=7),
        "hertz": 1.7e9 + draw(ROWS, seed=8),
    }
    path = save(columns | {"label": radius + draw(ROWS) > 0})
    assert load_dataset(path).format.columns == tuple(columns)


def test_a_table_of_mostly_words(save):
    rows = COUNT[:30]
    words = {"sex": ["m", "f"] * 15, "town": ["Oslo"] * 30, "remark": ["3rd visit"] + [""] * 29}
    numbers = {"age": 30 + rows, "wage": 2.5 * rows, "is_new": rows % 3 > 0}
    dataset = load_dataset(save(words | numbers | {"label": ["u", "v"] * 15}))
    assert dataset.train.inputs[:2, :, 0].tolist() == [[30, 0, 0], [31, 2.5, 1]]
    assert "not used: 'sex', 'town', 'remark'" in tell(dataset)


def run_recipe(folder, monkeypatch, **settings):
    """Runs the manual's script for logs, with other values in its first lines."""
    page = (Path(__file__).parents[3] / "docs/tables.md").read_text("utf-8")
    script = re.search(r"## Logs.*?```python\n(.*?)```", page, re.S)[1]
    changes = "".join(f"{name} = {value!r}\n" for name, value in settings.items())
    monkeypatch.chdir(folder)
    exec(script.replace("\nwith open", f"\n{changes}with open"), {})
    return load_dataset("windows.csv")


@pytest.mark.parametrize(
    "clock",
    [
        {"time": np.arange(1000) / 50},
        {"zeit": np.arange(1000) % 250 / 50},
        {"frame": np.arange(1000)},
        {"at": [f"2024-05-01 10:{step // 60:02}:{step % 60:02}" for step in range(1000)]},
        {},
    ],
)
def test_a_log_is_refused_and_can_be_cut(save, monkeypatch, clock):
    values = draw(3, 1000) if clock else draw(3, 1000).cumsum(1).round(3)
    labels = np.repeat(["walk", "sit", "walk", "run"], 250)
    path = save(clock | dict(zip("xyz", values, strict=True)) | {"label": labels}, "log.csv")
    (advice,) = refuse(path, "one row a time step.*windows.*Logs in docs/tables.md")
    refuse(path, "one row a time step", inputs=list("xyz"))
    assert load_dataset(path, inputs=list("xyz"), **advice).format.shape == (3, 1)
    windows = run_recipe(path.parent, monkeypatch)
    assert (windows.train.inputs.shape, len(windows.test)) == ((16, 50, 3), 4)
    np.testing.assert_allclose(windows.test.inputs[0], values.T[200:250], 1e-6)


def test_a_log_without_a_header(save, monkeypatch):
    steps, (x, y, z) = np.arange(600), draw(3, 600)
    columns = {"who": 1 + steps // 100, "label": np.array(["Jog", "Sit"])[steps // 50 % 2]}
    columns |= {"at": 7 * 10**12 + 50_000_000 * steps, "x": x, "y": y, "z": [f"{v};" for v in z]}
    path = save(columns, "log.csv", header=False)
    for target in None, "2":
        refuse(path, "one row a time step .column '3'", target=target)
    windows = run_recipe(path.parent, monkeypatch, HEADER=list(columns), SUBJECT="who")
    assert windows.train.groups.tolist() == list("112233445566")


def test_a_stray_column_is_no_step(save):
    spectrum = {str(900 + 2 * i): values for i, values in enumerate(make_run().values())}
    clean = load_dataset(save({"Sugar": draw(ROWS)} | spectrum, "clean.csv"), target="Sugar")
    path = save({"Sugar": draw(ROWS), "Firmness": 900 * draw(ROWS, seed=3)} | spectrum)
    for inputs in None, "900:962", "9*", "!Firmness":
        dataset = load_dataset(path, target="Sugar", inputs=inputs)
        np.testing.assert_array_equal(dataset.train.inputs, clean.train.inputs)
        assert "not used: 'Firmness'" in tell(dataset)
    assert load_dataset(path, target="Sugar", inputs=["*", "firmness"]).format.shape == (33, 1)
    refuse(path, "'8[*]' matches no column", target="Sugar", inputs="8*")
    refuse(path, "'Sugar' is an input", target="Sugar", inputs=["Sugar", "900"])


def test_numbered_features_keep_the_others(save):
    columns = {f"V{i}": values for i, values in enumerate(draw(28, ROWS), 1)}
    columns["Amount"] = 200 * draw(ROWS, seed=3) ** 2
    dataset = load_dataset(save(columns | {"Class": MIXED}))
    assert (dataset.format.columns, dataset.separate_columns) == (tuple(columns), True)


def test_a_signal_beside_names_that_are_codes(save):
    names = {"Unnamed": [f"S{row % 24}.V2.{row // 24}" for row in COUNT]}
    signal = {name: (9 * values).astype(int) for name, values in make_run("X", 60).items()}
    dataset = load_dataset(save(names | signal | {"y": COUNT // 24}), target="y")
    assert (dataset.format.shape, dataset.separate_columns) == ((60, 1), False)


@pytest.mark.parametrize("stems", [("ax_", "ay_", "gz_"), ("ch1_", "ch2_", "ch3_")])
@pytest.mark.parametrize("interleaved", [False, True])
def test_runs_of_one_length_are_channels(save, stems, interleaved):
    runs = [make_run(stem, 20, seed=seed) for seed, stem in enumerate(stems)]
    expected = np.transpose([list(run.values()) for run in runs])
    items = [list(run.items()) for run in runs]
    columns = dict(x for part in (zip(*items, strict=True) if interleaved else items) for x in part)
    dataset = load_dataset(save({"label": MIXED, "weight": draw(ROWS)} | columns))
    np.testing.assert_allclose(dataset.train.inputs, expected, 1e-6)
    backwards = save(dict(reversed(columns.items())), "new.csv")
    for path in backwards, save(columns, "bare.csv", header=False):
        np.testing.assert_array_equal(read_as(path, dataset.format).inputs, dataset.train.inputs)


def test_runs_of_different_lengths_are_asked_about(save):
    path = save({"label": MIXED} | make_run("ecg", 40) | make_run("ppg", 30))
    (advice,) = refuse(path, "different lengths")
    assert load_dataset(path, **advice).format.shape == (40, 1)


@pytest.mark.parametrize("spell", ["pixel{}".format, lambda i: f"{i // 10 + 1}x{i % 10 + 1}"])
def test_pixels_are_folded_on_request(save, spell):
    pixels = np.random.default_rng(0).integers(0, 256, (ROWS, 100))
    columns = {spell(i): values for i, values in enumerate(pixels.T)}
    path = save({"label": MIXED} | columns)
    assert "--input-shape 10,10 --axes HW" in tell(load_dataset(path))
    dataset = load_dataset(path, input_shape=(10, 10), axes="HW")
    assert dataset.format.takes_pictures
    for inputs in dataset.train.inputs, read_as(save(columns, "new.csv"), dataset.format).inputs:
        np.testing.assert_array_equal(inputs, pixels.reshape(-1, 10, 10, 1))
    refuse(path, "folds rows of 81", input_shape=(9, 9))
    refuse(path, "needs --input-shape", axes="HW")


@pytest.mark.parametrize("first", [MIXED * 0 + 1.0, MIXED, SHUFFLE % 9 - 4])
@pytest.mark.parametrize("whole", [False, True])
def test_classes_in_the_last_column_are_asked_about(save, first, whole):
    signal = {name: (9 * x).astype(int) if whole else x for name, x in make_run().items()}
    path = save(signal | {"t0": first, "label": COUNT // 24}, header=False)
    refuse(path, r"--target \(the last is 33\)")
    dataset = load_dataset(path, target="33")
    assert dataset.train.targets.tolist() == (COUNT // 24).tolist()


def test_classes_in_the_first_column_need_no_flag(save):
    counts = {name: np.abs(20 * values).astype(int) for name, values in make_run().items()}
    for signal in make_run(), counts:
        dataset = load_dataset(save({"label": SORTED} | signal, header=False))
        assert (dataset.format.shape, dataset.format.target_columns) == ((32, 1), ("1",))


def test_a_table_without_a_header_remembers_its_unused_columns(save):
    signal = make_run()
    path = save({"who": COUNT // 6, "label": COUNT // 6 % 2} | signal, header=False)
    advice, _ = refuse(path, "column '1'.*may name", target="2")
    dataset = load_dataset(path, target="2", **advice)
    again = open_test_data(path, describe(dataset)).train
    assert again.groups.tolist() == dataset.train.groups.tolist()
    bare = read_as(save(signal, "new.csv", header=False), dataset.format)
    for inputs in again.inputs, bare.inputs, read_as(path, dataset.format).inputs:
        np.testing.assert_allclose(inputs[..., 0].T, list(signal.values()), 1e-6)
    with pytest.raises(UserError, match="33 columns and no header"):
        read_as(save({"who": COUNT} | signal, "short.csv", header=False), dataset.format)


@pytest.mark.parametrize("header", ["", "kind,b,c,label\n"])
@pytest.mark.parametrize(
    ("row", "cell"),
    [("m,?,0.5,1", "?"), ("m,?,n/a,1", "?"), ("m,oops,oh,2", "oops"), ("m,#REF!,#REF!,2", "#REF!")],
)
def test_a_bad_first_row_is_named(write, header, row, cell):
    rest = "".join(f"{'mf'[i % 2]},{i**2},{i / 7},{1 + i % 2}\n" for i in range(20))
    line = 1 + bool(header)
    refuse(write("t.csv", f"{header}{row}\n{rest}"), f"row {line}, .*{re.escape(repr(cell))}")


def test_a_word_at_the_end_of_the_first_row_makes_no_header(save):
    signal = make_run()
    path = save({"label": MIXED} | signal | {"t31": ["err", *signal["t31"][1:]]}, header=False)
    refuse(path, "row 1, column '33': 'err'")


def test_gaps_are_counted(save):
    columns = {name: values.astype(str) for name, values in make_run().items()}
    for row in range(3, 60, 3):
        columns[f"t{row % 31}"][row] = ""
    path = save({"label": MIXED} | columns)
    refuse(path, r"row 5, column 't3': missing .* 19 rows .*rows 5, 8, 11, 14, 17, \.\.\.")
    path = save({"label": MIXED} | make_features() | {"b": columns["t3"]})
    (advice,) = refuse(path, "column 'b': missing")
    assert load_dataset(path, **advice).format.columns == ("a", "c")


def test_training_further_matches_columns_by_name(save):
    a, b, c = make_features().values()
    first = load_dataset(save({"a": a, "b": b, "c": c, "label": MIXED}))
    trained_on = describe(first)
    wider = save({"c": c, "new": a * b, "A": a, "b": b, "y": MIXED}, "wider.csv")
    dataset = open_data(wider, trained_on=trained_on, target="y")
    np.testing.assert_array_equal(dataset.train.inputs, first.train.inputs)
    assert "not used: 'new'" in tell(dataset)
    renamed = save({"c": c, "a": a, "bee": b, "label": MIXED}, "renamed.csv")
    with pytest.raises(UserError, match=r"no column 'b'.*--inputs"):
        open_data(renamed, trained_on=trained_on)
    dataset = open_data(renamed, trained_on=trained_on, inputs=["c", "a", "bee"])
    np.testing.assert_array_equal(dataset.train.inputs, first.train.inputs)
    assert "'bee' stand in for the weights' 'b'" in tell(dataset)


def test_training_further_on_another_signal(save):
    trained_on = describe(load_dataset(save({"label": MIXED} | make_run())))
    for run in make_run("s"), make_run(steps=40):
        dataset = open_data(save({"label": MIXED} | run, "new.csv"), trained_on=trained_on)
        assert dataset.format.columns == tuple(run)
        assert "taken in order" in tell(dataset)
    holed = {name.replace("t17", "oops"): values for name, values in make_run().items()}
    with pytest.raises(UserError, match="no column 't17'"):
        open_data(save({"label": MIXED} | holed, "new.csv"), trained_on=trained_on)


def test_rows_of_unequal_length_need_lengths(write):
    path = write("t.csv", "a,0.5,1.5,2.5\nb,0.5,1.5\na,1.5,2.5\nb,2.5,0.5\n")
    refuse(path, "row 1 has 4 cells")
    assert load_dataset(path, lengths="pad").train.inputs[1, :, 0].tolist() == [0.5, 1.5, 1]
