"""Scoring a network on a split, a chunk of examples at a time.

The outputs for 20,000 examples of 20,000 classes would fill 1.6 GB, and scoring copies them
several times. Each chunk is therefore reduced to its losses and answers before the next one runs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from densenet_jax.data.dataset import Split
from densenet_jax.errors import UserError
from densenet_jax.nn.losses import LOSSES
from densenet_jax.runtime.final_scores import Results, score_results
from densenet_jax.tasks import Metrics, Task

CHUNK_OUTPUTS = 1 << 22  # 16 MiB of float32.

# Takes consecutive rows of a split, and returns the network's outputs [rows, names] for them.
ComputeOutputs = Callable[[np.ndarray], np.ndarray]


class Scores(NamedTuple):
    """How a network did on a split."""

    metrics: Metrics  # The counts, the scores and their intervals.
    results: Results  # Of each example. `score_results` can pool those of several splits.
    predictions: np.ndarray | None  # [examples, names], if they fitted into one chunk.


def collect_scores(task: Task, split: Split, compute_outputs: ComputeOutputs) -> Scores:
    """Score a network on a split, and keep what a report needs of each example.

    Args:
        task: What the outputs mean.
        split: The examples. Their groups, if they have any, widen the intervals.
        compute_outputs: Runs the network. It is called once for each chunk, in order.

    Returns:
        The final scores, and the results that they were computed from.
    """
    results, predictions = collect_results(task, split, compute_outputs)
    return Scores(score_results(task, results), results, predictions)


def collect_results(
    task: Task, split: Split, compute_outputs: ComputeOutputs, role: str = "test"
) -> tuple[Results, np.ndarray | None]:
    """Run a network on a split, and refuse to go on if an output or a loss is not finite.

    Args:
        task: What the outputs mean.
        split: The examples.
        compute_outputs: Runs the network. It is called once for each chunk, in order.
        role: What the refusal calls the split.

    Returns:
        Each example's results, and the predictions [examples, names] if they fitted into one chunk.
    """
    count, has_two_classes = len(split), task.kind == "classification" and len(task.names) == 2
    # Chunks of nearly equal size run in batches of one size, so the network is compiled once.
    chunks = min(count, math.ceil(count * len(task.names) / CHUNK_OUTPUTS))
    compute_losses = jax.jit(LOSSES[task.kind])
    losses, answers, margins = [], [], []

    def name_row(row: int) -> str:
        if source := split.source_rows:
            return f"{source.origin}, row {source.numbers[rows[row]]}"
        return f"{role} example {rows[row] + 1:,} of {count:,}"

    for rows in np.array_split(np.arange(count), chunks):
        outputs = require_finite(compute_outputs(rows), name_row)
        found = np.asarray(compute_losses(outputs, task.encode(split.targets[rows])))
        losses.append(require_finite(found, name_row, "loss"))
        predictions = task.decode(outputs)
        answers.append(task.choose_answers(predictions))
        if has_two_classes:  # Confident probabilities round to 1, and could not be ranked.
            margins.append(outputs[:, 1].astype(float) - outputs[:, 0])
    results = Results(
        np.concatenate(losses),
        np.concatenate(answers),
        split.targets,
        split.groups,
        np.concatenate(margins) if has_two_classes else None,
    )
    return results, predictions if chunks == 1 else None


def require_finite(
    values: np.ndarray, name_row: Callable[[int], str], what: str = "output"
) -> np.ndarray:
    """Refuse a network's results if any is NaN or infinite.

    Check outputs before decoding them: NaN would pass for the first class, and infinity for a
    probability of 1.

    Args:
        values: [examples, ...].
        name_row: Gives the name of an example from its position.
        what: What the message calls the values.

    Returns:
        `values`.
    """
    wrong = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(1))
    if len(wrong):
        others = f" (nor for {len(wrong) - 1:,} more)" * (len(wrong) > 1)
        remedy = "mend or remove its extreme values"
        if len(wrong) == len(values):
            remedy = "check the data's units, or train again with a lower --eta"
        raise UserError(
            f"{name_row(int(wrong[0]))}: the model gives no finite {what}{others}; {remedy}"
        )
    return values
