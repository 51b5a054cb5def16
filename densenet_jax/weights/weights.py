"""Everything that prediction needs, as plain data."""

from dataclasses import dataclass

from densenet_jax.architectures import Architecture
from densenet_jax.data.preprocessing import InputFormat, Normalization
from densenet_jax.nn.network import Variables
from densenet_jax.tasks import Task


@dataclass(frozen=True, eq=False)
class Weights:
    architecture: Architecture
    variables: Variables  # NumPy arrays, which fit either formulation.
    task: Task
    format: InputFormat
    normalization: Normalization | None  # None if the file held none, as Lasagne's do not.
    names_known: bool = True  # False if the file named no classes, so that they are just numbered.


def number_outputs(count: int) -> tuple[str, ...]:
    """Names for outputs that a file did not name."""
    return tuple(map(str, range(count)))
