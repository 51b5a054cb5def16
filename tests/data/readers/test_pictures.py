import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from densenet_jax.data.dataset import Stream, read
from densenet_jax.data.description import InputFormat
from densenet_jax.data.opening import load_dataset, open_test_data
from densenet_jax.data.statistics import measure_normalization
from densenet_jax.errors import UserError
from densenet_jax.tasks import MultiLabel, Regression
from tests.data.reading import describe, read_as

SMALL = InputFormat((8, 8, 3))
IMAGENET = InputFormat((224, 224, 3), short_side=256)


def noise(seed, height=8, width=8):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def everything(inputs):
    return read(inputs, np.arange(len(inputs)))


def pixels(inputs, format):
    return everything(read_as(inputs, format)[1])


@pytest.fixture
def folder(write, tmp_path):
    """Classes a, b and c to train on, and only b and c to validate on."""
    for seed, name in enumerate(["train/a", "train/b", "train/c", "val/b", "val/c"]):
        write(f"{name}/1.png", noise(seed))
    return tmp_path


def test_small_pictures_are_streamed_as_they_are(folder):
    dataset = load_dataset(folder)
    assert isinstance(dataset.train.inputs, Stream)
    expected = np.stack([noise(seed) for seed in range(3)])
    np.testing.assert_array_equal(everything(dataset.train.inputs), expected, strict=True)
    np.testing.assert_array_equal(everything(dataset.train[np.array([2])].inputs), expected[2:])
    assert measure_normalization(dataset.train.inputs) == measure_normalization(expected)
    assert load_dataset(folder, image_size=16).format.shape == (16, 16, 3)


def test_classes_keep_their_indices_across_splits(folder, write):
    dataset = load_dataset(folder)
    assert (dataset.test.targets.tolist(), dataset.validation) == ([1, 2], None)
    assert "val is the test data" in dataset.notes[-1]
    write("Test/c/1.png", noise(9))
    dataset = load_dataset(folder)
    assert (dataset.validation.targets.tolist(), dataset.test.targets.tolist()) == ([1, 2], [2])
    alone = open_test_data(folder / "Test", describe(dataset))
    assert (alone.train.targets.tolist(), alone.test) == ([2], None)
    write("val/d/1.png", noise(9))
    with pytest.raises(UserError, match="val: the class 'd'"):
        load_dataset(folder)


def test_clutter_is_ignored_and_capitals_count(folder, write):
    for name in (".ipynb_checkpoints/1.png", "__MACOSX/a/1.png", "a/.ipynb_checkpoints/1.png"):
        write(f"train/{name}", noise(0))
    for name in (".DS_Store", "a/._a.jpg", "a/Thumbs.db", "a/notes.txt"):
        write(f"train/{name}", "clutter")
    write("train/a/A.JPG", noise(0))
    dataset = load_dataset(folder / "train")
    assert (dataset.task.names, dataset.train.targets.tolist()) == (("a", "b", "c"), [0, 0, 1, 2])
    assert "skipped 1 item" in dataset.notes[-1]
    assert "notes.txt" in dataset.notes[-1]


def test_a_folder_with_the_name_of_a_named_set(folder, monkeypatch):
    (folder / "train").rename(folder / "digits")
    monkeypatch.chdir(folder)
    for path in (Path("digits"), "./digits"):
        dataset = load_dataset(path)
        assert (dataset.name, dataset.task.names) == ("./digits", ("a", "b", "c"))


def test_a_class_folder_in_both_unicode_forms_loses_no_pictures(write, tmp_path):
    for seed, name in enumerate(["café", "cafe\N{COMBINING ACUTE ACCENT}", "tea"]):
        write(f"{name}/{seed}.png", noise(seed))
    assert load_dataset(tmp_path).train.targets.tolist() == [0, 0, 1]


def test_threads_keep_many_pictures_in_order():
    arrays = [noise(seed) for seed in range(301)]
    np.testing.assert_array_equal(pixels([*map(Image.fromarray, arrays)], SMALL), arrays)


def test_a_link_that_loops(folder):
    (folder / "train/a/again").symlink_to(folder / "train")
    with pytest.raises(UserError, match="remove the link"):
        load_dataset(folder)


