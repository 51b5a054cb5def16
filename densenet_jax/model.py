"""A trained model: its weights and preprocessing, ready to predict."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from densenet_jax.architectures import Architecture
from densenet_jax.data.dataset import Dataset, Inputs, Split
from densenet_jax.data.description import InputFormat, Normalization
from densenet_jax.data.readers.arrays import check_scale
from densenet_jax.data.sources import as_dataset, load_dataset
from densenet_jax.data.statistics import CIFAR10_NORMALIZATION, measure_normalization
from densenet_jax.errors import UserError
from densenet_jax.files.kinds import Kind, check_output
from densenet_jax.files.npz import write_npz
from densenet_jax.files.paths import PathLike
from densenet_jax.networks import build_network
from densenet_jax.nn.computing import Formulation, Precision
from densenet_jax.nn.network import Network, Variables
from densenet_jax.runtime import inference
from densenet_jax.runtime.inference import Progress, Runner
from densenet_jax.runtime.scoring import score
from densenet_jax.tasks import Metrics, Task
from densenet_jax.weights import native
from densenet_jax.weights.exporting import export_weights
from densenet_jax.weights.weights import Weights


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """`inputs` are arrays [examples, *spatial, channels] in the training data's own units, or any
    number of paths to pictures, folders, tables and array files, or PIL images."""

    weights: Weights
    formulation: Formulation = "fast"
    precision: Precision = "float32"
    devices: int | None = None  # None: all of this host's.

    def __repr__(self) -> str:
        return f"<Model: {self.architecture}, {self.task.kind} of {len(self.task.names)} outputs>"

    @property
    def architecture(self) -> Architecture:
        return self.weights.architecture

    @property
    def task(self) -> Task:
        return self.weights.data.task

    @property
    def variables(self) -> Variables:
        """NumPy arrays for `network.apply`."""
        return self.weights.variables

    @property
    def network(self) -> Network[Any]:
        """The Flax module. It takes inputs that `normalization` has standardised."""
        outputs = len(self.task.names)
        return build_network(self.architecture, outputs, self.formulation, self.precision)

    @property
    def normalization(self) -> Normalization:
        """The weights' own input statistics, or CIFAR-10's for a Lasagne file."""
        if self.weights.data.normalization is None and self.weights.data.format.shape[-1] != 3:
            raise UserError(
                "these weights hold no input statistics, and CIFAR-10's do not fit their channels: "
                "use them with a data set that has its training split"
            )
        return self.weights.data.normalization or CIFAR10_NORMALIZATION

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.network, self.variables, self.normalization, self.devices)

    def read(self, inputs: Any, notes: list[str] | None = None) -> tuple[list[str], Inputs]:
        """A name for each example, and the examples as the model's training data was read."""
        from densenet_jax.data.inputs import read_inputs  # Imports Pillow.

        return read_inputs(inputs, self.weights.data.format, self.task, notes)

    def predict(self, inputs: Any, progress: Progress | None = None) -> np.ndarray:
        """[examples, task.names]: probabilities, or values in the targets' units."""
        return self.task.decode(self.outputs(self.read(inputs)[1], progress))

    def outputs(self, raw: Inputs, progress: Progress | None = None) -> np.ndarray:
        """The network's own logits or standardised values, for inputs as `read` returns them."""
        return self.runner(inference.outputs, raw, progress)

    def features(self, inputs: Any, progress: Progress | None = None) -> np.ndarray:
        """[examples, features]: what the head reads."""
        return self.runner(inference.features, self.read(inputs)[1], progress)

    def evaluate(self, data: Any, progress: Progress | None = None) -> Metrics:
        """The count, loss and metrics of a data set's test split, or of all that has no splits.

        `data` is a Dataset, what `load_dataset` takes, arrays (x, y), or a source of such pairs.
        """
        dataset = self.load_dataset(data) if isinstance(data, str | os.PathLike) else data
        model, split = self.match_data(dataset)
        return score(model.task, model.outputs(split.inputs, progress), split.targets)

    def load_dataset(self, source: PathLike, **options: Any) -> Dataset:
        """`load_dataset`, reading pictures, columns and labels as they were for this model."""
        known = self.task if self.weights.data.names_known else None
        return load_dataset(source, format=self.weights.data.format, known_task=known, **options)

    def match_data(self, data: Any) -> tuple[Self, Split]:
        """This model with what its file lacked taken from `data`, and the examples to score."""
        weights = self.weights
        named = isinstance(data, Dataset) and len(data.task.names) == len(self.task.names)
        if named and not weights.data.names_known and data.task.kind == self.task.kind:
            weights = weights.with_data(task=data.task, names_known=True)
        dataset = as_dataset(data, known_task=weights.data.task, format=weights.data.format)
        split = dataset.test or dataset.train
        if weights.data.normalization or not dataset.test:  # Or else the data sets the scale.
            check_scale(split.inputs, dataset.name, weights.data.format)
        if weights.data.normalization is None:  # A Lasagne file, which knows no size either.
            measured = measure_normalization(dataset.train.inputs) if dataset.test else None
            weights = weights.with_data(normalization=measured)
            weights = resize_input(weights, dataset.format)
        _require_same_reading(dataset, weights.data.format)
        model = self if weights is self.weights else replace(self, weights=weights)
        return model, split

    def save(self, path: PathLike) -> None:
        write_npz(check_output(path, Kind.WEIGHTS), native.to_arrays(self.weights))

    def export(self, path: PathLike, format: str) -> None:
        """Write safetensors for torchvision and timm ("torch"), or the recipe's ("lasagne")."""
        export_weights(self.weights, format, path)


def resize_input(weights: Weights, format: InputFormat) -> Weights:
    """`weights` for inputs of another size, which global pooling makes possible."""
    own, new = weights.data.format.shape, format.shape
    if (len(own), own[-1]) != (len(new), new[-1]) or weights.architecture.pooling == "flatten":
        return weights
    weights.architecture.check_input(new)
    return weights.with_data(format=format)


def _require_same_reading(dataset: Dataset, format: InputFormat) -> None:
    given = dataset.format
    if given.shape != format.shape:
        raise UserError(
            f"{dataset.name} has examples of shape {given.shape}; the model takes {format.shape}"
        )
    if given.columns and format.columns and given.columns != format.columns:
        raise UserError(f"{dataset.name} has other columns than the model; give its path instead")
