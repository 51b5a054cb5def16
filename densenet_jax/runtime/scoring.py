"""A task's loss and metrics, from a network's outputs."""

import jax
import numpy as np

from densenet_jax.nn.losses import LOSSES
from densenet_jax.tasks import Metrics, Task


def score(task: Task, outputs: np.ndarray, targets: np.ndarray) -> Metrics:
    """The count, mean loss and metrics of the network's `outputs` [examples, names]."""
    losses = np.asarray(jax.jit(LOSSES[task.kind])(outputs, task.encode(targets)))
    metrics = task.metrics(task.decode(outputs), targets)
    return {"examples": len(targets), "loss": float(losses.mean(dtype=float)), **metrics}
