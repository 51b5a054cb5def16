"""Which files and folders become classes, examples and groups, and that the advice works."""

import re
import shlex

import numpy as np
import pytest
from PIL import Image

from densenet_jax.data.opening import load_dataset, open_test_data
from densenet_jax.errors import UserError
from tests.data.reading import describe, read_as


@pytest.fixture
def lay_out(write, tmp_path):
    """Writes a different picture under each name, and returns their folder."""

    def save(*names):
        for seed, name in enumerate(names):
            write(name, np.random.default_rng(seed).integers(256, size=(8, 8), dtype=np.uint8))
        return tmp_path

    return save


def fill(*folders, count=2):
    return [f"{folder}/{number}.png" for folder in folders for number in range(count)]


def refuse(folder, **reading):
    with pytest.raises(UserError) as caught:
        load_dataset(folder, **reading)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def find_advice(message, flag):
    """Return the value that a message gives a flag, as a shell would read it."""
    return shlex.split(re.search(rf"{flag} ('[^']*'|\S+[^\s,])", message)[1])[0]


@pytest.mark.parametrize(
    "folders",
    [
        ("train_images", "test_images"),
        ("Train", "Test"),
        ("TrainImages", "val2017"),
        ("ISIC_Training_Input", "ISIC_Test_Input"),
        ("images_part_1", "images_part_2"),
        ("HAM_images_part_1", "HAM_images_part_2"),
        ("part_1", "part_2"),
        ("images_001", "images_002"),
        ("fold0", "fold1"),
        ("images", "masks"),
        ("scans", "ground_truth"),
        ("JPEGImages", "SegmentationClass"),
    ],
)
def test_containers_become_classes_only_when_asked(lay_out, write, folders):
    root = lay_out(*fill(*folders))
    for name in "sample_submission.csv", "train.csv":
        write(name, "id_code,diagnosis\n")
    message = refuse(root)
    assert find_advice(message, "--dataset") == str(root / "train.csv")
    dataset = load_dataset(root, folders=find_advice(message, "--folders"))
    assert set(dataset.task.names) == set(folders)
    assert len(open_test_data(root, describe(dataset)).held_out) == 4


@pytest.mark.parametrize(
    "classes",
    [
        ("bus", "car", "train"),
        ("bullet_train", "test_tube"),
        ("control", "test"),
        ("mask", "no_mask"),
        ("with_mask", "without_mask"),
        ("drawings", "photos"),
        ("class_0", "class_1"),
        ("0", "1"),
    ],
)
def test_real_classes_need_no_flag(lay_out, classes):
    assert load_dataset(lay_out(*fill(*classes))).task.names == classes


@pytest.mark.parametrize(
    "splits", [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test")]
)
def test_splits_of_other_names_are_splits(lay_out, splits):
    train, test = splits
    dataset = load_dataset(lay_out(*fill(f"{train}/a", f"{train}/b", f"{test}/b", "seg_pred")))
    assert (dataset.task.names, dataset.test.targets.tolist()) == (("a", "b"), [1, 1])
    assert "'seg_pred/'" in " ".join(dataset.notes)


def test_splits_without_labels_are_refused(lay_out):
    root = lay_out(*fill("train/n0/images", "train/n1/images", "val/images", "test/images"))
    dataset = load_dataset(root, skip=find_advice(refuse(root), "--skip").split(","))
    assert (dataset.task.names, len(dataset.train), dataset.test) == (("n0", "n1"), 4, None)


def test_a_class_named_train_hides_no_other_class(lay_out):
    root = lay_out(*fill("bus", "car", "train/steam", "train/diesel"))
    assert re.search("'bus', 'car'.*--folders classes.*--folders splits", refuse(root))
    assert load_dataset(root, folders="classes").train.targets.tolist() == [0, 0, 1, 1, 2, 2, 2, 2]
    dataset = load_dataset(root, folders="splits")
    assert dataset.task.names == ("diesel", "steam")
    assert "'bus/', 'car/'" in " ".join(dataset.notes)


def test_classes_inside_the_folders_of_patients(lay_out):
    root = lay_out(*fill(*(f"{8860 + i}/{label}" for i in range(6) for label in "01")))
    assert "--folders parts" in refuse(root)
    pattern = find_advice(refuse(root, folders="parts"), "--group")
    dataset = load_dataset(root, folders="parts", group=pattern)
    assert (dataset.task.names, len(set(dataset.train.groups))) == (("0", "1"), 6)


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("scan ({}).png", "scan ({})_mask.png"),
        ("scan ({}).png", "scan ({})_mask_1.png"),
        ("ISIC_{}.jpg", "ISIC_{}_Segmentation.png"),
        ("img_{}.png", "mask_{}.png"),
        ("{}.png", "{}gt.png"),
        ("images/x-{}.png", "masks/x-{}.png"),
        ("{}.png", "Ground Truth/{}.png"),
    ],
)
def test_masks_become_examples_only_when_asked(lay_out, picture, mask):
    names = [f"{'ab'[i % 2]}/{name.format(i)}" for i in range(8) for name in (picture, mask)]
    root = lay_out(*names)
    dataset = load_dataset(root, skip=find_advice(refuse(root), "--skip"))
    assert sorted(dataset.files) == sorted(str(root / name) for name in names[::2])
    assert "as --skip says" in " ".join(dataset.notes)
    assert len(open_test_data(root, describe(dataset)).held_out) == 8
    assert len(read_as(root, dataset.format).names) == 8
    assert len(load_dataset(root, skip="none").train) == 16
    assert "matches no file" in refuse(root, skip="*.gif")


