"""What `fit` calls until it opens its data with `open_data`."""

from dataclasses import replace
from typing import Any

from densenet_jax.data import opening
from densenet_jax.data.dataset import Dataset
from densenet_jax.data.description import DataDescription, InputFormat
from densenet_jax.data.named.registry import NAMED as NAMED
from densenet_jax.tasks import Classification


def load_dataset(source: Any, *, format: InputFormat | None = None, **options: Any) -> Dataset:
    trained_on = DataDescription(format, Classification(())) if format else None
    return opening.open_data(source, trained_on=trained_on, **options)


def as_dataset(
    train: Any,
    val: Any = None,
    *,
    task: str | None = None,
    format: InputFormat | None = None,
    role: str = "validation",
) -> Dataset:
    if role == "test":
        return replace(opening.open_data(train), validation=opening.open_data(train, test=val).test)
    trained_on = DataDescription(format, Classification(())) if format else None
    return opening.open_data(train, val, task=task, trained_on=trained_on)
