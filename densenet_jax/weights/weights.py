"""Everything that prediction needs, as plain data."""

from dataclasses import dataclass, replace
from typing import Any, Self

from densenet_jax.architectures import Architecture
from densenet_jax.data.description import DataDescription
from densenet_jax.nn.network import Variables


@dataclass(frozen=True, eq=False)
class Weights:
    architecture: Architecture
    variables: Variables  # NumPy arrays, which fit either formulation.
    data: DataDescription

    def with_data(self, **changes: Any) -> Self:
        """These weights, with `changes` to the fields of their description of the data."""
        return replace(self, data=replace(self.data, **changes))


def number_outputs(count: int) -> tuple[str, ...]:
    """Names for outputs that a file did not name."""
    return tuple(map(str, range(count)))
