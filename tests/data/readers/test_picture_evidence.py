"""All of a picture reaches the network: its edges, its size, and every bit, band and page."""

import shutil

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import safetensors.numpy
import tifffile
from PIL import Image

import densenet_jax as dn
from densenet_jax.data.description import DataDescription, InputFormat
from densenet_jax.data.inputs import read_inputs
from densenet_jax.data.opening import load_dataset, open_data, open_test_data
from densenet_jax.errors import UserError
from tests.data.reading import TWO_CLASSES, describe, read_as
from tests.manual.inputs import TINY_PRETRAINED
from tests.manual.pages import ROOT, read_blocks
from tests.training import tiny
from tests.weights.models import random_model


def noise(shape, top=256, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(top, size=shape).astype(dtype)


def everything(inputs, seeds=None):
    return inputs.read(np.arange(len(inputs)), seeds)


@pytest.fixture
def classes(tmp_path):
    """Saves an array into two classes with a function (path, array), and returns their folder."""

    def save(values, write=tifffile.imwrite, ending="tif", **options):
        for label in "ab":
            (folder := tmp_path / "set" / label).mkdir(parents=True, exist_ok=True)
            write(folder / f"0.{ending}", values, **options)
        return tmp_path / "set"

    return save


def write_png(path, values):
    path.write_bytes(imagecodecs.png_encode(values))


@pytest.fixture
def pretrained(tmp_path):
    """Weights with ImageNet's preprocessing, which have only seen 8-bit pictures."""
    path = tmp_path / "pretrained.safetensors"
    dn.Model(random_model(TINY_PRETRAINED, (32, 32, 3))).export(path, "torch")
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path)  # Drops our description.
    (tmp_path / "config.json").write_text('{"pretrained_cfg": {}, "label_names": ["x", "y", "z"]}')
    return dn.load(path)


