"""Scoring never holds a table of examples by classes."""

import tracemalloc

import numpy as np
import pytest
import scipy.special  # noqa: F401 (Importing it must not count as memory for scoring.)
from sklearn.metrics import log_loss

from densenet_jax.data.dataset import Split
from densenet_jax.reports.scores import score_each_output
from densenet_jax.runtime import scoring
from densenet_jax.tasks import Classification

COUNT = 3_000
TASK = Classification(tuple(map(str, range(COUNT))))
TARGETS = np.arange(COUNT, dtype=np.int32)


def test_chunks_cover_every_example_once_and_score_as_a_whole(monkeypatch):
    monkeypatch.setattr(scoring, "CHUNK_OUTPUTS", 20)
    task, targets, chunks = Classification(tuple("abc")), TARGETS[:25] % 3, []
    outputs = np.random.default_rng(0).standard_normal((25, 3), np.float32)
    found = scoring.collect_scores(
        task, Split(outputs, targets), lambda rows: chunks.append(rows) or outputs[rows]
    ).metrics
    assert [len(rows) for rows in chunks] == [7, 6, 6, 6]
    assert np.concatenate(chunks).tolist() == list(range(25))
    loss, error = log_loss(targets, task.decode(outputs)), np.mean(outputs.argmax(1) != targets)
    assert [found["examples"], found["loss"], found["error"]] == pytest.approx([25, loss, error])


def test_scores_baseline_and_report_of_many_classes_take_little_memory(monkeypatch):
    monkeypatch.setattr(scoring, "CHUNK_OUTPUTS", 100 * COUNT)

    def answer_even_classes(rows):
        return (rows[:, None] // 2 * 2 == TARGETS).astype(np.float32)

    tracemalloc.start()
    try:
        split = Split(TARGETS, TARGETS)
        metrics, results, _ = scoring.collect_scores(TASK, split, answer_even_classes)
        baseline = TASK.baseline(TARGETS, TARGETS)
        report = score_each_output(TASK, results.answers, TARGETS, metrics)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < COUNT * COUNT * 4 / 3
    assert (metrics["error"], baseline["error"]) == pytest.approx((0.5, 1 - 1 / COUNT))
    assert report["recall"] == [1, 0] * (COUNT // 2)
