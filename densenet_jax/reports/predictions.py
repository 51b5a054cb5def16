"""Predictions as the rows of a table."""

from collections.abc import Iterator, Sequence

import numpy as np

from densenet_jax.reports.tables import Row


def ranked_rows(
    inputs: Sequence[str], labels: Sequence[str], probabilities: np.ndarray, count: int
) -> Iterator[Row]:
    """A header, then each input's `count` likeliest labels. `probabilities` is [inputs, labels]."""
    suffixes = ["", *(f"_{rank}" for rank in range(2, min(count, len(labels)) + 1))]
    yield ["input", *(column + end for end in suffixes for column in ("label", "probability"))]
    for name, row in zip(inputs, probabilities, strict=True):
        best = np.argsort(-row, kind="stable")[:count]
        yield [name, *(cell for index in best for cell in (labels[index], float(row[index])))]


def value_rows(inputs: Sequence[str], columns: Sequence[str], values: np.ndarray) -> Iterator[Row]:
    """A header, then each input's row of `values` [inputs, columns]."""
    yield ["input", *columns]
    for name, row in zip(inputs, values, strict=True):
        yield [name, *row.tolist()]
