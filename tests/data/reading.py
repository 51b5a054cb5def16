"""Reading inputs for a model that the test describes only by its format."""

from densenet_jax.data.description import DataDescription
from densenet_jax.data.inputs import read_inputs
from densenet_jax.tasks import Classification

TWO_CLASSES = Classification(("0", "1"))


def read_as(inputs, format, task=TWO_CLASSES, notes=None):
    return read_inputs(inputs, DataDescription(format, task), notes)


def describe(dataset):
    """What a model that was trained on `dataset` would keep of it."""
    return DataDescription(dataset.format, dataset.task)
