"""The work that is raced."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from densenet_jax.architectures import Architecture, architecture
from densenet_jax.nn.computing import Formulation, Precision

if TYPE_CHECKING:
    from densenet_jax.model import Model

CIFAR = (32, 32, 3)
PHOTO = (224, 224, 3)
CLASSES = 10
EVERYONE = ("eager", "channels-last", "compiled", "standard")


@dataclass(frozen=True)
class Case:
    """One piece of work, which every contender does alike."""

    work: Literal["train", "predict"]
    model: str
    changes: dict[str, Any] = field(default_factory=dict)  # To the named model.
    shape: tuple[int, ...] = CIFAR
    batch: int = 64  # In training. To predict, each side chooses its own.
    examples: int = 1024  # How many are given to one call that predicts.
    precision: Precision = "float32"
    # For most models, the memory would not hold all the contenders at once.
    against: tuple[str, ...] = ("channels-last", "compiled")

    @property
    def architecture(self) -> Architecture:
        return architecture(self.model, **self.changes)

    def make_data(self, examples: int) -> tuple[np.ndarray, np.ndarray]:
        """Return so many random inputs and their labels. No time depends on their values."""
        rng = np.random.default_rng(0)
        x = rng.integers(256, size=(examples, *self.shape), dtype=np.uint8)
        return x, (np.arange(examples) % CLASSES).astype(np.uint8)

    def build_model(self, formulation: Formulation = "fast") -> "Model":
        """Return an untrained model in the given `formulation`."""
        # Imported here, since JAX must stay out of the peer's process.
        from densenet_jax.data.description import DataDescription, InputFormat, Normalization
        from densenet_jax.model import Model
        from densenet_jax.nn.variables import initial_variables
        from densenet_jax.tasks import Classification
        from densenet_jax.weights.weights import Weights, number_outputs

        weights = Weights(
            self.architecture,
            initial_variables(self.architecture, self.shape, CLASSES, "fan-in", seed=0),
            DataDescription(
                InputFormat(self.shape),
                Classification(number_outputs(CLASSES)),
                Normalization((128.0,), (64.0,)),
            ),
        )
        return Model(weights, formulation, self.precision)

    def write_training_data(self, folder: Path) -> list[str]:
        """Write data into `folder`, and return the flags of `train_test.py` that train on it."""
        if self.shape == CIFAR:
            batches = folder / "cifar-10-batches-bin"
            batches.mkdir(exist_ok=True)
            (batches / "batches.meta.txt").write_text("\n".join("abcdefghij"))
            x, y = self.make_data(10_000)
            for name in (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"):
                np.column_stack([y, x.reshape(len(x), -1)]).tofile(batches / f"{name}.bin")
            arguments = [f"--data-dir={folder}"]
        else:
            x, y = self.make_data(128 * self.batch)
            np.savez(folder / "data.npz", x_train=x, y_train=y)
            arguments = [f"--dataset={folder / 'data.npz'}", "--recipe=paper", "--test-fraction=0"]
        settings = {"model": self.model, "batch_size": self.batch, "precision": self.precision}
        for name, value in (settings | self.changes).items():
            arguments.append(f"--{name.replace('_', '-')}={value}")
        return arguments


CASES = {
    "train-l40": Case("train", "densenet", against=EVERYONE),
    "train-l40-dropout": Case("train", "densenet", {"dropout": 0.2}),
    "train-l40-tf32": Case("train", "densenet", precision="tf32"),
    "train-l40-bfloat16": Case("train", "densenet", precision="bfloat16"),
    "train-bc100": Case("train", "densenet-bc"),
    "train-l100": Case("train", "densenet", {"depth": 100}),
    "predict-l40": Case("predict", "densenet"),
    "predict-bc100": Case("predict", "densenet-bc", examples=512),
    "predict-l100": Case("predict", "densenet", {"depth": 100}, examples=256),
    "train-1d-small": Case("train", "densenet", {"depth": 13, "kernel_size": 15}, (512, 3), 32),
    "predict-1d-small": Case(
        "predict", "densenet", {"depth": 13, "kernel_size": 15}, (512, 3), examples=64
    ),
    "train-1d-l40": Case("train", "densenet", shape=(1024, 1)),
    "train-121": Case("train", "densenet121", shape=PHOTO, batch=16),
    "predict-121-one": Case("predict", "densenet121", shape=PHOTO, examples=1),
    "predict-121": Case("predict", "densenet121", shape=PHOTO, examples=32),
    "train-wrn-16-8": Case("train", "wrn-16-8", batch=128),
    "train-wrn-28-10": Case("train", "wrn-28-10", batch=128),
    "predict-wrn-16-8": Case("predict", "wrn-16-8", examples=128),
}
# These are raced on a GPU unless others are named.
ACCELERATOR_CASES = ("train-l40", "train-l40-tf32", "train-l40-bfloat16", "predict-l40")
