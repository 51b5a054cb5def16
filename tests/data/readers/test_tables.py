import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densenet_jax.data.description import InputFormat
from densenet_jax.data.opening import load_dataset, open_test_data
from densenet_jax.errors import UserError
from densenet_jax.tasks import Classification, Regression
from tests.data.reading import describe, read_as

CLEAN = "a,b,c,label\n1.5,-2.25,3,café\n4.5,5,6.75,tea\n7,8.5,9,café\n"
VALUES = [[1.5, -2.25, 3], [4.5, 5, 6.75], [7, 8.5, 9]]
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"'),
    "quoted words": CLEAN.replace("café", '"café"').replace("a,b,c", '"a","b","c"'),
    "title": "Measured on Monday\nOperator,Kim\n\n" + CLEAN,
    "spreadsheet title": "Run 7,,,\n,,,\n" + CLEAN + ",,,\n",
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n"),
    "trailing separators": CLEAN.replace("\n", ",\r\n"),
    "letter case": CLEAN.replace("a,b,c,label", "A,B,C,LABEL"),
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "decomposed once": CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}", 1),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "dates": CLEAN.replace("\n", ",10 Mar 2024\n").replace("10 Mar 2024", "day", 1),
    "remarks": CLEAN.replace("\n", ",checked\n").replace("checked", "remarks", 1),
}
TS = "# About\n@problemName x\n@classLabel true up down\n@data\n1,2,3:4,5,6:up\n7,8,9:1,2,3:down\n"


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it(write, form):
    path = write("t.csv", SAVED[form])
    dataset = load_dataset(path)
    assert dataset.task == Classification(("café", "tea"))
    assert dataset.train.targets.tolist() == [0, 1, 0]
    assert dataset.train.inputs[..., 0].tolist() == VALUES
    clean = load_dataset(write("clean.csv", CLEAN))
    assert read_as(path, clean.format)[1][..., 0].tolist() == VALUES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("rows_before", [1, 30_000])
def test_one_accent_in_the_last_row_settles_the_encoding(write, encoding, rows_before):
    for word in ("é", "µV", "€", "Größe")[: 4 if rows_before == 1 else 1]:
        text = "a,b,label\n" + "1.5,2,tea\n" * rows_before + f"3,4,{word}"
        assert set(load_dataset(write("t.csv", text.encode(encoding))).task.names) == {"tea", word}


@given(st.integers(0, 999), st.integers(2, 40), st.sampled_from([",", ";", "\t", ";,", "\t,"]))
def test_numbers_survive_any_dialect(tmp_path_factory, seed, length, dialect):
    x = np.random.default_rng(seed).normal(size=(6, length)).round(4)
    text = "".join(dialect[0].join(map(str, [i % 2, *row])) + "\n" for i, row in enumerate(x))
    path = tmp_path_factory.mktemp("dialect") / "t.txt"
    path.write_text(text.replace(".", dialect[1:] or "."))
    np.testing.assert_array_equal(load_dataset(path).train.inputs[..., 0], x.astype(np.float32))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("5,6.75", "NaN,6.75"), "row 3, column 'b': missing value"),
        (CLEAN.replace("-2.25", "#DIV/0!"), "row 2, column 'b': '#DIV/0!' is not"),
        ("Title\n\n" + CLEAN.replace("8.5", "1e99"), "row 6, column 'b'"),
        (CLEAN.replace("4.5,5", "1e39,-1e39"), "row 3, column 'a': '1e39' is not"),
        (CLEAN.replace(",tea", ""), "row 3: the target '' is a missing value"),
        (CLEAN.replace("9,café", "9,café,1"), "row 4 has 5 cells"),
        (CLEAN.replace("tea", "CAFÉ"), "row 3: .* also spelled 'café'"),
        (CLEAN.replace("label", "drink"), "--target"),
        (CLEAN.replace("a,b", "b,b"), "several columns named 'b'"),
        ("label,a,b\nx,1,2\ny,3,4\nTotal,4,6\n", "row 4 sums up"),
        ("a;b;label\n1,234;5;x\n7;2,500;y\n", "row 2: .* decimals or thousands"),
        ("a;b;label\n1,5;5;x\n7;2.500;y\n", "row 3: .* decimals or thousands"),
        ('a,b,label\n1,5,x\n7," 2,500",y\n', "row 3: .* decimals or thousands"),
        ("0.5,0.7,1\n0.2,0.1,0\n", r"--target \(the last is 3\)"),
        ("1,0.5,0.7\n0,0.2\n1,0.3,0.1\n", "row 2, column '3': missing"),
        (CLEAN.replace("tea", '"tea'), "row 3: .* stray quote"),
        (CLEAN.replace("tea", "t" * 1001), "row 3: the target is over"),
        ('a,b,label\n"1,234.5","2,000.5",x\n1,2,y\n', "row 2, column 'a': '1,234.5'"),
        ("a,b,label\n", "no rows"),
        ("", "no rows"),
        (b"\x00\x01\x02" * 50, "not a text file"),
    ],
)
def test_bad_tables_are_named_by_file_and_row(write, text, message):
    with pytest.raises(UserError, match=rf"t\.csv.*{message}") as caught:
        load_dataset(write("t.csv", text))
    assert "\n" not in str(caught.value)