def test_our_heatmaps_are_no_examples(lay_out):
    drawn = "a/0.png.heatmap.png", "maps/0.png.heatmap.png", "maps/0.png.heatmap-2.png"
    root = lay_out(*fill("a", "b"), *drawn)
    dataset, notes = load_dataset(root), []
    assert (dataset.task.names, len(dataset.train)) == (("a", "b"), 4)
    assert len(read_as(root, dataset.format, notes=notes).names) == 4
    assert all("skipped 3 heatmap(s)" in " ".join(each) for each in (dataset.notes, notes))
    assert len(load_dataset(root, skip="none").train) == 7


def name_visits(template):
    """Six patients in two classes, with three pictures each."""
    return [f"{'ab'[p % 2]}/{template.format(p=p + 10, i=i)}" for p in range(6) for i in range(3)]


def assert_grouped_by_patient(split):
    groups = split.groups.reshape(6, 3)
    assert (groups == groups[:, :1]).all()
    assert len(set(groups[:, 0])) == 6


@pytest.mark.parametrize(
    "template",
    [
        "patient{p}/study1/view{i}.jpg",
        "person{p}_bacteria_{i}.jpeg",
        "x_Subject-{p}_{i}.png",
        "sub-{p}_slice{i}.png",
    ],
)
def test_plain_ids_are_used_and_said(lay_out, template):
    root = lay_out(*name_visits(template))
    dataset = load_dataset(root)
    assert_grouped_by_patient(dataset.train)
    assert "6 groups" in " ".join(dataset.notes)
    without = load_dataset(root, group="none")
    assert without.train.groups is open_test_data(root, describe(without)).held_out.groups is None


@pytest.mark.parametrize(
    "template",
    [
        "000{p}_00{i}.png",
        "CNV-{p}42-{i}.jpeg",
        "A{p}/{i}.png",
        "case{p}slice{i}.png",
        "v_{p} ({i}).png",
    ],
)
def test_possible_ids_are_asked_about(lay_out, template):
    root = lay_out(*name_visits(template))
    dataset = load_dataset(root, group=find_advice(refuse(root), "--group"))
    assert_grouped_by_patient(dataset.train)
    assert_grouped_by_patient(open_test_data(root, describe(dataset)).held_out)
    assert load_dataset(root, group="none").train.groups is None


@pytest.mark.parametrize(
    "template",
    [
        "{i}{p}.png",
        "cat.{p}{i}.jpg",
        "n014_{p}{i}.JPEG",
        "IMG_202401{p}_12050{i}.jpg",
        "x ({p}{i}).png",
    ],
)
def test_numbered_photographs_need_no_flag(lay_out, template):
    assert load_dataset(lay_out(*name_visits(template))).train.groups is None


