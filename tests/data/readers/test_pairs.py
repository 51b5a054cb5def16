import numpy as np
import pytest
from PIL import Image

from densenet_jax.data.dataset import read
from densenet_jax.data.opening import open_data
from densenet_jax.errors import UserError

X = np.random.default_rng(0).integers(0, 200, (12, 8, 10, 3), np.uint8)
Y = np.arange(12) % 3


def everything(split):
    return read(split.inputs, np.arange(len(split)))


class Vision:
    """Like a torchvision data set."""

    classes = ("ant", "bee", "cat")

    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.transform(X[index]), int(Y[index])


class Pipeline:
    """Like a batched `tf.data` pipeline: it can be run again, but not indexed."""

    def __init__(self, transform=lambda x: x, order=lambda: np.arange(12)):
        self.transform, self.order = transform, order

    def __iter__(self):
        return ((self.transform(X[rows]), Y[rows]) for rows in np.split(self.order(), [5, 10]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: (X, Y),
        lambda: list(zip(X, Y, strict=True)),
        lambda: zip(X, Y, strict=True),
        lambda: [{"image": x, "label": y} for x, y in zip(X, Y, strict=True)],
        lambda: Vision(Image.fromarray),
        lambda: Vision(lambda x: x.transpose(2, 0, 1)),
        Pipeline,
    ],
)
def test_every_source_gives_the_same_examples(make):
    dataset = open_data(make(), make())
    for split in (dataset.train, dataset.validation):
        np.testing.assert_array_equal(everything(split), X, strict=True)
        assert split.targets.tolist() == Y.tolist()
        assert not getattr(split.inputs, "varies", False)


def test_a_dataset_passes_through_and_takes_validation_data():
    dataset = open_data(Vision(np.asarray))
    assert open_data(dataset) is dataset
    assert dataset.task.names == Vision.classes
    assert open_data(dataset, (X[:2], ["cat", "bee"])).validation.targets.tolist() == [2, 1]


@pytest.mark.parametrize("source", [Vision, Pipeline])
def test_random_transforms_are_never_frozen(source):
    random = np.random.default_rng(0)
    train = open_data(source(lambda x: x + random.integers(0, 50, x.shape, np.uint8))).train
    assert train.inputs.varies
    epochs = [everything(train) for _ in range(3)]
    assert len({epoch.tobytes() for epoch in epochs}) == 3
    assert all((epoch - X < 50).all() for epoch in epochs)
    assert open_data(source(lambda x: x + (random.random() < 0.03))).train.inputs.varies


def test_a_shuffled_pipeline_is_fine_unless_it_is_also_random():
    random = np.random.default_rng(0)
    assert len(open_data(Pipeline(order=lambda: random.permutation(12))).train) == 12
    with pytest.raises(UserError, match="remove its shuffle"):
        open_data(Pipeline(lambda x: x * random.random(), lambda: random.permutation(12)))


def test_pytorch_sources():
    torch = pytest.importorskip("torch")
    data = torch.utils.data
    x, y = torch.tensor(X).permute(0, 3, 1, 2).float(), torch.tensor(Y)
    tensors = data.TensorDataset(x, y)
    for source in ((x, y), tensors, data.DataLoader(tensors, 5, shuffle=True, drop_last=True)):
        train = open_data(source).train
        np.testing.assert_array_equal(everything(train), X)
        assert train.targets.tolist() == Y.tolist()
    part = data.DataLoader(tensors, 2, sampler=data.SubsetRandomSampler([1, 3, 5]))
    np.testing.assert_array_equal(everything(open_data(part).train), X[[1, 3, 5]])
    assert open_data((torch.zeros(12, 12, 100), y)).format.shape == (100, 12)
    noisy = data.DataLoader(Vision(lambda x: torch.rand(3, 8, 8)), 4)
    assert open_data(noisy).train.inputs.varies


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (7, "is a int"),
        (X, r"\(x, y\) pairs"),
        ([], "no examples"),
        ([(X[0], 0), (X[1, :6], 1)], "row 1 .* resize"),
        ([(X[0] / 2, 0), (X[1] * np.nan, 1)], "row 1: an input is NaN"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(UserError, match=message):
        open_data(source)