def test_all_broken_files_are_named_at_once(folder, write):
    for name in ("train/a/cut.jpg", "val/b/cut.png"):
        path = write(name, noise(0, 200, 200))
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    write("train/b/empty.jpg", b"")
    png = (folder / "train/a/1.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + png[24:29]
    write("val/c/huge.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(UserError, match=r"4 picture.*cut\.jpg.*empty\.jpg.*cut\.png.*huge.*pixels"):
        load_dataset(folder)


def test_the_fingerprint_follows_the_pictures(folder, write):
    first, second = (load_dataset(folder).train.inputs for _ in range(2))
    assert first.fingerprint() == second.fingerprint() != first[np.arange(2)].fingerprint()
    write("train/a/1.png", noise(7))
    assert load_dataset(folder).train.inputs.fingerprint() != first.fingerprint()


@pytest.mark.parametrize("ending", ["png", "tif"])
@pytest.mark.parametrize("bits", [12, 16])
def test_a_deep_ramp_keeps_its_levels(write, tmp_path, ending, bits):
    ramp = np.linspace(0, 2**bits - 1, 64 * 64).astype(np.uint16).reshape(64, 64)
    path = write(f"a/ramp.{ending}", ramp)
    write(f"b/ramp.{ending}", ramp)
    dataset = load_dataset(tmp_path)
    for found in (everything(dataset.train.inputs), pixels(path, dataset.format)):
        assert found.shape[1:] == (64, 64, 1)
        np.testing.assert_array_equal(np.rint(found[0, ..., 0] * (2**bits - 1) / 255), ramp)


def test_red_stays_red_in_every_mode(write):
    red = Image.new("RGB", (8, 8), "red")
    modes = {"RGB": "png", "P": "gif", "RGBA": "png", "CMYK": "tif", "L": "png"}
    paths = [write(f"{mode}.{ending}", red.convert(mode)) for mode, ending in modes.items()]
    paths.append(write("clear.png", Image.new("RGBA", (8, 8))))
    expected = [[255, 0, 0]] * 4 + [[76] * 3, [255] * 3]
    assert pixels(paths, SMALL)[:, 4, 4].tolist() == expected
    assert pixels(paths[:5], InputFormat((8, 8, 1)))[:, 4, 4].tolist() == [[76]] * 5


def test_exif_orientation_in_training_and_prediction(write, tmp_path):
    upright = Image.fromarray(noise(0, 3, 4)).resize((48, 32), Image.Resampling.BICUBIC)
    exif = Image.Exif()
    exif[0x0112] = 6
    write("a/upright.jpg", upright, quality=100, subsampling=0)
    turned = write(
        "b/6.jpg", upright.rotate(90, expand=True), quality=100, subsampling=0, exif=exif
    )
    dataset = load_dataset(tmp_path)
    first, second = everything(dataset.train.inputs).astype(int)
    assert first.shape == (32, 48, 3)
    assert np.abs(first - second).mean() < 1
    with Image.open(turned) as image:
        np.testing.assert_array_equal(pixels([turned, image], dataset.format), [second, second])


@pytest.mark.parametrize(
    ("size", "resized", "corner"),
    [
        ((500, 375), (341, 256), (58, 16)),  # 58.5 goes to the even neighbour,
        ((375, 503), (256, 343), (16, 60)),  # and so does 59.5.
        ((100, 67), (382, 256), (79, 16)),
    ],
)
def test_the_evaluation_transform_rounds_as_torchvision(write, size, resized, corner):
    array = noise(0, *size[::-1])
    image = Image.fromarray(array)
    expected = np.asarray(image.resize(resized, Image.Resampling.BICUBIC))
    expected = expected[corner[1] :, corner[0] :][:224, :224]
    for given in (write("a.png", image), image, array, [array, noise(0)]):
        np.testing.assert_array_equal(pixels(given, IMAGENET)[0], expected)
    small = [pixels(image, InputFormat((32, 32, 3), side)) for side in (None, 32)]
    np.testing.assert_array_equal(*small)


def test_photographs_are_augmented_by_seed(write, tmp_path):
    ramp = np.broadcast_to(np.linspace(40, 160, 160).astype(np.uint8)[:, None], (120, 160, 3))
    for name in "ab":
        write(f"{name}/1.jpg", ramp)
    dataset = load_dataset(tmp_path, crop="random")
    assert (dataset.format.shape, dataset.format.short_side) == ((64, 64, 3), 73)
    stream, seeds = dataset.train.inputs.with_augmentation(True), np.arange(200, dtype=np.uint32)
    views = stream.read(np.zeros(200, int), seeds)
    np.testing.assert_array_equal(views[5], stream.read(np.array([0]), seeds[5:6])[0])
    assert len({view.tobytes() for view in views}) == 200
    assert 80 < np.sum(views[:, 0, 0, 0] > views[:, 0, -1, 0]) < 120


def test_a_table_of_pictures(write):
    for seed in range(3):
        write(f"scans/{seed}.png", noise(seed))
    rows = ["scans/0.png,1,0,Mass,0.5", "scans\\1.png,1,1,Edema|Mass,2", "scans/2.png,0,0,None,3"]
    path = write("list.csv", "\n".join(["file,mass,edema,findings,age", *rows]))
    dataset = load_dataset(path, target=["mass", "edema"])
    assert dataset.task == MultiLabel(("mass", "edema"))
    assert dataset.train.targets.tolist() == [[1, 0], [1, 1], [0, 0]]
    np.testing.assert_array_equal(pixels(path, dataset.format), [noise(i) for i in range(3)])
    assert load_dataset(path, target=["age"]).task == Regression(("age",))
    listed = load_dataset(path, target=["findings"], task="multilabel")
    assert listed.train.targets.tolist() == [[0, 1, 0], [1, 1, 0], [0, 0, 1]]
    with pytest.raises(UserError, match=r"gone\.png"):
        load_dataset(write("bare.csv", "scans/0.png,a\ngone.png,b\n"))


def test_predicting_on_folders_and_files_keeps_the_order(folder):
    (folder / "train/phone.heic").touch()
    notes = []
    names, inputs = read_as([folder / "val/c/1.png", folder / "train"], SMALL, notes=notes)
    assert "phone.heic" in notes[0]
    assert names == [
        str(folder / name / "1.png") for name in ("val/c", "train/a", "train/b", "train/c")
    ]
    np.testing.assert_array_equal(everything(inputs), [noise(seed) for seed in (4, 0, 1, 2)])
    with pytest.raises(UserError, match="trained on arrays"):
        read_as(folder, InputFormat((8, 8, 3), pixels=False))


def test_real_pictures(reference_data):
    photos = load_dataset(reference_data / "photos")
    assert (photos.task.names, len(photos.train), len(photos.test)) == (("ants", "bees"), 245, 153)
    upright, turned = pixels(reference_data / "images/exif", IMAGENET).astype(int)
    assert np.abs(upright - turned).mean() < 3  # They show different numerals.
    suite = pixels(reference_data / "images/pngsuite", InputFormat((32, 32, 3)))
    assert len(suite) == 24
    assert all(image.min() >= 0 and image.max() <= 255 and image.std() > 10 for image in suite)