@pytest.mark.parametrize("first", [0, 1007])
@pytest.mark.parametrize(
    "views",
    [
        ("leaf{}", "aug_leaf{}", "flip_leaf{}"),
        ("leaf{}", "Copy of leaf{}", "sepialeaf{}"),
        ("leaf_{}", "rot90_leaf_{}", "rot180_leaf_{}"),
        ("left_{}", "right_{}", "top_{}"),
        ("{}a", "{}b", "{}c"),
        ("v2_{}", "v2_{}b", "v2_{}c"),
        ("0_{}", "1_{}", "2_{}"),
        ("cam1_{}_x", "cam2_{}_x", "cam3_{}_x"),
    ],
)
def test_an_id_is_found_wherever_it_is_in_a_name(lay_out, views, first):
    names = [f"{'ab'[p // 3]}/{view.format(first + p)}.png" for p in range(6) for view in views]
    root = lay_out(*names)
    dataset = load_dataset(root, group=find_advice(refuse(root), "--group"))
    for split in dataset.train, open_test_data(root, describe(dataset)).held_out:
        assert sorted(split.groups) == [str(first + p) for p in range(6) for _ in views]


def test_copies_in_one_class_are_asked_about(lay_out):
    copies = [f"b/{kind}leaf{number}.png" for number in range(4) for kind in ("", "aug_")]
    root = lay_out(*fill("a", count=20), "a/cover.png", *copies)
    groups = load_dataset(root, group=find_advice(refuse(root), "--group")).train.groups
    assert sorted(groups[-8:]) == list("00112233")


def test_two_numbers_that_may_each_be_the_id_are_both_named(lay_out):
    root = lay_out(*(f"{c}/{i}_{p}.png" for c in "ab" for i in range(3) for p in range(50, 55)))
    patterns = re.findall(r"--group '([^']*)'", refuse(root))
    assert [len(set(load_dataset(root, group=x).train.groups)) for x in patterns] == [5, 3]


@pytest.mark.parametrize(
    "kinds", [("cat{}", "dog{}"), ("IMG_{:04}", "DSC_{:04}"), ("1_{}", "2_{}"), ("{}", "image{}")]
)
def test_counts_that_overlap_are_no_groups(lay_out, kinds):
    names = (f"{c}/{kind.format(i)}.png" for c in "ab" for kind in kinds for i in range(1, 9))
    assert load_dataset(lay_out(*names)).train.groups is None


def test_random_names_are_no_groups(lay_out):
    draw = np.random.default_rng(0).bytes
    names = (f"{'ab'[i % 2]}/{draw(16).hex()}.png" for i in range(200))
    assert load_dataset(lay_out(*names)).train.groups is None


def test_people_who_are_the_classes_are_no_groups(lay_out):
    root = lay_out(*(f"{p}/subject0{p}_{i}.png" for p in range(5) for i in range(3)))
    assert load_dataset(root).train.groups is None


def test_a_pattern_must_match_every_name(lay_out):
    root = lay_out(*name_visits("{p}_{i}.png"), "a/other.png")
    assert re.search("1 of the 19.*'a/other.png'", refuse(root, group=r"^(\d+)_"))
    assert "no regular expression" in refuse(root, group="(")


def test_digests_follow_only_the_content(write, tmp_path):
    colour = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)
    with Image.open(write("a/0.jpg", colour)) as photo:
        for name in "1.png", "2.tif", "3.bmp":
            write(f"a/{name}", photo)
        write("a/4.png", photo.convert("RGBA"))
        changed, grey = np.array(photo), photo.convert("L")
    changed[0, 0, 0] ^= 1
    write("b/0.png", grey), write("b/1.png", grey.convert("RGB")), write("b/2.png", changed)
    digests = load_dataset(tmp_path).train.inputs.digest_examples()
    assert [digests.tolist().index(each) for each in digests] == [0, 0, 0, 0, 0, 5, 5, 7]
    resized = load_dataset(tmp_path, image_size=16, crop="center").train.inputs
    np.testing.assert_array_equal(resized[np.array([7, 0])].digest_examples(), digests[[7, 0]])
