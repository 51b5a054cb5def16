"""What a training pass knows about its batch beyond the inputs."""

from dataclasses import dataclass, field

import jax
from jax import Array, lax


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """One device's share of a training batch. A pass without one is an evaluation."""

    mask: Array  # [examples]: 1 for a real example, 0 for padding.
    seeds: Array  # [examples, 2] uint32: each example's own source of dropout.
    size: Array  # Real examples on all devices together.
    axis_name: str | None = field(metadata={"static": True})


def sum_over_devices(value: Array, axis_name: str | None) -> Array:
    total: Array = value if axis_name is None else lax.psum(value, axis_name)
    return total
