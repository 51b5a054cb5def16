"""A trained model: its weights and preprocessing, ready to predict."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from densenet_jax.architectures import Architecture
from densenet_jax.data.dataset import Dataset, Inputs, Split
from densenet_jax.data.description import InputFormat, Normalization
from densenet_jax.data.leaks.seen import select_unseen
from densenet_jax.data.opening import open_test_data
from densenet_jax.data.statistics import CIFAR10_NORMALIZATION, measure_normalization
from densenet_jax.errors import UserError, require_choice
from densenet_jax.files.kinds import Kind, check_output
from densenet_jax.files.npz import write_npz
from densenet_jax.files.paths import PathLike, locate
from densenet_jax.networks import build_network
from densenet_jax.nn.computing import Formulation, Precision
from densenet_jax.nn.network import Network, Variables
from densenet_jax.runtime import inference
from densenet_jax.runtime.devices import prepare as prepare_devices
from densenet_jax.runtime.inference import Progress, Runner
from densenet_jax.runtime.scoring import Scores, collect_scores, require_finite
from densenet_jax.tasks import TASKS, Metrics, Task
from densenet_jax.weights import native
from densenet_jax.weights.exporting import export_weights
from densenet_jax.weights.loading import load_weights, require_task
from densenet_jax.weights.weights import Weights

if TYPE_CHECKING:
    from densenet_jax.data.inputs import NamedInputs


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Trained weights, and the way to compute with them. `load` and `fit` return one."""

    weights: Weights
    formulation: Formulation = "fast"
    precision: Precision = "float32"
    devices: int | None = None  # None stands for all of this host's.

    def __repr__(self) -> str:
        return f"<Model: {self.architecture}, {self.task.kind} of {len(self.task.names)} outputs>"

    @property
    def architecture(self) -> Architecture:
        """The description of the network."""
        return self.weights.architecture

    @property
    def task(self) -> Task:
        """What the outputs mean, and their names."""
        return self.weights.data.task

    @property
    def variables(self) -> Variables:
        """The parameters and batch statistics, as NumPy arrays for `network.apply`."""
        return self.weights.variables

    @property
    def network(self) -> Network[Any]:
        """The Flax module. It takes inputs that `normalization` has standardised."""
        outputs = len(self.task.names)
        return build_network(self.architecture, outputs, self.formulation, self.precision)

    @property
    def normalization(self) -> Normalization:
        """The statistics that standardise inputs. A Lasagne file has none, and gets CIFAR-10's."""
        if self.weights.data.normalization is None and self.weights.data.format.shape[-1] != 3:
            raise UserError(
                "these weights hold no input statistics, and CIFAR-10's do not fit their channels: "
                "use them with a data set that has its training split"
            )
        return self.weights.data.normalization or CIFAR10_NORMALIZATION

    @cached_property
    def runner(self) -> Runner:
        """Runs the network. It is kept, so that the variables go to the devices only once."""
        return Runner(self.network, self.variables, self.normalization, self.devices)

    def predict(
        self, inputs: object, progress: Progress | None = None, **reading: Any
    ) -> np.ndarray:
        """Predict on new inputs.

        Args:
            inputs: An array [examples, *spatial, channels] in the training data's own units, or
                any number of PIL images or paths to pictures, folders, tables and array files.
            progress: Called with the number of examples done, and their total.
            **reading: `lengths`, `axes`, `white_level`, `wild_values` or `any_scale`, for inputs
                that the model would refuse.

        Returns:
            [examples, task.names]: probabilities, or values in the targets' units.
        """
        names, raw = self.read(inputs, **reading)
        return self.task.decode(require_finite(self.outputs(raw, progress), names.__getitem__))

    def features(
        self, inputs: object, progress: Progress | None = None, **reading: Any
    ) -> np.ndarray:
        """Compute the features that the network's head reads.

        Args:
            inputs: As for `predict`.
            progress: As for `predict`.
            **reading: As for `predict`.

        Returns:
            [examples, features].
        """
        names, raw = self.read(inputs, **reading)
        return require_finite(self.runner(inference.features, raw, progress), names.__getitem__)

    def evaluate(
        self,
        data: object,
        progress: Progress | None = None,
        *,
        score_all: bool = False,
        **reading: Any,
    ) -> Metrics:
        """Score the model on a data set's test split, or on all of a source that has no splits.

        Examples that the model has trained on, and others of their groups, are left out, and a
        warning says how many.

        Args:
            data: A Dataset, a name or path, arrays (x, y), or any source of (x, y) pairs.
            progress: As for `predict`.
            score_all: Whether to score those too.
            **reading: The fields of `Reading`, as for `load_dataset`.

        Returns:
            The number of examples, the mean loss, and the task's metrics.
        """
        dataset = open_test_data(data, self.weights.data, **reading)
        model, unseen = (
            self.match_data(dataset),
            select_unseen(dataset, self.weights.seen, score_all),
        )
        for note in () if score_all else unseen.notes:
            warnings.warn(note, stacklevel=2)
        return model.score(unseen.split, progress).metrics

    def save(self, path: PathLike) -> None:
        """Write the model in our own format, which `load` reads.

        Args:
            path: The `.npz` file to write.
        """
        write_npz(check_output(path, Kind.WEIGHTS), native.to_arrays(self.weights))

    def export(self, path: PathLike, format: str) -> None:
        """Write the weights for another framework.

        Args:
            path: The file to write.
            format: "torch" writes safetensors for torchvision and timm, and "lasagne" writes the
                original recipe's `.npz`.
        """
        export_weights(self.weights, format, path)

    def read(self, inputs: object, notes: list[str] | None = None, **reading: Any) -> "NamedInputs":
        """Read inputs as the model's training data was read.

        Args:
            inputs: As for `predict`.
            notes: A list to which is added what was skipped or assumed.
            **reading: As for `predict`.

        Returns:
            A name for each example, and the raw examples.
        """
        from densenet_jax.data.inputs import read_inputs  # Imports Pillow.

        return read_inputs(inputs, self.weights.data, notes, **reading)

    def outputs(self, raw: Inputs, progress: Progress | None = None) -> np.ndarray:
        """Run the network, without decoding its outputs.

        Args:
            raw: Examples [examples, *spatial, channels], as `read` returns them.
            progress: As for `predict`.

        Returns:
            [examples, task.names]: logits, or standardised values.
        """
        return self.runner(inference.outputs, raw, progress)

    def score(self, split: Split, progress: Progress | None = None) -> Scores:
        """Score the model on examples that have been opened for it.

        Args:
            split: A split of a data set that `match_data` has accepted.
            progress: As for `predict`.

        Returns:
            The metrics, and the model's answer for each example.
        """

        def compute_outputs(rows: np.ndarray) -> np.ndarray:
            report = progress and (lambda done, _: progress(int(rows[0]) + done, len(split)))
            return self.runner(inference.outputs, split.inputs, report, rows)

        return collect_scores(self.task, split, compute_outputs)

    def match_data(self, dataset: Dataset, resize: bool = False) -> Self:
        """Check that the model can score a data set, and take from it what the model's file lacked.

        Args:
            dataset: As `open_test_data` returns it.
            resize: Whether the data was read at another picture size on purpose.

        Returns:
            This model, or a copy with the data's class names, input statistics or size.
        """
        weights, described = self.weights, self.weights.data
        if dataset.task != described.task:
            weights = weights.with_data(task=dataset.task, names_known=True)
        if described.normalization is None and dataset.test:
            weights = weights.with_data(normalization=measure_normalization(dataset.train.inputs))
        # A Lasagne file holds no statistics, and does not record the size of its inputs either.
        if resize or described.normalization is None:
            weights = _resize_input(weights, dataset.format)
        _require_same_reading(dataset, weights.data.format)
        return self if weights is self.weights else replace(self, weights=weights)


def load(
    source: PathLike,
    *,
    task: str | None = None,
    formulation: Formulation = "fast",
    precision: Precision = "float32",
    devices: int | None = None,
) -> Model:
    """Open a trained model.

    Args:
        source: Our `.npz`, the Lasagne recipe's, a PyTorch state dict, or `hf:OWNER/NAME`.
        task: "classification", "multilabel" or "regression", for a state dict, whose tensors do not
            say whether a softmax, a sigmoid or nothing follows them.
        formulation: Which of the two implementations computes.
        precision: Of the feature maps and the products.
        devices: How many of this host's to use. None stands for all.

    Returns:
        The model.
    """
    prepare_devices(devices)
    if task is not None:
        require_choice("task", task, list(TASKS))
    weights = load_weights(source, task)
    require_task(weights, locate(source).typed)
    if task not in (None, kind := weights.data.task.kind) and weights.data.names_known:
        raise UserError(f"these weights are for {kind}, not {task}: leave --task out")
    return Model(weights, formulation, precision, devices)


def _resize_input(weights: Weights, format: InputFormat) -> Weights:
    """Describe `weights` as taking inputs of another size, if their global pooling allows it."""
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
