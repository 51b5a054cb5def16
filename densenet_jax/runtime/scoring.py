"""Scoring a network on a split, a chunk of examples at a time.

The outputs for 20,000 examples of 20,000 classes would fill 1.6 GB, and scoring copies them
several times. Each chunk is therefore reduced to its losses and answers before the next one runs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from densenet_jax.nn.losses import LOSSES
from densenet_jax.tasks import Metrics, Task

CHUNK_OUTPUTS = 1 << 22  # 16 MiB of float32.

# Takes consecutive rows of a split, and returns the network's outputs [rows, names] for them.
ComputeOutputs = Callable[[np.ndarray], np.ndarray]


class Scores(NamedTuple):
    """How a network did on a split."""

    metrics: Metrics  # The number of examples, the mean loss, and the task's metrics.
    answers: np.ndarray  # What `Task.choose_answers` keeps of each example.
    predictions: np.ndarray | None  # [examples, names], if they fitted into one chunk.


def score_in_chunks(task: Task, targets: np.ndarray, compute_outputs: ComputeOutputs) -> Metrics:
    """Score a network on a split.

    Args:
        task: What the outputs mean.
        targets: The split's targets, as the task describes them.
        compute_outputs: Runs the network. It is called once for each chunk, in order.

    Returns:
        The number of examples, the mean loss, and the task's metrics.
    """
    return collect_scores(task, targets, compute_outputs).metrics


def collect_scores(task: Task, targets: np.ndarray, compute_outputs: ComputeOutputs) -> Scores:
    """Score a network on a split, and keep what a report needs of each example.

    Args:
        task: What the outputs mean.
        targets: The split's targets, as the task describes them.
        compute_outputs: Runs the network. It is called once for each chunk, in order.

    Returns:
        The metrics and the answers.
    """
    count = len(targets)
    # Chunks of nearly equal size run in batches of one size, so the network is compiled once.
    chunks = min(count, math.ceil(count * len(task.names) / CHUNK_OUTPUTS))
    compute_losses = jax.jit(LOSSES[task.kind])
    losses, parts = [], []
    for rows in np.array_split(np.arange(count), chunks):
        outputs = compute_outputs(rows)
        losses.append(np.asarray(compute_losses(outputs, task.encode(targets[rows]))))
        predictions = task.decode(outputs)
        parts.append(task.choose_answers(predictions))
    answers, loss = np.concatenate(parts), float(np.concatenate(losses).mean(dtype=float))
    metrics = {"examples": count, "loss": loss, **task.compute_metrics(answers, targets)}
    return Scores(metrics, answers, predictions if chunks == 1 else None)