@pytest.mark.parametrize(
    "sizes", [[(96, 288)], [(96, 288), (300, 100), (120, 120)], [(20, 60), (50, 30)]]
)
def test_training_sees_all_four_corners(write, tmp_path, sizes):
    for number, (height, width) in enumerate(sizes * 8):
        pixels, side = np.zeros((height, width), np.uint8), max(height, width) // 12
        corner = number // len(sizes) % 4
        pixels[:: 1 if corner % 2 else -1, :: 1 if corner // 2 else -1][:side, :side] = 255
        write(f"{'ab'[number % 2]}/{number}.png", pixels)
    plan = tiny.plan(load_dataset(tmp_path))
    assert plan.augmentation is None
    seen = everything(plan.dataset.train.inputs)
    assert (seen.max((1, 2, 3)) > 200).all()
    np.testing.assert_array_equal(everything(read_as(tmp_path, plan.dataset.format).inputs), seen)


def test_a_measured_size_survives_the_defaults(write):
    distances, diameters = np.hypot(*(np.mgrid[:96, :96] - 48)), np.linspace(10.5, 40.5, 16)
    for number, diameter in enumerate(diameters):
        write(f"{number}.png", np.uint8(255) * (distances < diameter / 2))
    rows = [f"{number}.png,{diameter}" for number, diameter in enumerate(diameters)]
    plan = tiny.plan(load_dataset(write("cells.csv", "\n".join(["file,target", *rows]))))
    assert plan.augmentation is None
    areas = everything(plan.dataset.train.inputs).mean((1, 2, 3)) / 255 * 96**2
    np.testing.assert_allclose(2 * np.sqrt(areas / np.pi), diameters, atol=0.5)


@pytest.mark.parametrize(
    ("crop", "augment", "crops", "flips"),
    [(None, True, False, True), ("random", None, True, False), ("random", True, True, True)],
)
def test_each_augmentation_is_asked_for(write, tmp_path, crop, augment, crops, flips):
    for number in range(16):
        write(f"{'ab'[number % 2]}/{number}.png", np.tile(np.uint8(range(40, 136)), (96, 1)))
    plan = tiny.plan(load_dataset(tmp_path, crop=crop), augment=augment)
    assert plan.augmentation is not None
    rows = everything(plan.dataset.train.inputs, np.arange(16, dtype=np.uint32))[:, 0, :, 0]
    assert (rows[:, 0] > rows[:, -1]).any() == flips
    if not flips:
        assert (np.ptp(rows, axis=1) < 60).any()
    assert plan.dataset.train.inputs.crops == crops


@pytest.mark.parametrize(
    "options",
    [
        {"planarconfig": "contig"},
        {"planarconfig": "contig", "compression": "lzw", "tile": (16, 16), "byteorder": ">"},
        {"planarconfig": "separate", "compression": "deflate"},
    ],
)
@pytest.mark.parametrize("bands", [2, 4, 13])
def test_every_band_is_a_channel(classes, bands, options):
    values = noise((20, 24, bands), 4000, np.uint16)
    stored = np.moveaxis(values, -1, 0) if options["planarconfig"] == "separate" else values
    extra = ["unspecified"] * (bands - 1)
    root = classes(stored, photometric="minisblack", extrasamples=extra, **options)
    dataset = load_dataset(root)
    for inputs in dataset.train.inputs, read_as(root, dataset.format).inputs:
        np.testing.assert_array_equal(np.rint(everything(inputs)[0] * 4095 / 255), values)


def test_four_plain_bands_and_other_numbers_of_bands(classes, write):
    values = noise((8, 8, 4))
    root = classes(values, photometric="rgb", extrasamples=["unspecified"])
    np.testing.assert_array_equal(everything(load_dataset(root).train.inputs)[0], values)
    write("set/a/colour.png", values[..., :3])
    with pytest.raises(UserError, match=r"the 4 channel.*colour\.png' with 3"):
        load_dataset(root)


@pytest.mark.parametrize("saving", [{"photometric": "rgb"}, {"write": write_png, "ending": "png"}])
def test_deep_colour_keeps_every_bit(classes, saving):
    values = noise((8, 8, 3), 2**16, np.uint16)
    found = everything(load_dataset(classes(values, **saving)).train.inputs)
    np.testing.assert_array_equal(np.rint(found[0] * 257), values)


@pytest.mark.parametrize("ending", ["png", "tif"])
def test_alpha_is_a_channel_or_white(classes, write, ending):
    values = noise((8, 8, 4))
    values[0, 0, 3] = 0
    root = classes(values, lambda path, x: Image.fromarray(x).save(path), ending)
    kept, white = load_dataset(root), load_dataset(root, alpha="white")
    np.testing.assert_array_equal(everything(kept.train.inputs)[0], values)
    assert everything(white.train.inputs)[0, 0, 0].tolist() == [255] * 3
    assert "--alpha white" in " ".join(kept.notes)
    assert "--alpha channel" in " ".join(white.notes)
    opaque = everything(read_as(write("new.png", values[..., :3]), kept.format).inputs)
    assert (opaque[..., 3] == 255).all()


def write_frames(path, values):
    first, *others = map(Image.fromarray, values)
    first.save(path, save_all=True, append_images=others)


@pytest.mark.parametrize(
    "saving",
    [
        {"photometric": "minisblack"},
        {"write": write_frames},
        {"write": write_frames, "ending": "png"},
    ],
)
def test_pages_are_read_as_the_user_says(classes, saving):
    pages = noise((3, 8, 10))
    root = classes(pages, **saving)
    with pytest.raises(UserError, match=r"--axes CHW.*--axes DHW.*--axes HW"):
        load_dataset(root)
    readings = {
        "CHW": np.moveaxis(pages, 0, -1),
        "DHW": pages[..., None],
        "HW": pages[0, ..., None],
    }
    for axes, expected in readings.items():
        dataset = load_dataset(root, axes=axes)
        for inputs in dataset.train.inputs, open_test_data(root, describe(dataset)).held_out.inputs:
            np.testing.assert_array_equal(everything(inputs)[0], expected)
    assert load_dataset(root, axes="DHW", image_size=4).format.shape == (3, 4, 4, 1)


def test_bands_that_were_saved_with_a_page_for_each_row(classes):
    root = classes(values := noise((16, 12, 5)))
    with pytest.raises(UserError, match="--axes HWC"):
        load_dataset(root)
    np.testing.assert_array_equal(
        everything(load_dataset(root, axes="HWC").train.inputs)[0], values
    )


def test_shallow_volumes_are_padded_and_deeper_ones_refused(classes, tmp_path):
    root = classes(noise((5, 8, 8)))
    tifffile.imwrite(root / "a/0.tif", shallow := noise((2, 8, 8), seed=1))
    dataset = load_dataset(root, axes="DHW")
    np.testing.assert_array_equal(everything(dataset.train.inputs)[0, 1:3, ..., 0], shallow)
    tifffile.imwrite(tmp_path / "deep.tif", noise((6, 8, 8)))
    with pytest.raises(UserError, match=r"6 pages.*at most 5"):
        read_as(tmp_path / "deep.tif", dataset.format)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_a_png_is(write, orientation):
    exif, values = Image.Exif(), noise((8, 8, 3))
    exif[0x0112] = orientation
    paths = [write(f"a.{ending}", values, exif=exif) for ending in ("png", "tif")]
    np.testing.assert_array_equal(
        *everything(read_as(paths, InputFormat((8, 8, 3), full_depth=True)).inputs)
    )


def test_twelve_bits_reach_pretrained_weights_at_full_brightness(classes, write, pretrained):
    bright, dim = (np.full((40, 40), value, np.uint16) for value in (4095, 273))
    root, trained_on = classes(bright, write_png, "png"), pretrained.weights.data
    tuned = open_data(root, trained_on=trained_on)
    assert (tuned.format.shape, tuned.format.white_level) == ((224, 224, 3), 4095)
    np.testing.assert_allclose(everything(tuned.train.inputs), 255, rtol=1e-6)
    # A dark picture stays dark, because the level is the model's and not the picture's.
    alone = read_as(write("dim.png", dim), tuned.format).inputs
    np.testing.assert_allclose(everything(alone), 17, rtol=1e-6)
    with pytest.raises(UserError, match="--white-level 4095"):
        read_inputs(root, trained_on)
    told = pretrained.read(root, white_level=4095).inputs
    np.testing.assert_allclose(everything(told), 255, rtol=1e-6)


def test_pretrained_weights_keep_their_crop_and_take_more_bands(classes, pretrained):
    root = classes(noise((40, 40, 5)), photometric="minisblack", planarconfig="contig")
    usual, whole = (
        open_data(root, trained_on=pretrained.weights.data, crop=crop).format
        for crop in (None, "none")
    )
    assert (usual.shape, usual.crop, usual.short_side) == ((224, 224, 5), "center", 256)
    assert (whole.shape, whole.crop) == ((224, 224, 5), "none")


def test_floats_train_evaluate_and_predict(command, write):
    for number in range(48):
        values = np.random.default_rng(number).random((8, 8), np.float32) * (0.5, 1)[number % 2]
        write(f"floats/{('train', 'val')[number % 3 == 0]}/{'ab'[number % 2]}/{number}.tif", values)
    command("train", "--dataset=floats", *tiny.FLAGS, "--epochs=20", "--save-weights=m.npz")
    assert dn.load("m.npz").weights.data.format.white_level == 1
    assert dn.load("m.npz").evaluate("floats/val")["error"] == 0
    assert "\tb\t" in command("predict", "m.npz", "floats/val/b/3.tif", "--heatmaps=maps")


def test_an_old_model_reads_pictures_as_it_did(classes):
    old = DataDescription(InputFormat((8, 8, 1)), TWO_CLASSES)
    pages, notes = noise((2, 8, 8), 4096, np.uint16), []
    found = everything(read_inputs(classes(pages), old, notes).inputs)
    np.testing.assert_array_equal(found[0, ..., 0], pages[0].astype(np.float32) / 257)
    assert "the first is used" in notes[0]


def test_the_old_reading_has_the_fingerprint_of_release_0_2_0(write, tmp_path):
    for number in range(16):
        values = (np.arange(80 * 100 * 3) * (number + 1) % 251).astype(np.uint8)
        write(
            f"{'ab'[number % 2]}/{number}.{('png', 'tif')[number // 8]}", values.reshape(80, 100, 3)
        )
    prints = [
        tiny.plan(
            load_dataset(tmp_path, crop=crop), augment=augment
        ).dataset.train.inputs.fingerprint()
        for crop, augment in [("random", True), ("random", None), ("center", True), (None, None)]
    ]
    assert prints[0].hex()[:16] == "c1da0f4de729430d"
    assert len(set(prints)) == 4


def write_dicom(path, values, patient):
    scan = pydicom.Dataset()
    scan.PatientID, scan.RescaleSlope, scan.RescaleIntercept = patient, 2, -1000
    scan.SOPClassUID = pydicom.uid.CTImageStorage
    scan.set_pixel_data(values, "MONOCHROME2", 12)
    scan.save_as(path, enforce_file_format=True)


@pytest.mark.parametrize("name", ["{}.dcm", "IM{}", "{}.nii.gz"])
def test_the_recipe_for_scanner_files_works(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    is_volume, values = "nii" in name, noise((5, 8, 10), 2000, np.uint16)
    for number in range(4):
        (folder := tmp_path / "scans" / "ab"[number // 2]).mkdir(parents=True, exist_ok=True)
        if is_volume:
            nibabel.save(nibabel.Nifti1Image(values.T, np.eye(4)), folder / name.format(number))
        else:
            write_dicom(folder / name.format(number), values[0], f"P_{number // 2}")
    with pytest.raises(
        UserError, match=rf"a {'NIfTI' if is_volume else 'DICOM'} file.*pictures\.md"
    ):
        load_dataset("scans")
    (recipe,) = (text for kind, text in read_blocks(ROOT / "docs/pictures.md") if kind == "python")
    exec(recipe, {})
    shutil.rmtree("scans")
    dataset = load_dataset("converted", **({"axes": "DHW"} if is_volume else {"group": "^(.+?)__"}))
    found = everything(dataset.train.inputs)[0, ..., 0] * dataset.format.white_level / 255
    np.testing.assert_array_equal(np.rint(found), values if is_volume else 2.0 * values[0] - 1000)
    assert is_volume or dataset.train.groups.tolist() == ["P_0", "P_0", "P_1", "P_1"]
