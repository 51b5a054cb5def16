import io
import os

import numpy as np
import pytest
from PIL import Image

from densenet_jax.data.dataset import read
from densenet_jax.data.opening import load_dataset, open_data
from densenet_jax.errors import UserError

os.environ.setdefault("NO_GCE_CHECK", "true")
tfds = pytest.importorskip("tensorflow_datasets")
pytestmark = pytest.mark.usefixtures("offline")
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)


class ToyShapes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "picture": tfds.features.Image(),
            "shape": tfds.features.ClassLabel(names=["o", "x"]),
        }
        features = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=("picture", "shape")
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(range(4)), "test": self._generate_examples([4, 5])}

    def _generate_examples(self, rows):
        for row in rows:
            file = io.BytesIO()
            Image.fromarray(IMAGES[row]).save(file, "png")
            yield row, {"picture": io.BytesIO(file.getvalue()), "shape": row % 2}


class ToyNeedingTensorflow(ToyShapes):
    def _split_generators(self, dl_manager):
        raise ModuleNotFoundError("No module named 'tensorflow'")


def assert_holds(split, rows):
    images = read(split.inputs, np.arange(len(split)))
    found = {image.tobytes(): label for image, label in zip(images, split.targets, strict=True)}
    assert found == {IMAGES[row].tobytes(): row % 2 for row in rows}


def test_preparing_and_reading(tmp_path, monkeypatch, capsys):
    for _ in range(2):
        dataset = load_dataset("tfds:toy_shapes", data_dir=tmp_path)
        assert (dataset.name, dataset.task.names) == ("tfds:toy_shapes", ("o", "x"))
        assert_holds(dataset.train, range(4))
        assert_holds(dataset.test, [4, 5])
        assert any("train.array_record" in file for file in dataset.files)
        monkeypatch.setattr(ToyShapes, "_split_generators", None)  # It is prepared now.
    assert capsys.readouterr().out == ""
    from_source = open_data(ToyShapes(data_dir=tmp_path).as_data_source("train"))
    assert from_source.task.names == ("o", "x")
    assert_holds(from_source.train, range(4))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_set", "neither prepared nor known"),
        ("huggingface:mnist", "community"),
        ("toy_needing_tensorflow", "needs TensorFlow"),
        ("ag_news_subset", "not a supervised data set of images"),
    ],
)
def test_plain_messages(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        load_dataset(f"tfds:{name}", data_dir=tmp_path)
