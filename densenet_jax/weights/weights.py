"""Everything that prediction needs, as plain data."""

from dataclasses import dataclass, replace
from typing import Any, Self

from densenet_jax.architectures import Architecture
from densenet_jax.data.description import DataDescription
from densenet_jax.data.leaks.seen import Seen
from densenet_jax.nn.network import Variables


@dataclass(frozen=True, eq=False)
class Weights:
    """A network's design, its variables, and what it knows of its data."""

    architecture: Architecture
    variables: Variables  # NumPy arrays, which fit either formulation.
    data: DataDescription
    seen: tuple[Seen, ...] = ()  # What each run that made these weights trained on, oldest first.

    def with_data(self, **changes: Any) -> Self:
        """Copy these weights with another description of the data.

        Args:
            **changes: New values for fields of `DataDescription`.

        Returns:
            The copy, which shares its variables with this one.
        """
        return replace(self, data=replace(self.data, **changes))


def number_outputs(count: int) -> tuple[str, ...]:
    """Make up names for outputs that a file did not name.

    Args:
        count: The number of outputs.

    Returns:
        The names "0", "1" and so on.
    """
    return tuple(map(str, range(count)))
