"""Rows of one patient are found by their likeness, whatever their column is called."""

import re
import shlex

import numpy as np
import pytest
from PIL import Image
from sklearn import datasets

from densenet_jax.data.opening import load_dataset, open_test_data
from densenet_jax.errors import UserError
from tests.data.reading import describe

PATIENTS, VISITS = 60, 5
ROWS = PATIENTS * VISITS
PATIENT, VISIT = np.divmod(np.arange(ROWS), VISITS)
FEATURES = tuple("abcdefgh")
SICK = np.random.default_rng(0).integers(0, 2, PATIENTS)[PATIENT]
SHUFFLED = np.random.default_rng(1).permutation(ROWS)
in_any_order = pytest.mark.parametrize("order", [slice(None), SHUFFLED], ids=["sorted", "shuffled"])


def measure_patients(noise=0.3):
    rng = np.random.default_rng(2)
    values = rng.normal(size=(8, PATIENTS))[:, PATIENT] + noise * rng.normal(size=(8, ROWS))
    return dict(zip(FEATURES, values.round(3), strict=True))


def spell(template):
    return [template.format(p=p + 100, v=v + 1) for p, v in zip(PATIENT, VISIT, strict=True)]


def save(path, columns, order=slice(None)):
    rows = zip(*(np.asarray(x)[order].tolist() for x in columns.values()), strict=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [columns, *rows]))
    return path


def follow_advice(path, match, **settings):
    """Expects a question about groups, and returns the data as each answer reads it."""
    with pytest.raises(UserError, match=match) as caught:
        load_dataset(path, **settings)
    answers = re.findall(r"--group ('[^']*'|none)", str(caught.value))
    return [load_dataset(path, group=shlex.split(answer)[0]) for answer in answers]


def assert_groups_are_patients(dataset, order=slice(None)):
    groups = dataset.train.groups.tolist()
    assert len(set(groups)) == len(set(zip(groups, PATIENT[order], strict=True))) == PATIENTS


def test_a_table_sorted_by_patient_is_no_log(tmp_path):
    columns = {"patient_id": PATIENT, "label": SICK} | measure_patients(0.05)
    assert_groups_are_patients(load_dataset(save(tmp_path / "t.csv", columns)))


@pytest.mark.parametrize("name", ["patient_id", "Horse"])
def test_a_log_of_several_patients_is_still_a_log(tmp_path, name):
    walks = np.random.default_rng(3).normal(size=(8, 600)).cumsum(1).round(3)
    patient = np.arange(600) // 100
    columns = {name: patient, "label": patient % 2} | dict(zip(FEATURES, walks, strict=True))
    with pytest.raises(UserError, match="is a log"):
        load_dataset(save(tmp_path / "t.csv", columns))


@in_any_order
@pytest.mark.parametrize(
    "target",
    [SICK, SICK ^ (SHUFFLED < 36), (np.sin(PATIENT**2) * 5 + SHUFFLED / ROWS).round(3)],
    ids=["exact", "noisy", "amount"],
)
def test_a_number_of_any_name_that_ties_rows_is_asked_about(tmp_path, target, order):
    columns = {"Horse": PATIENT + 1, "label": target} | measure_patients()
    grouped, apart = follow_advice(save(tmp_path / "t.csv", columns, order), "'Horse'.*may name")
    assert_groups_are_patients(grouped, order)
    assert grouped.format.columns == apart.format.columns == FEATURES


@in_any_order
@pytest.mark.parametrize(
    "template",
    [
        "a.{p}.{v}.wav",
        "P{p}V{v}",
        "03-{v}-01-{p}",
        "{v}_x{p}_{v}",
        "{p}.{v}",
        "{p}_{v}",
        "V{v}P{p}",
    ],
)
def test_a_patient_in_any_part_of_a_name_is_asked_about(tmp_path, template, order):
    columns = {"tag": spell(template), "label": SICK} | measure_patients()
    path = save(tmp_path / "t.csv", columns, order)
    grouped, apart = follow_advice(path, "share a part")
    assert_groups_are_patients(grouped, order)
    assert open_test_data(path, describe(grouped)).train.groups is not None
    assert grouped.format.columns == apart.format.columns == FEATURES