def test_columns_are_matched_by_name(write):
    train = write("t.csv", CLEAN)
    other = write("other.csv", "Label,c,a,extra,B\ntea,3,1,0,2\n")
    dataset = load_dataset(train, test=other)
    assert (dataset.test.inputs.ravel().tolist(), dataset.test.targets.tolist()) == ([1, 2, 3], [1])
    assert "'extra'" in dataset.notes[-1]
    for path in (other, write("new.csv", "c,b,a\n3,2,1\n"), write("bare.csv", "\n1,2,3\n")):
        names, inputs = read_as(path, dataset.format)
        assert (names, inputs.ravel().tolist()) == ([f"{path}, row 2"], [1, 2, 3])
    with pytest.raises(UserError, match="no column 'b'"):
        read_as(write("short.csv", "c,a\n3,1\n"), dataset.format)
    with pytest.raises(UserError, match="row 2: the class 'milk'"):
        load_dataset(train, test=write("milk.csv", "a,b,c,label\n1,2,3,milk\n"))


def test_a_model_remembers_its_target_columns(write):
    path = write("t.csv", "850,852,854,fat,water\n1,2,3,0.5,7.5\n4,5,6,1.5,8.5\n")
    dataset = load_dataset(path, target=["Fat", "water"])
    assert dataset.task == Regression(("fat", "water"))
    assert dataset.format.columns == ("850", "852", "854")
    for target in (None, ["water", "fat"]):
        again = open_test_data(path, describe(dataset), target=target)
        assert again.train.targets.tolist() == [[0.5, 7.5], [1.5, 8.5]]


def test_a_headerless_target_by_number(write):
    path = write("t.csv", "0.5,0.75,1.0\n0.25,0.5,0.0\n")
    dataset = load_dataset(path, target=["3"])
    assert dataset.task == Classification(("0.0", "1.0"))
    assert read_as(path, dataset.format)[1][..., 0].tolist() == [[0.5, 0.75], [0.25, 0.5]]


def test_many_whole_numbers_need_a_task(write):
    path = write("t.csv", "a,b,target\n" + "".join(f"1,2,{i % 50}\n" for i in range(200)))
    with pytest.raises(UserError, match="--task"):
        load_dataset(path)
    assert len(load_dataset(path, task="classification").task.names) == 50


def test_unequal_series_are_stretched(write):
    write("X/X_TEST.tsv", "1\t0\t1\t2\t3\t4\n")
    dataset = load_dataset(
        write("X/X_TRAIN.tsv", "1\t0\t2\tNaN\n2\t1\t2\t3\n").parent, lengths="resample"
    )
    assert dataset.train.inputs[..., 0].tolist() == [[0, 1, 2], [1, 2, 3]]
    assert dataset.test.inputs.ravel().tolist() == [0, 2, 4]
    dataset = load_dataset(
        write("u.ts", TS.replace("1,2,3:4,5,6", "1,3, NaN:4,6")), lengths="resample"
    )
    assert dataset.train.inputs[0].tolist() == [[1, 4], [2, 5], [3, 6]]
    new = write("new.ts", "@classLabel false\n@data\n0,4:2,2\n")
    assert read_as(new, dataset.format)[1][0].tolist() == [[0, 2], [2, 2], [4, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TS.replace("8", "?"), "row 6, value 2: missing"),
        (TS.replace("2,3:down", " ? , 3:down"), r"row 6, value 2: missing value '\?'"),
        (TS.replace(":down", ":left"), "row 6: the class 'left'"),
        (TS.replace("7,8,9:", ""), "row 6 has 1 channels"),
        ("@equalLength true\n" + TS.replace("7,8", "8"), "row 7 has 2 input values"),
        ("@timeStamps true\n" + TS, "time stamps"),
        (TS.replace("@data", ""), "no examples"),
    ],
)
def test_bad_ts_files(write, text, message):
    with pytest.raises(UserError, match=message):
        load_dataset(write("t.ts", text))


def test_ecg200_equals_numpys_reading(reference_data):
    dataset = load_dataset(reference_data / "series/ECG200/ECG200_TRAIN.txt")
    expected = np.loadtxt(reference_data / "series/ECG200/ECG200_TEST.txt")
    np.testing.assert_array_equal(dataset.test.inputs[..., 0], expected[:, 1:].astype(np.float32))
    assert dataset.task.names == ("-1", "1")
    np.testing.assert_array_equal(dataset.test.targets, expected[:, 0] > 0)
    assert "ECG200_TEST.txt" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("name", "shape", "tests", "outputs"),
    [
        ("GunPoint", (50, 150, 1), 150, 2),
        ("BasicMotions", (40, 100, 6), 40, 4),
        ("Tecator", (172, 100, 1), 43, 1),
    ],
)
def test_real_ts_archives(reference_data, name, shape, tests, outputs):
    dataset = load_dataset(reference_data / "series" / name)
    assert (dataset.train.inputs.shape, len(dataset.test)) == (shape, tests)
    assert len(dataset.task.names) == outputs
    _, inputs = read_as(reference_data / "series" / name / f"{name}_TEST.ts", dataset.format)
    np.testing.assert_array_equal(inputs, dataset.test.inputs)


def test_a_missing_header_is_not_made_up_for_by_a_guess(write):
    format = load_dataset(write("old.csv", "age,size,label\n30,1.5,0\n41,2.5,1\n")).format
    with pytest.raises(UserError, match="add the header"):
        read_as(write("new.csv", "30,1.5,0\n41,2.5,1\n"), format)


def test_classes_are_not_taken_for_columns(write):
    path = write("new.csv", "0,1,2,3\n0.5,1.5,2.5,3.5\n")
    _, inputs = read_as(path, InputFormat((4, 1)), Classification(("0", "1")))
    assert inputs.ravel().tolist() == [0.5, 1.5, 2.5, 3.5]


def test_what_prediction_leaves_out_is_told(write):
    notes = []
    read_as(write("new.csv", "1,0.5,1.5\n"), InputFormat((2, 1)), notes=notes)
    assert "the target is column 1" in notes[0]
