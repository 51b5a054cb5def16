"""What a training pass knows about its batch beyond the inputs."""

from dataclasses import dataclass, field

import jax
from jax import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BatchInfo:
    """One device's share of a training batch. An evaluation passes None in its place."""

    mask: Array  # [examples]: 1 for a real example, 0 for padding.
    seeds: Array  # [examples] uint32: the seed of each example's dropout masks.
    size: Array  # The number of real examples on all devices together.
    axis_name: str | None = field(metadata={"static": True})  # The devices' axis, if any.