def test_a_number_with_a_letter_is_a_name_if_it_ties_rows(tmp_path):
    names = [f"{p + 100}{'abcde'[v]}" for p, v in zip(PATIENT, VISIT, strict=True)]
    path = save(tmp_path / "t.csv", {"sample": names, "label": SICK} | measure_patients())
    assert_groups_are_patients(follow_advice(path, "share a part")[0])


def test_near_neighbours_are_asked_about_though_their_classes_differ(tmp_path):
    columns = {"file": spell("{v}_x{p}_0"), "label": VISIT} | measure_patients()
    assert_groups_are_patients(follow_advice(save(tmp_path / "t.csv", columns), "a part")[0])


@pytest.mark.parametrize(("name", "said"), [("MouseID", {}), ("tag", {"group": "tag"})])
def test_a_group_column_that_never_repeats_is_searched_for_parts(tmp_path, name, said):
    columns = {name: spell("{p}_{v}"), "label": SICK} | measure_patients(1.0)
    grouped, whole = follow_advice(save(tmp_path / "t.csv", columns), "share a part", **said)
    assert_groups_are_patients(grouped)
    assert "keeps no rows together" in "\n".join(whole.notes)


def test_names_and_numbers_that_tie_no_rows_are_not_asked_about(tmp_path):
    size = PATIENT + 1
    columns = {"tag": np.array(spell("{p}_x{v}"))[SHUFFLED], "grade": size, "label": size // 31}
    noise = measure_patients(100)
    columns |= {name: (size + values / 1000).round(1) for name, values in noise.items()}
    dataset = load_dataset(save(tmp_path / "t.csv", columns, SHUFFLED))
    assert dataset.format.columns == ("grade", *FEATURES)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_well_known_tables_are_not_asked_about(tmp_path, name):
    data = getattr(datasets, f"load_{name}")()
    columns = dict(zip(data.feature_names, data.data.T, strict=True)) | {"target": data.target}
    for order in slice(None), np.argsort(data.target), np.argsort(data.data[:, 2]):
        dataset = load_dataset(save(tmp_path / "t.csv", columns, order))
        assert dataset.format.columns == tuple(data.feature_names)


def test_an_unused_array_that_repeats_is_asked_about(tmp_path):
    x, path = np.random.default_rng(4).normal(size=(ROWS, 16, 1)), tmp_path / "a.npz"
    np.savez(path, x=x, y=SICK, pid=PATIENT)
    grouped, apart = follow_advice(path, "array 'pid'.*may name")
    assert_groups_are_patients(grouped)
    assert apart.train.groups is None
    np.savez(path, x=x, y=VISIT, row=SHUFFLED, spelled=VISIT.astype(str), quality=x[:, 0, 0])
    assert load_dataset(path).train.groups is None


@pytest.mark.parametrize("said", [{}, {"target": ["target"]}])
def test_a_test_table_without_targets_is_sent_to_predict(tmp_path, said):
    train = save(tmp_path / "train.csv", {"target": SICK} | measure_patients(100))
    test = save(tmp_path / "test.csv", measure_patients(50))
    with pytest.raises(UserError, match=r"test.csv has no column 'target'.*`predict`"):
        load_dataset(train, test=test, **said)
    with pytest.raises(UserError, match=r"test.csv has no column 'target'.*`predict`"):
        open_test_data(test, describe(load_dataset(train)), **said)


def test_a_folder_of_tables_is_told_of_picture_dir_only_if_it_has_pictures(tmp_path):
    save(tmp_path / "train.csv", {"target": SICK} | measure_patients(100))
    with pytest.raises(UserError, match=r"--dataset \S*train.csv$"):
        load_dataset(tmp_path)
    Image.new("L", (8, 8)).save(tmp_path / "1.png")
    with pytest.raises(UserError, match="--picture-dir"):
        load_dataset(tmp_path)


def test_an_unnamed_column_of_words_is_listed_as_unused(tmp_path):
    columns = {"": [f"s{row}" for row in SHUFFLED], "label": SICK} | measure_patients(100)
    notes = load_dataset(save(tmp_path / "t.csv", columns)).notes
    assert any("not used: 'unnamed column 1'" in note for note in notes)
